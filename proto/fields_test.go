package proto

import (
	"bytes"
	"math/rand/v2"
	"reflect"
	"testing"
)

// fill sets about half of a struct's fields, so that a field which the listed
// encoding lacks is found without this test knowing of it.
func fill(v reflect.Value, random *rand.Rand) {
	switch v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() {
			if v.Field(i).CanSet() && random.IntN(2) == 0 {
				fill(v.Field(i), random)
			}
		}
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), random)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		fill(v.Index(0), random)
		fill(v.Index(1), random)
	case reflect.Array:
		fill(v.Index(0), random)
	case reflect.String:
		v.SetString("text")
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Int, reflect.Int64:
		v.SetInt(random.Int64()>>random.IntN(63) - 9)
	default:
		v.SetUint(random.Uint64() >> random.IntN(64))
	}
}

// agree checks a record against Plain, which has its fields and tags but no list
// of them. It returns how many of the records the walker read itself.
func agree[T, Plain any](t *testing.T, plain func(*T) *Plain) (read int) {
	t.Helper()
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		record := new(T)
		fill(reflect.ValueOf(record).Elem(), random)
		data := Marshal(plain(record))
		if got := Marshal(record); !bytes.Equal(got, data) {
			t.Fatalf("%+v is encoded as\n%x, and by its tags as\n%x", record, got, data)
		}
		if readsAlike(t, data, plain) {
			read++
		}
		data[random.IntN(len(data))] ^= 1 << random.IntN(8)
		readsAlike(t, data, plain)
	}
	return read
}

// readsAlike reports whether the walker reads data, and fails if the library
// would then have made something else of it.
func readsAlike[T, Plain any](t *testing.T, data []byte, plain func(*T) *Plain) bool {
	t.Helper()
	got, want := new(T), new(T)
	if record, ok := any(got).(listed); !ok || checkShape(data) != nil || !readListed(data, record) {
		return false
	}
	if err := decode(data, plain(want), true); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("%x is read as %+v, and by the tags as %+v (%v)", data, got, want, err)
	}
	return true
}

func TestListedFieldsAgreeWithTheTags(t *testing.T) {
	type (
		plainEnvelope envelope
		plainEntry    Entry
		plainEvent    Event
		plainTerms    Terms
		plainFrame    Frame
		plainRun      Run
		plainBeat     Beat
		plainFollow   Follow
		plainReport   Report
		plainPosition Position
	)
	for name, read := range map[string]int{
		"envelope": agree(t, func(v *envelope) *plainEnvelope { return (*plainEnvelope)(v) }),
		"entry":    agree(t, func(v *Entry) *plainEntry { return (*plainEntry)(v) }),
		"event":    agree(t, func(v *Event) *plainEvent { return (*plainEvent)(v) }),
		"terms":    agree(t, func(v *Terms) *plainTerms { return (*plainTerms)(v) }),
		"frame":    agree(t, func(v *Frame) *plainFrame { return (*plainFrame)(v) }),
		"run":      agree(t, func(v *Run) *plainRun { return (*plainRun)(v) }),
		"beat":     agree(t, func(v *Beat) *plainBeat { return (*plainBeat)(v) }),
		"follow":   agree(t, func(v *Follow) *plainFollow { return (*plainFollow)(v) }),
		"report":   agree(t, func(v *Report) *plainReport { return (*plainReport)(v) }),
		"position": agree(t, func(v *Position) *plainPosition { return (*plainPosition)(v) }),
	} {
		if read < 100 {
			t.Errorf("the walker read only %d of the %s records, and left the rest to the library", read, name)
		}
	}
}

package proto

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// walker is shown a record's fields in their order, and counts, writes or reads
// them. It changes a record only when it is reading.
type walker struct {
	mode walkMode
	// pairs is how many fields the record has so far, or has left to read.
	pairs int
	enc   *msgpack.Encoder
	data  []byte
	err   error
}

type walkMode int

const (
	counting walkMode = iota
	writing
	reading
)

const always, unlessEmpty = true, false

var errUnexpected = errors.New("not the listed fields in their order")

func (w *walker) check(err error) {
	if w.err == nil {
		w.err = err
	}
}

// key reports whether the field's value is to be written or read now.
func (w *walker) key(name string, present bool) bool {
	switch {
	case w.err != nil:
		return false
	case w.mode == reading:
		end := 1 + len(name)
		if w.pairs == 0 || len(w.data) < end || w.data[0] != msgpcode.FixedStrLow|byte(len(name)) || string(w.data[1:end]) != name {
			return false
		}
		w.data, w.pairs = w.data[end:], w.pairs-1
		return true
	case present && w.mode == writing:
		w.check(w.enc.EncodeString(name))
		return true
	case present:
		w.pairs++
	}
	return false
}

// size reads the head of a value whose code is of the wanted kind.
func (w *walker) size(wanted func(code byte) bool) int {
	if w.err != nil || len(w.data) == 0 || !wanted(w.data[0]) {
		w.check(errUnexpected)
		return 0
	}
	size, rest, _ := readSize(w.data[0], w.data[1:])
	w.data = rest
	return int(size)
}

func (w *walker) take(wanted func(code byte) bool) (value []byte) {
	n := w.size(wanted)
	value, w.data = w.data[:n:n], w.data[n:]
	return value
}

func isUnsigned(code byte) bool {
	return code <= msgpcode.PosFixedNumHigh || code >= msgpcode.Uint8 && code <= msgpcode.Uint64
}

func (w *walker) number(limit uint64) uint64 {
	var digits [8]byte
	if len(w.data) > 0 && w.data[0] <= msgpcode.PosFixedNumHigh {
		digits[7] = w.data[0]
	}
	value := w.take(isUnsigned)
	copy(digits[len(digits)-len(value):], value)
	n := binary.BigEndian.Uint64(digits[:])
	if n > limit {
		w.check(errUnexpected)
	}
	return n
}

func record[T any](w *walker, v T, fields func(T, *walker)) {
	outer := w.pairs
	if w.mode == reading {
		w.pairs = w.size(isMap)
		if fields(v, w); w.pairs != 0 {
			w.check(errUnexpected)
		}
	} else {
		w.mode, w.pairs = counting, 0
		fields(v, w)
		w.mode = writing
		w.check(w.enc.EncodeMapLen(w.pairs))
		fields(v, w)
	}
	w.pairs = outer
}

func optional[T any](w *walker, name string, v **T, fields func(*T, *walker)) {
	if !w.key(name, *v != nil) {
		return
	}
	if w.mode == reading {
		*v = new(T)
	}
	record(w, *v, fields)
}

func records[T any](w *walker, name string, list *List[T], fields func(*T, *walker), keep bool) {
	if !w.key(name, keep || len(*list) > 0) {
		return
	}
	if w.mode == reading {
		n := w.size(isArray)
		*list = make(List[T], 0, n)
		for ; n > 0 && w.err == nil; n-- {
			v := new(T)
			record(w, v, fields)
			*list = append(*list, v)
		}
		return
	}
	w.listHead(len(*list), *list == nil)
	for _, v := range *list {
		record(w, v, fields)
	}
}

func (w *walker) listHead(n int, isNil bool) {
	if isNil {
		w.check(w.enc.EncodeNil())
	} else {
		w.check(w.enc.EncodeArrayLen(n))
	}
}

// unlisted has the library write a rare record. The walker cannot read one: it gives
// up, and the library then decodes the whole value.
func unlisted[T any](w *walker, name string, v *T) {
	if w.mode != reading && w.key(name, v != nil) {
		w.check(w.enc.Encode(v))
	}
}

func text[S ~string](w *walker, name string, value *S, keep bool) {
	switch {
	case !w.key(name, keep || *value != ""):
	case w.mode == reading:
		*value = S(w.take(msgpcode.IsString))
	default:
		w.check(w.enc.EncodeString(string(*value)))
	}
}

func (w *walker) texts(name string, values *[]string, keep bool) {
	switch {
	case !w.key(name, keep || len(*values) > 0):
	case w.mode == reading:
		*values = make([]string, w.size(isArray))
		for i := range *values {
			(*values)[i] = string(w.take(msgpcode.IsString))
		}
	default:
		w.listHead(len(*values), *values == nil)
		for _, value := range *values {
			w.check(w.enc.EncodeString(value))
		}
	}
}

func (w *walker) bytes(name string, array []byte) {
	switch {
	case !w.key(name, true):
	case w.mode == reading:
		if value := w.take(msgpcode.IsBin); copy(array, value) != len(value) {
			w.check(errUnexpected)
		}
	default:
		w.check(w.enc.EncodeBytes(array))
	}
}

// blob does not copy what it reads.
func (w *walker) blob(name string, value *[]byte) {
	switch {
	case !w.key(name, true):
	case w.mode == reading:
		*value = w.take(msgpcode.IsBin)
	default:
		w.check(w.enc.EncodeBytes(*value))
	}
}

func (w *walker) blobs(name string, values *[][]byte, keep bool) {
	switch {
	case !w.key(name, keep || len(*values) > 0):
	case w.mode == reading:
		*values = make([][]byte, w.size(isArray))
		for i := range *values {
			(*values)[i] = w.take(msgpcode.IsBin)
		}
	default:
		w.listHead(len(*values), *values == nil)
		for _, value := range *values {
			w.check(w.enc.EncodeBytes(value))
		}
	}
}

func unsigned[N ~uint64](w *walker, name string, value *N, keep bool) {
	switch {
	case !w.key(name, keep || *value != 0):
	case w.mode == reading:
		*value = N(w.number(math.MaxUint64))
	default:
		w.check(w.enc.EncodeUint(uint64(*value)))
	}
}

func signed[N ~int | ~int64](w *walker, name string, value *N, keep bool) {
	switch {
	case !w.key(name, keep || *value != 0):
	case w.mode == reading:
		*value = N(w.number(math.MaxInt64))
	default:
		w.check(w.enc.EncodeInt(int64(*value)))
	}
}

func (w *walker) flag(name string, set *bool) {
	switch {
	case !w.key(name, *set):
	case w.mode == reading:
		w.size(func(code byte) bool { return code == msgpcode.True })
		*set = true
	default:
		w.check(w.enc.EncodeBool(true))
	}
}

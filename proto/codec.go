package proto

import (
	"bytes"
	"errors"
	"fmt"
	"sync"

	"github.com/vmihailenco/msgpack/v5"
)

// errMalformed is wrapped by every error about bytes that are not what they
// should be.
var errMalformed = errors.New("malformed")

// ErrNewerFormat is wrapped by every error about a format version that this
// release does not know.
var ErrNewerFormat = errors.New("written by a newer meshd; upgrade this one")

func malformed(format string, args ...any) error {
	return fmt.Errorf("%w: %s", errMalformed, fmt.Sprintf(format, args...))
}

// Marshal returns v as msgpack. It panics on a type that msgpack cannot
// encode, which no input can cause.
func Marshal[T any](v *T) []byte {
	buf := encode(v)
	defer scratch.Put(buf)
	return bytes.Clone(buf.Bytes())
}

// isCanonical reports whether data is exactly what [Marshal] returns for v.
func isCanonical[T any](data []byte, v *T) bool {
	buf := encode(v)
	defer scratch.Put(buf)
	return bytes.Equal(data, buf.Bytes())
}

// encode writes v into a buffer from scratch.
func encode[T any](v *T) *bytes.Buffer {
	buf, _ := scratch.Get().(*bytes.Buffer)
	buf.Reset()
	enc := msgpack.GetEncoder()
	defer msgpack.PutEncoder(enc)
	enc.Reset(buf)
	enc.UseCompactInts(true)
	var err error
	if record, ok := any(v).(listed); ok {
		err = writeListed(enc, record)
	} else {
		err = enc.Encode(v)
	}
	if err != nil {
		panic(fmt.Sprintf("proto: encoding %T: %v", v, err))
	}
	return buf
}

// scratch spares each encoding the garbage of growing a buffer.
var scratch = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// Unmarshal decodes untrusted msgpack into v, allocating in proportion to
// len(data) as long as v's slices of structs are [List]s. It reports whether
// data has fields that v lacks.
func Unmarshal[T any](data []byte, v *T) (newer bool, err error) {
	if err := checkShape(data); err != nil {
		return false, err
	}
	if record, ok := any(v).(listed); ok {
		if readListed(data, record) {
			return false, nil
		}
		*v = *new(T)
	}
	if decode(data, v, true) == nil {
		return false, nil
	}
	*v = *new(T)
	if err := decode(data, v, false); err != nil {
		return false, malformed("%v", err)
	}
	return true, nil
}

func decode[T any](data []byte, v *T, knownFieldsOnly bool) error {
	dec := msgpack.GetDecoder()
	defer msgpack.PutDecoder(dec)
	dec.Reset(bytes.NewReader(data))
	dec.DisallowUnknownFields(knownFieldsOnly)
	return dec.Decode(v)
}

// List is a slice of records that grows as they are decoded. The library would
// reserve room for the claimed length first, which one byte an element buys.
type List[T any] []*T

// DecodeMsgpack implements [msgpack.CustomDecoder].
func (l *List[T]) DecodeMsgpack(dec *msgpack.Decoder) error {
	n, err := dec.DecodeArrayLen()
	if err != nil {
		return err
	}
	*l = make(List[T], 0, max(n, 0))
	for range n {
		if code, err := dec.PeekCode(); err != nil || !isMap(code) {
			return errors.New("a list holds something other than records")
		}
		record := new(T)
		if err := dec.Decode(record); err != nil {
			return err
		}
		*l = append(*l, record)
	}
	return nil
}

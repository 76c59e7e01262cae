// Package wire turns JSON into requests and replies into JSON, and describes both
// as schemas, so that NATS, HTTP and MCP accept, refuse and answer alike.
//
// It checks the form of a request, and leaves the meaning of its values to proto.
package wire

import (
	"reflect"
	"slices"
	"strings"
)

// Field is one member of a request or reply.
type Field struct {
	Name     string
	Optional bool
	index    int // in its struct
}

// FieldsOf returns the fields of a struct.
func FieldsOf(t reflect.Type) (fields []Field) {
	for f := range t.Fields() {
		name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
		fields = append(fields, Field{Name: name, Optional: options != "", index: len(fields)})
	}
	return fields
}

// findField returns the named field of the struct that target points to, if it is
// among fields.
func findField(target any, fields []Field, name string) (reflect.Value, bool) {
	i := slices.IndexFunc(fields, func(f Field) bool { return f.Name == name })
	if i < 0 {
		return reflect.Value{}, false
	}
	return reflect.ValueOf(target).Elem().Field(fields[i].index), true
}

// ListFields writes fields for a person, with a question mark on optional ones.
func ListFields(fields []Field) string {
	if len(fields) == 0 {
		return "none"
	}
	names := make([]string, len(fields))
	for i, f := range fields {
		if names[i] = f.Name; f.Optional {
			names[i] += "?"
		}
	}
	return strings.Join(names, ", ")
}

package wire

import (
	"cmp"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"unicode/utf8"

	"github.com/meshd/meshd/proto"
)

// DecodeQuery is [Decode] for a URL's query. A list is a repeated parameter.
func DecodeQuery(target any, fields []Field, query string) *proto.Error {
	params, err := url.ParseQuery(query)
	if err != nil {
		return proto.Errorf(proto.InvalidRequest, "the query cannot be read (%v); percent-encode its values", err)
	}
	for _, name := range slices.Sorted(maps.Keys(params)) {
		value, ok := findField(target, fields, name)
		if !ok {
			return UnknownField(name, fields)
		}
		if err := setParam(name, value, params[name]); err != nil {
			return err
		}
	}
	return nil
}

func setParam(name string, target reflect.Value, texts []string) *proto.Error {
	if len(texts) > 1 && target.Kind() != reflect.Slice {
		return repeatedField(name)
	}
	for _, text := range texts {
		switch {
		case !utf8.ValidString(text):
			return proto.FieldErrorf(proto.InvalidRequest, name, "is not UTF-8 text; convert or encode it first")
		case target.Kind() == reflect.Bool:
			text = cmp.Or(text, "true") // as in ?latest
		case target.Kind() == reflect.Int:
			text = cmp.Or(text, "0")
		}
		if err := setText(name, target, text); err != nil {
			return err
		}
	}
	return nil
}

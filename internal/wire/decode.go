package wire

import (
	"bytes"
	"cmp"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	textencoding "golang.org/x/text/encoding"
	"golang.org/x/text/transform"

	"github.com/meshd/meshd/proto"
)

// decoding refuses unknown fields. Unlike encoding/json, the library also refuses
// a repeated key, a key in another case, and text that is not Unicode. Any of
// those could claim something other than what the caller meant.
var decoding = json.JoinOptions(json.RejectUnknownMembers(true), json.WithUnmarshalers(json.JoinUnmarshalers(
	json.UnmarshalFromFunc(readStrings), json.UnmarshalFromFunc(readNumber[int]), json.UnmarshalFromFunc(readNumber[proto.Duration]))))

// Decode fills the struct that target points to from a request's body. A refusal
// lists fields as the known ones.
func Decode(target any, fields []Field, body []byte) *proto.Error {
	if len(body) > proto.MaxRequestBytes {
		return RequestTooLarge()
	}
	object := bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\ufeff")))
	if len(object) == 0 {
		return nil
	}
	err := json.Unmarshal(object, target, decoding)
	switch {
	case err == nil:
		return nil
	case bytes.HasPrefix(body, []byte("\xff\xfe")) || bytes.HasPrefix(body, []byte("\xfe\xff")):
		return proto.Errorf(proto.InvalidRequest, "the request is UTF-16; send it as UTF-8")
	case !utf8.Valid(body):
		_, valid, _ := transform.Bytes(textencoding.UTF8Validator, body)
		return proto.Errorf(proto.InvalidRequest, "the request is not UTF-8 text, at byte %d; convert or encode it first", valid+1)
	case object[0] != '{':
		return proto.Errorf(proto.InvalidRequest, `the request begins with %#.20q; send one JSON object, such as {"session":"s1"}`, object)
	case !stdjson.Valid(object):
		return syntaxError(object)
	}
	return fieldError(target, fields, err)
}

// fieldError says which field of a well-formed object could not be read, and why.
func fieldError(target any, fields []Field, err error) *proto.Error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		name := fieldAt(syntax.JSONPointer)
		if errors.Is(err, jsontext.ErrDuplicateName) {
			return repeatedField(name)
		}
		if _, known := findField(target, fields, name); !known {
			return proto.Errorf(proto.InvalidRequest, `a field's name has a \u escape that is half of a character; the fields are %s`, ListFields(fields))
		}
		return proto.FieldErrorf(proto.InvalidRequest, name, `has a \u escape that is half of a character; send the text as UTF-8`)
	}
	if refusal, ok := errors.AsType[*proto.Error](err); ok {
		return refusal
	}
	misfit, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return proto.Errorf(proto.InvalidRequest, "the request cannot be read: %.200v", err)
	}
	name := fieldAt(misfit.JSONPointer)
	if value, known := findField(target, fields, name); known {
		return wrongType(name, value.Type(), describe(misfit.JSONKind))
	}
	return UnknownField(name, fields)
}

// fieldAt returns the request's field that holds a place in its JSON.
func fieldAt(place jsontext.Pointer) string {
	for name := range place.Tokens() {
		return name
	}
	return ""
}

func syntaxError(object []byte) *proto.Error {
	err := stdjson.Unmarshal(object, &struct{}{})
	syntax, ok := errors.AsType[*stdjson.SyntaxError](err)
	if !ok {
		return proto.Errorf(proto.InvalidRequest, "the request is not JSON: %v", err)
	}
	before := object[:max(syntax.Offset-1, 0)]
	if stdjson.Valid(before) {
		return proto.Errorf(proto.InvalidRequest, "%#.20q follows the request's object; send one object in each request", object[len(before):])
	}
	line := bytes.Count(before, []byte("\n")) + 1
	column := utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:]) + 1
	return proto.Errorf(proto.InvalidRequest, "the request is not JSON: %v, at line %d, column %d; check its quotes, commas and backslashes", err, line, column)
}

// readNumber reads a whole number, which may be written 10.0, or a duration.
func readNumber[T int | proto.Duration](d *jsontext.Decoder, number *T) error {
	token, err := d.ReadToken()
	if err != nil || token.Kind() == 'n' {
		return err
	}
	name, target := fieldAt(d.StackPointer()), reflect.ValueOf(number).Elem()
	if kind := token.Kind(); kind != '0' && (kind != '"' || !isDuration(target.Type())) {
		return wrongType(name, target.Type(), describe(kind))
	}
	if refusal := setText(name, target, token.String()); refusal != nil {
		return refusal
	}
	return nil
}

// readStrings reads a list of strings, or one string as a list.
func readStrings(d *jsontext.Decoder, list *proto.Strings) error {
	token, err := d.ReadToken()
	switch kind := token.Kind(); {
	case err != nil || kind == 'n':
		return err
	case kind == '"':
		*list = proto.Strings{token.String()}
		return nil
	case kind != '[':
		return wrongType(fieldAt(d.StackPointer()), reflect.TypeOf(*list), describe(kind))
	}
	*list = proto.Strings{}
	for count := 0; ; count++ {
		token, err := d.ReadToken()
		switch kind := token.Kind(); {
		case err != nil:
			return err
		case kind == ']' && count > longestList:
			return tooMany(fieldAt(d.StackPointer()), count)
		case kind == ']':
			return nil
		case kind != '"':
			return wrongType(fieldAt(d.StackPointer()), reflect.TypeOf(*list), "a list with "+describe(kind))
		case count < longestList:
			*list = append(*list, token.String())
		}
	}
}

// longestList is the most that any request allows. Items beyond it are only
// counted, since a short one takes five times its size once decoded.
const longestList = max(proto.MaxPaths, proto.MaxAckIDs)

func tooMany(name string, count int) *proto.Error {
	limit := proto.MaxAckIDs
	if name == "paths" {
		limit = proto.MaxPaths
	}
	return proto.FieldErrorf(proto.TooLarge, name, "%d are over the limit of %d; give fewer in one request", count, limit)
}

// setText sets a field from its plain text. To a list it adds one item.
func setText(name string, target reflect.Value, text string) *proto.Error {
	switch kind := target.Kind(); {
	case kind == reflect.String:
		target.SetString(text)
	case kind == reflect.Slice:
		target.Set(reflect.Append(target, reflect.ValueOf(text)))
	case isDuration(target.Type()):
		d, err := proto.ParseDuration(text)
		if err != nil {
			return proto.FieldErrorf(proto.InvalidRequest, name, "%v", err)
		}
		target.SetInt(int64(d))
	case kind == reflect.Int:
		n, err := strconv.ParseFloat(text, 64)
		if err != nil || n != math.Trunc(n) {
			return wrongType(name, target.Type(), fmt.Sprintf("%.40q", text))
		}
		if math.Abs(n) > math.MaxInt32 {
			return proto.FieldErrorf(proto.InvalidRequest, name, "%.40s is out of range; give a smaller number", text)
		}
		target.SetInt(int64(n))
	default:
		b, err := strconv.ParseBool(text)
		if err != nil {
			return wrongType(name, target.Type(), fmt.Sprintf("%.40q", text))
		}
		target.SetBool(b)
	}
	return nil
}

func isDuration(t reflect.Type) bool { return t == reflect.TypeFor[proto.Duration]() }

// RequestTooLarge refuses a body that is over the limit.
func RequestTooLarge() *proto.Error {
	return proto.Errorf(proto.TooLarge, "the request is over the limit of %d bytes; send less at once", proto.MaxRequestBytes)
}

func repeatedField(name string) *proto.Error {
	return proto.FieldErrorf(proto.InvalidRequest, name, "is given twice; give it once")
}

// describe names a kind of value for an error.
func describe(kind jsontext.Kind) string {
	return map[jsontext.Kind]string{'"': "a string", '0': "a number", '{': "an object", '[': "a list", 't': "true", 'f': "false", 'n': "null"}[kind]
}

func wrongType(name string, t reflect.Type, got string) *proto.Error {
	want := "a string"
	switch {
	case isDuration(t):
		want = `a duration, such as "90s", or a number of seconds`
	case t.Kind() == reflect.Slice:
		want = "a string or a list of strings"
	case t.Kind() == reflect.Int:
		want = "a whole number"
	case t.Kind() == reflect.Bool:
		want = "true or false"
	}
	return proto.FieldErrorf(proto.InvalidRequest, name, "is %s; give %s", got, want)
}

// longestName bounds how much of an unknown field's name is compared or echoed.
const longestName = 40

// UnknownField refuses a name that is none of fields, and suggests the nearest.
func UnknownField(name string, fields []Field) *proto.Error {
	name = fmt.Sprintf("%.*s", longestName, name)
	err := &proto.Error{Code: proto.InvalidRequest, Field: name}
	if len(fields) == 0 {
		err.Message = fmt.Sprintf("%q is not a field; this request has none, so send {}", name)
		return err
	}
	lower := strings.ToLower(name)
	nearest := slices.MinFunc(fields, func(a, b Field) int { return distance(lower, a.Name) - distance(lower, b.Name) })
	err.Message = fmt.Sprintf("%q is not a field; did you mean %q? The fields are %s", name, nearest.Name, ListFields(fields))
	return err
}

// distance counts the bytes to insert, delete or replace to turn a into b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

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

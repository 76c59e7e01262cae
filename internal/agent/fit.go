package agent

import (
	"bytes"
	"context"
	"reflect"
	"strings"

	"github.com/meshd/meshd/internal/wire"
	"github.com/meshd/meshd/proto"
)

// A result's JSON has at most 20,000 bytes, and so no more characters. Hosts cut or
// refuse long results, and all that is in one stays in a model's context.
const (
	longestOutcome = 15_000
	longestAdvice  = 5_000 - len(`,"advice":`)
	// toolRows is the default size of a page.
	toolRows = 50
)

func fits(reply proto.Reply) bool { return wire.Write(new(bytes.Buffer), reply, longestOutcome) == nil }

// fittingPage sends req, which has the field limit, for ever fewer rows until the page
// fits in a result. Cutting the page instead would leave its cursor beyond rows unseen.
func fittingPage[Page proto.Reply](ctx context.Context, caller Caller, req proto.Request, limit *int) (Page, error) {
	if *limit == 0 {
		*limit = toolRows
	}
	for ; ; *limit /= 2 {
		if page, err := ask[Page](ctx, caller, req); err != nil || *limit <= 1 || fits(page) {
			return page, err
		}
	}
}

// shorten cuts the lists and texts in what value points to, harder each time, until
// it fits. It reports whether it had to.
func shorten[T any](value *T, fits func() bool) (cut bool) {
	for _, most := range []struct{ items, bytes int }{{64, 4096}, {16, 2048}, {16, 300}, {4, 300}, {1, 100}} {
		if fits() {
			break
		}
		clip(reflect.ValueOf(value), most.items, most.bytes)
		cut = true
	}
	return cut
}

func clip(v reflect.Value, items, bytes int) {
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		clip(v.Elem(), items, bytes)
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() && field.Name != "Next" && field.Name != "Cursor" { // a cursor works only whole
				clip(value, items, bytes)
			}
		}
	case reflect.Slice:
		v.SetLen(min(v.Len(), items))
		for i := range v.Len() {
			clip(v.Index(i), items, bytes)
		}
	case reflect.String:
		if v.Len() > bytes {
			v.SetString(prefix(v.String(), bytes) + "…")
		}
	}
}

// prefix returns the whole characters in the first bytes of text.
func prefix(text string, bytes int) string {
	return strings.ToValidUTF8(text[:min(len(text), bytes)], "")
}

package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/wire"
	"github.com/meshd/meshd/proto"
)

func seconds(n float64) *proto.Duration { return new(proto.Duration(n * float64(time.Second))) }

var accepted = []struct {
	name, body string
	want       proto.Request
}{
	{"empty", "", &proto.DoctorRequest{}},
	{"blank", " \r\n", &proto.StateRequest{}},
	{"null", "null", &proto.StateRequest{}},
	{"only a byte-order mark", "\ufeff", &proto.StateRequest{}},
	{"from Notepad", "\ufeff{\r\n\t\"claim\" : \"c-1\"\r\n}\r\n", &proto.GetRequest{Claim: "c-1"}},
	{"one path", `{"paths":"a b"}`, &proto.CheckRequest{Paths: []string{"a b"}}},
	{"no paths", `{"paths":[ ]}`, &proto.CheckRequest{Paths: []string{}}},
	{"punctuation in paths", `{"paths":["a,b", "]}:\"", "c\\"],"mode":"Shared"}`, &proto.CheckRequest{Paths: []string{"a,b", `]}:"`, `c\`}, Mode: "Shared"}},
	{"nulls", `{"session":"s","ttl":null,"wait":null,"paths":null,"note":null}`, &proto.ClaimRequest{Session: "s"}},
	{"durations", `{"ttl":"2d","wait":1.5}`, &proto.ClaimRequest{TTL: seconds(2 * 86400), Wait: *seconds(1.5)}},
	{"a zero ttl is not a missing one", `{"ttl":0}`, &proto.RenewRequest{TTL: seconds(0)}},
	{"escapes", `{"\u0062ody":"\ud83d\ude00 \\ud800 \ufffd\n"}`, &proto.SendRequest{Body: "😀 \\ud800 \ufffd\n"}},
	{"numbers", `{"limit":10.0,"latest":true}`, &proto.EventsRequest{Limit: 10, Latest: true}},
}

func TestInputAsPeopleTypeIt(t *testing.T) {
	for _, c := range accepted {
		t.Run(c.name, func(t *testing.T) {
			got, err := operationOn(c.want.Subject()).decode([]byte(c.body))
			if err != nil || !reflect.DeepEqual(got, c.want) {
				t.Fatalf("got %+v, %v; want %+v", got, err, c.want)
			}
		})
	}
}

var refused = []struct {
	name, subject, body string
	code                proto.Code
	field, says         string
}{
	{"misspelt", "mesh.claim", `{"sesion":"s"}`, proto.InvalidRequest, "sesion", `did you mean "session"`},
	{"singular", "mesh.claim", `{"path":"a"}`, proto.InvalidRequest, "path", `did you mean "paths"`},
	{"camel case", "mesh.claim", `{"requestId":"a"}`, proto.InvalidRequest, "requestId", `did you mean "request_id"`},
	{"capitals", "mesh.claim", `{"TTL":"1m"}`, proto.InvalidRequest, "TTL", `did you mean "ttl"`},
	{"unknown though null", "mesh.doctor", `{"x":null}`, proto.InvalidRequest, "x", "has none"},
	{"twice", "mesh.claim", `{"paths":"a","p\u0061ths":"b"}`, proto.InvalidRequest, "paths", "twice"},
	{"number for text", "mesh.claim", `{"session":7}`, proto.InvalidRequest, "session", "is a number; give a string"},
	{"object for list", "mesh.claim", `{"paths":{"a":["}"]}}`, proto.InvalidRequest, "paths", "is an object"},
	{"null in a list", "mesh.claim", `{"paths":["a",null]}`, proto.InvalidRequest, "paths", "a list with null"},
	{"bad duration", "mesh.claim", `{"ttl":"soon"}`, proto.InvalidRequest, "ttl", "90s"},
	{"true for duration", "mesh.claim", `{"wait":true}`, proto.InvalidRequest, "wait", "give a duration"},
	{"fraction", "mesh.state", `{"limit":1.5}`, proto.InvalidRequest, "limit", "whole number"},
	{"huge number", "mesh.state", `{"limit":18446744073709551617}`, proto.InvalidRequest, "limit", "out of range"},
	{"text for flag", "mesh.events", `{"latest":"yes"}`, proto.InvalidRequest, "latest", "true or false"},
	{"half a pair", "mesh.send", `{"body":"\ud83d!"}`, proto.InvalidRequest, "body", "half of a character"},
	{"the other half", "mesh.claim", `{"paths":["\ude00"]}`, proto.InvalidRequest, "paths", "half of a character"},
	{"half a pair in a name", "mesh.claim", `{"\ude00":1}`, proto.InvalidRequest, "", "half of a character"},
	{"a list in a list", "mesh.claim", `{"paths":["a",["b"]]}`, proto.InvalidRequest, "paths", "a list with a list"},
	{"text for a number", "mesh.state", `{"limit":"5"}`, proto.InvalidRequest, "limit", "is a string; give a whole number"},
	{"Latin-1", "mesh.claim", "{\"note\":\"caf\xe9\"}", proto.InvalidRequest, "", "not UTF-8 text, at byte 13"},
	{"UTF-16", "mesh.state", "\xff\xfe{\x00}\x00", proto.InvalidRequest, "", "UTF-16"},
	{"two objects", "mesh.state", `{} {"limit":1}`, proto.InvalidRequest, "", "follows the request's object"},
	{"trailing comma", "mesh.state", "{\n\"limit\":1,\n}", proto.InvalidRequest, "", "line 3, column 1"},
	{"cut short", "mesh.state", `{"limit":`, proto.InvalidRequest, "", "unexpected end"},
	{"a list", "mesh.claim", `["a"]`, proto.InvalidRequest, "", "one JSON object"},
	{"deep", "mesh.claim", `{"paths":` + strings.Repeat("[", 20_000), proto.InvalidRequest, "", "depth"},
	{"many paths", "mesh.claim", `{"paths":[` + strings.Repeat(`"",`, 20_000) + `""]}`, proto.TooLarge, "paths", "limit of 256"},
	{"oversized", "mesh.state", strings.Repeat(" ", proto.MaxRequestBytes+1), proto.TooLarge, "", "524288"},
}

func TestBadInputNamesItsCause(t *testing.T) {
	for _, c := range refused {
		t.Run(c.name, func(t *testing.T) {
			req, err := operationOn(c.subject).decode([]byte(c.body))
			if req != nil || err == nil || err.Code != c.code || err.Field != c.field || !strings.Contains(err.Message, c.says) {
				t.Fatalf("got %+v, %#v; want %s about %q, saying %q", req, err, c.code, c.field, c.says)
			}
		})
	}
}

// FuzzRequest checks that no body makes the decoder panic or allocate much, and
// that encoding/json reads the same from each one that is accepted.
func FuzzRequest(f *testing.F) {
	for i, op := range operations() {
		for _, c := range accepted {
			if c.want.Subject() == op.subject {
				f.Add(uint8(i), []byte(c.body))
			}
		}
		for _, c := range refused {
			if c.subject == op.subject && len(c.body) < proto.MaxRequestBytes {
				f.Add(uint8(i), []byte(c.body))
			}
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, body []byte) {
		op := operations()[int(which)%len(operations())]
		// The constant covers the JSON scanner's stack at its greatest depth.
		bound := uint64(8*len(body) + 1<<20)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		req, refusal := op.decode(body)
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > bound {
			t.Fatalf("%d bytes allocated for %d of input", allocated, len(body))
		}
		if refusal == nil {
			plain := op.newRequest()
			if object := bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\ufeff"))); len(object) > 0 {
				err := json.Unmarshal(object, plain)
				// Only this decoder reads 10.0 or 1e1 as a whole number.
				wrong, ok := errors.AsType[*json.UnmarshalTypeError](err)
				lenient := ok && wrong.Field == "limit" && strings.HasPrefix(wrong.Value, "number")
				if !lenient && (err != nil || !reflect.DeepEqual(req, plain)) {
					t.Fatalf("decoded %+v, but encoding/json gives %+v, %v", req, plain, err)
				}
			}
			refusal = req.Clean()
		}
		if refusal != nil && (refusal.Code != proto.InvalidRequest && refusal.Code != proto.TooLarge || len(refusal.Message) > 2048) {
			t.Fatalf("refused with %.3000v", refusal)
		}
		if refusal := wire.DecodeQuery(op.newRequest(), op.fields, string(body)); refusal != nil && refusal.Code != proto.InvalidRequest {
			t.Fatalf("as a query it is refused with %v", refusal)
		}
	})
}

func BenchmarkDecodeClaim(b *testing.B) {
	op, body := operationOn(proto.SubjectClaim), []byte(`{"session":"s1","paths":["src/api"],"note":"new router"}`)
	b.ReportAllocs()
	for b.Loop() {
		if _, err := op.decode(body); err != nil {
			b.Fatal(err)
		}
	}
}

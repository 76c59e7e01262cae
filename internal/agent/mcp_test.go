package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.uber.org/goleak"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/proto"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func parse[T any](t *testing.T, data []byte) (value T) {
	t.Helper()
	if err := json.Unmarshal(data, &value); err != nil {
		t.Fatalf("%.200q: %v", data, err)
	}
	return value
}

// scriptedCaller shows a fixed state, and records the writes that it is sent. Like a
// sidecar of the first release, it knows nothing of touches and the list of sessions.
type scriptedCaller struct {
	mu      sync.Mutex
	down    error
	claims  []proto.Claim
	owed    []proto.Message
	renewal map[string]*proto.Error
	writes  []proto.Request

	runtimes []proto.Runtime
	// refusal answers claims and releases, which otherwise are unseen by unseenBy.
	refusal  *proto.Error
	unseenBy []string
}

func (s *scriptedCaller) Do(_ context.Context, req proto.Request) (proto.Reply, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.down != nil {
		return nil, s.down
	}
	switch req := req.(type) {
	case *proto.TouchRequest, *proto.SessionsRequest:
		return nil, client.ErrNoSidecar
	case *proto.StateRequest:
		return &proto.StateReply{Runtime: "alpha", Claims: s.claims, Runtimes: s.runtimes}, nil
	case *proto.PendingRequest:
		return &proto.MessagesReply{Messages: s.owed}, nil
	case *proto.CheckRequest:
		return &proto.CheckReply{}, nil
	case *proto.DoctorRequest:
		return &proto.DoctorReply{}, nil
	case *proto.RenewRequest:
		s.writes = append(s.writes, req)
		if err := s.renewal[req.Claim]; err != nil {
			return nil, err
		}
		i := slices.IndexFunc(s.claims, func(c proto.Claim) bool { return c.ID == req.Claim })
		return &proto.ClaimReply{Claim: s.claims[i]}, nil
	}
	s.writes = append(s.writes, req)
	if s.refusal != nil {
		return nil, s.refusal
	}
	return &proto.ClaimReply{UnseenBy: s.unseenBy}, nil
}

func connectMCP(t *testing.T, caller Caller) *mcp.ClientSession {
	t.Helper()
	near, far := mcp.NewInMemoryTransports()
	served := must(NewServer(Config{Connect: func(string) (Caller, error) { return caller, nil }, Dir: t.TempDir(), Session: "me"}).Connect(t.Context(), far, nil))
	session := must(mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), near, nil))
	t.Cleanup(func() { _, _ = session.Close(), served.Wait() })
	return session
}

type toolResult struct {
	Error  *proto.Error
	Advice []string
}

func (r toolResult) advises(text string) bool {
	return strings.Contains(strings.Join(r.Advice, "\n"), text)
}

func callTool(t *testing.T, session *mcp.ClientSession, name, arguments string) toolResult {
	t.Helper()
	result := must(session.CallTool(t.Context(), &mcp.CallToolParams{Name: name, Arguments: parse[any](t, []byte(arguments))}))
	text := []byte(result.Content[0].(*mcp.TextContent).Text)
	if !reflect.DeepEqual(parse[any](t, text), result.StructuredContent) || result.IsError != (parse[toolResult](t, text).Error != nil) {
		t.Fatalf("the parts of the result disagree: %s and %+v", text, result)
	}
	return parse[toolResult](t, text)
}

func TestToolsAreListedAndExplainAMissingSidecar(t *testing.T) {
	session := connectMCP(t, &scriptedCaller{down: errors.New("no sidecar answers; start one")})
	var names []string
	for _, tool := range must(session.ListTools(t.Context(), nil)).Tools {
		names = append(names, tool.Name)
		var schema jsonschema.Schema
		if err := schema.UnmarshalJSON(must(json.Marshal(tool.InputSchema))); err != nil {
			t.Fatal(err)
		}
		for name, property := range schema.Properties {
			if property.Description == "" || name == "session" && tool.Name != "mesh_state" && tool.Name != "mesh_log" {
				t.Errorf("%s has the argument %s: %q", tool.Name, name, property.Description)
			}
		}
	}
	if want := "mesh_accept mesh_break mesh_check mesh_claim mesh_doctor mesh_handover mesh_inbox mesh_log mesh_release mesh_send mesh_state mesh_work"; strings.Join(names, " ") != want {
		t.Errorf("tools: %s", names)
	}
	r := callTool(t, session, "mesh_claim", `{"paths":"a"}`)
	if r.Error.Code != unavailable || !strings.Contains(r.Error.Message, "start one") || len(r.Advice) != 1 {
		t.Errorf("got %+v, %q", r.Error, r.Advice)
	}
}

func TestToolCallsRenewOnlyOwnHeldClaimsAndPingsRenewNothing(t *testing.T) {
	caller := &scriptedCaller{claims: []proto.Claim{
		{ID: "held", Runtime: "alpha", State: proto.Held},
		{ID: "waiting", Runtime: "alpha", State: proto.Waiting},
		{ID: "namesake", Runtime: "beta", State: proto.Held},
	}}
	session := connectMCP(t, caller)
	if err := session.Ping(t.Context(), nil); err != nil {
		t.Fatal(err)
	}
	must(session.ListTools(t.Context(), nil))
	if len(caller.writes) > 0 {
		t.Fatalf("before any tool call: %+v", caller.writes[0])
	}
	if r := callTool(t, session, "mesh_doctor", `{}`); len(r.Advice) > 0 {
		t.Errorf("advice: %q", r.Advice)
	}
	if want := []proto.Request{&proto.RenewRequest{Claim: "held", Session: "me"}}; !reflect.DeepEqual(caller.writes, want) {
		t.Errorf("writes: %s", must(json.Marshal(caller.writes)))
	}
}

func TestResultsMentionWhatTheModelCannotSee(t *testing.T) {
	session := connectMCP(t, &scriptedCaller{
		claims: []proto.Claim{
			{ID: "c-ended", Runtime: "alpha", State: proto.Held, Paths: []string{"a"}},
			{ID: "c-stuck", Runtime: "alpha", State: proto.Held, Paths: []string{"b"}},
			{ID: "c-rival", Runtime: "alpha", State: proto.Contested, Paths: []string{"c"}},
		},
		renewal: map[string]*proto.Error{"c-ended": {Code: proto.NotHeld}, "c-stuck": {Code: proto.StorageFailed}},
		owed: []proto.Message{
			{ID: "m-1", Body: "hello"},
			{ID: "m-2", Notice: &proto.Notice{Kind: proto.NoticeClaimEnded, Claim: "c-lost", Reason: proto.ReasonLost}},
		},
	})
	const lost = "no longer hold claim c-lost (lost)"
	first := callTool(t, session, "mesh_check", `{"paths":"a"}`)
	for _, text := range []string{`c-ended on ["a"] has ended`, `c-stuck on ["b"] was not renewed`, `c-rival on ["c"] is contested`, lost, "2 messages"} {
		if !first.advises(text) {
			t.Errorf("%q is not in %q", text, first.Advice)
		}
	}
	if second := callTool(t, session, "mesh_check", `{"paths":"a"}`); second.advises(lost) || !second.advises("2 messages") {
		t.Errorf("the second time: %q", second.Advice)
	}
}

func TestBadArgumentsAreToolErrorsThatWriteNothing(t *testing.T) {
	caller := &scriptedCaller{}
	session := connectMCP(t, caller)
	for _, c := range [][3]string{
		{"mesh_claim", `{"path":"a"}`, `did you mean "paths"`},
		{"mesh_claim", `{"paths":"a","session":"other"}`, `"session" is not a field`},
		{"mesh_claim", `{"paths":"a","wiat":"1m","wait_for_previous":true}`, `did you mean "wait"`},
		{"mesh_claim", `{"paths":"a.go, b.go"}`, "several paths"},
		{"mesh_send", `{"body":"hi"}`, "either one recipient"},
		{"mesh_send", `{"body":"hi","to":"a","all":true}`, "either one recipient"},
		{"mesh_inbox", `{"wait":"2d","ack":"m-1"}`, "over the limit"},
		{"mesh_inbox", `{"offset":-1}`, "negative"},
		{"mesh_release", `{"paths":[""]}`, "empty"},
		{"mesh_release", `{"paths":"a","all":true}`, "either the id"},
		{"mesh_release", `{}`, "either the id"},
		{"mesh_release", `{"claim":"c-1","all":true}`, "either the id"},
	} {
		if r := callTool(t, session, c[0], c[1]); r.Error == nil || r.Error.Code != proto.InvalidRequest || !strings.Contains(r.Error.Message, c[2]) {
			t.Errorf("%s %s: %+v", c[0], c[1], r.Error)
		}
	}
	if len(caller.writes) > 0 {
		t.Errorf("wrote %+v", caller.writes[0])
	}
}

func TestAnOldSidecarCannotSendToAll(t *testing.T) {
	r := callTool(t, connectMCP(t, &scriptedCaller{}), "mesh_send", `{"all":true,"body":"hi"}`)
	if r.Error == nil || !strings.Contains(r.Error.Message, "meshd restart") || len(r.Advice) > 0 {
		t.Errorf("got %+v, %q", r.Error, r.Advice)
	}
}

func TestNoAdviceIsGivenThatCannotWork(t *testing.T) {
	conflict := &proto.Error{Code: proto.ClaimConflict, Conflicts: []proto.Claim{{Runtime: "beta", Session: "s"}}}
	holderIs := func(state proto.RuntimeState) *scriptedCaller {
		return &scriptedCaller{refusal: conflict, runtimes: []proto.Runtime{{Name: "alpha", State: proto.StateSelf}, {Name: "beta", State: state}}}
	}
	notActive := func(reason proto.Inactivity) *scriptedCaller {
		return &scriptedCaller{refusal: &proto.Error{Code: proto.NotActive, Reason: reason}}
	}
	for name, c := range map[string]struct {
		caller      *scriptedCaller
		says, never string
	}{
		"a linked holder":      {holderIs(proto.StateLinked), "ask beta/s with mesh_send", "away"},
		"a holder that's away": {holderIs(proto.StateAway), "beta is away", "mesh_send"},
		"a holder that left":   {holderIs(proto.StateLeft), "no longer in the mesh", "mesh_send"},
		"a forgotten holder":   {holderIs(proto.StateForgotten), "no longer in the mesh", "mesh_send"},
		"another's claim":      {&scriptedCaller{refusal: &proto.Error{Code: proto.NotOwn}}, "own session", "mesh_send"},
		"a member away":        {notActive(proto.MemberAway), "Without require: all", "claim again"},
		"catching up":          {notActive(proto.CatchingUp), "with a wait", "Without require"},
		"not joined":           {notActive(proto.NotJoined), "not joined", "Without require"},
		"a sandbox":            {&scriptedCaller{down: fmt.Errorf("no sidecar answers: %w", fs.ErrPermission)}, "allowed to reach", "once it runs"},
		"many members away":    {&scriptedCaller{unseenBy: strings.Split("abcdefghijklmnopqrstuvwxyz", "")}, "a, b, c, d, e and 21 more,", "f, g"},
	} {
		if r := callTool(t, connectMCP(t, c.caller), "mesh_claim", `{"paths":"a"}`); !r.advises(c.says) || r.advises(c.never) {
			t.Errorf("%s: want %q and not %q in %q", name, c.says, c.never, r.Advice)
		}
	}
}

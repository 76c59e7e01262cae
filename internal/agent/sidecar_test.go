package agent_test

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/rs/zerolog"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/internal/agent"
	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/internal/sidecar"
	"github.com/meshd/meshd/proto"
)

// rig is a real sidecar, a client of it, and an agent with the session "agent".
type rig struct {
	*testing.T
	ctx     context.Context
	sidecar *sidecar.Sidecar
	client  *client.Client
	agent   *mcp.ClientSession
	events  <-chan proto.LogEvent
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newRig(t *testing.T) *rig { return newRigIn(t, t.TempDir()) }

// newRigIn has dir for its data directory.
func newRigIn(t *testing.T, dir string) *rig {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	r := &rig{T: t, ctx: ctx}
	r.sidecar = must(sidecar.Start(ctx, sidecar.Config{Data: dir, Name: "alpha", Listen: "127.0.0.1:0", Log: zerolog.Nop()}))
	t.Cleanup(func() { r.check(r.sidecar.Close()) })
	r.client = must(client.Connect(must(datadir.ReadEndpoint(dir)).URL))
	t.Cleanup(r.client.Close)
	r.events = must(r.client.Watch(ctx))
	r.serve(agent.Config{Dir: t.TempDir(), Session: "agent"}, mcp.NewClient(&mcp.Implementation{Name: "test"}, nil), nil)
	return r
}

// serve makes the rig's agent one that runs in host.
func (r *rig) serve(config agent.Config, host *mcp.Client, options *mcp.ClientSessionOptions) {
	config.Connect = func(string) (agent.Caller, error) { return r.client, nil }
	near, far := mcp.NewInMemoryTransports()
	served := must(agent.NewServer(config).Connect(r.ctx, far, nil))
	session := must(host.Connect(r.ctx, near, options))
	r.Cleanup(func() { _, _ = session.Close(), served.Wait() })
	r.agent = session
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) await(kind proto.Kind, session string) proto.LogEvent {
	r.Helper()
	for event := range r.events {
		if event.Kind == kind && event.Session == session {
			return event
		}
	}
	r.Fatalf("no %s of %s came", kind, session)
	panic("unreachable")
}

// call returns a tool's result, which must hold all of the texts.
func (r *rig) call(tool, arguments string, texts ...string) string {
	r.Helper()
	return r.callWith(nil, tool, arguments, texts...)
}

func (r *rig) callWith(meta mcp.Meta, tool, arguments string, texts ...string) string {
	r.Helper()
	result := must(r.agent.CallTool(r.ctx, &mcp.CallToolParams{Meta: meta, Name: tool, Arguments: json.RawMessage(arguments)}))
	text := result.Content[0].(*mcp.TextContent).Text
	if len(text) > 20_000 || !json.Valid([]byte(text)) {
		r.Fatalf("%s: the result has %d bytes: %.200s", tool, len(text), text)
	}
	for _, want := range texts {
		if !strings.Contains(text, want) {
			r.Fatalf("%s %s: %s is not in %s", tool, arguments, want, text)
		}
	}
	return text
}

func (r *rig) get(id string) proto.Claim {
	return must(r.client.Get(r.ctx, proto.GetRequest{Claim: id})).Claim
}

func TestAnAgentAsksAHolderAndGetsThePaths(t *testing.T) {
	r := newRig(t)
	theirs := must(r.client.Claim(r.ctx, proto.ClaimRequest{Session: "other", Paths: []string{"src"}, Note: "moving files"})).Claim
	r.call("mesh_claim", `{"paths":"docs"}`, `"state":"held"`)
	ours := r.get(r.await(proto.ClaimHeld, "agent").Claim)
	r.call("mesh_check", `{"paths":"docs/a.md"}`, `"free":true`)
	if !r.get(ours.ID).ExpiresAt.After(ours.ExpiresAt) || !r.get(theirs.ID).ExpiresAt.Equal(theirs.ExpiresAt) {
		t.Error("a tool call must renew its own session's claims, and no others")
	}

	r.call("mesh_claim", `{"paths":"src/a.go"}`, `"code":"claim_conflict"`, "moving files", "ask alpha/other with mesh_send")
	r.call("mesh_release", `{"claim":"`+theirs.ID+`"}`, `"code":"not_own"`)
	r.call("mesh_send", `{"to":"alpha/other","body":"may I?"}`, `"from":"alpha/agent"`)
	must(r.client.Release(r.ctx, proto.ReleaseRequest{Claim: theirs.ID}))
	answer := must(r.client.Send(r.ctx, proto.SendRequest{Session: "other", To: "agent", Body: "go ahead"})).Message

	r.call("mesh_doctor", `{}`, `"ok":true`, "1 message waits")
	r.call("mesh_inbox", `{}`, "go ahead")
	r.call("mesh_inbox", `{}`, "go ahead")
	r.call("mesh_inbox", `{"ack":"`+answer.ID+`"}`, `{"messages":[]}`)
	r.call("mesh_claim", `{"paths":"src/a.go"}`, `"state":"held"`)
	r.call("mesh_release", `{"all":true}`, `"released":2`)
	r.call("mesh_state", `{}`, `"claims":[]`)
}

func TestAnAgentIsToldOfAnExpiredClaim(t *testing.T) {
	r := newRig(t)
	must(r.client.Claim(r.ctx, proto.ClaimRequest{Session: "agent", Paths: []string{"src"}, TTL: new(proto.Duration(proto.MinTTL))}))
	ended := r.await(proto.ClaimReleased, "agent")
	r.call("mesh_state", `{}`, "no longer hold claim "+ended.Claim+" (expired)")
}

func TestAWaiterWhoseCallerGivesUpIsWithdrawn(t *testing.T) {
	r := newRig(t)
	must(r.client.Claim(r.ctx, proto.ClaimRequest{Session: "other", Paths: []string{"src"}}))
	ctx, giveUp := context.WithCancel(r.ctx)
	go func() {
		_, _ = r.agent.CallTool(ctx, &mcp.CallToolParams{Name: "mesh_claim", Arguments: json.RawMessage(`{"paths":"src","wait":"1h"}`)})
	}()
	if claim := r.get(r.await(proto.ClaimAcquired, "agent").Claim); claim.State != proto.Waiting {
		t.Errorf("before: %+v", claim)
	}
	giveUp()
	if ended := r.await(proto.ClaimReleased, "agent"); ended.Reason != proto.ReasonWithdrawn {
		t.Errorf("after: %+v", ended)
	}
}

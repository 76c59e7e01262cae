package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/meshd/meshd/internal/wire"
	"github.com/meshd/meshd/proto"
)

// Whether a tool only reads.
const reads, writes = true, false

type tool struct {
	*mcp.Tool
	run func(a *agent, ctx context.Context, arguments []byte) (proto.Reply, error)
}

func tools() []tool {
	return []tool{
		newTool("mesh_claim", writes, (*agent).claim, nil,
			"Claim files or directories before you edit them, so that no other agent or person changes them at the same time. "+
				"You get all of the paths or none. Claim only what you need, and give a note. "+
				"If it is refused, the error lists the holders: do not edit those paths. Your own claims never block you."),
		newTool("mesh_release", writes, (*agent).release,
			map[string]string{"paths": "Release your claims at or below these paths. A claim ends only as a whole."},
			"Release one of your claims by its id, those on some paths, or all of them, as soon as the work is committed or dropped. Others may be waiting."),
		newTool("mesh_handover", writes, (*agent).handover,
			map[string]string{"note": "What the recipient needs to know to go on."},
			"Offer one of your claims to another session, so that it goes on with the work before anyone who waits. Commit first: it is told your branch and commit. "+
				"Then stop editing those paths. The claim stays yours until it is accepted."),
		newTool("mesh_accept", writes, (*agent).accept,
			map[string]string{"claim": "The id of the claim that is offered.", "ttl": "How long the claim lasts unless it is renewed. The default is that of the offered claim."},
			"Take over a claim that a message offers you. The result is your own claim on the same paths. Get the giver's commit before you edit."),
		newTool("mesh_break", writes, (*agent).breakClaim, nil,
			"Stop the renewals of another session's claim, so that it ends with its lease. The holder is told, and the log records it. "+
				"Use it only if your user asks for it; otherwise wait, or ask the holder with mesh_send.").destructive(),
		newTool("mesh_check", reads, (*agent).check, nil,
			"See whether others hold some paths, without claiming them. It also lists, as unlanded, the changes to them that your checkout lacks. Use it to choose work; claim before you edit."),
		newTool("mesh_state", reads, (*agent).state, nil,
			"List who holds or waits for which paths, with their notes and claim ids, and which machines (runtimes) are linked."),
		newTool("mesh_work", reads, (*agent).work, nil,
			"List the changes that have not landed on the trunk, in every worktree and on every machine, where they overlap, and whether they will conflict. Use it to choose work."),
		newTool("mesh_log", reads, (*agent).log,
			map[string]string{"session": "Only events in which this session acts or is acted on: a name, or runtime/session.", "cursor": "Read on after an earlier result's cursor."},
			"Read the latest events of the mesh, oldest first: who claimed, released or was refused which paths, and when. Filter by path, session, kinds or time."),
		newTool("mesh_send", writes, (*agent).send,
			map[string]string{"all": "Send to every other open session, in place of one recipient."},
			"Send a message to another session, for example to ask a holder to release a path, or to all. "+
				"Its address is the runtime and session of its claim, as runtime/session. It is kept until they read it; an answer comes to mesh_inbox."),
		newTool("mesh_inbox", writes, (*agent).inbox,
			map[string]string{
				"wait":   "How long to wait for a message if there is none, such as 45s. Your claims are renewed meanwhile.",
				"offset": "How many characters of the first message to skip, to read on in a long one.",
			},
			"Read the messages for your session, oldest first, and notices of claims that you have lost, or wait for one. "+
				"They stay until you pass their ids as ack in a later call."),
		newTool("mesh_doctor", reads, (*agent).doctor, nil,
			"Find out what is wrong with the mesh and how to fix it. Use it when a result names runtimes in unseen_by, or a refusal makes no sense."),
	}
}

// newTool describes each argument as the sidecar's requests do, unless help has other words for it.
func newTool[Arguments any](name string, readOnly bool, run func(*agent, context.Context, *Arguments) (proto.Reply, error), help map[string]string, description string) tool {
	arguments := reflect.TypeFor[Arguments]()
	// A model acts as its own session only. To mesh_state and mesh_log a session is a filter.
	ownSession := arguments != reflect.TypeFor[proto.StateRequest]() && arguments != reflect.TypeFor[proto.EventsRequest]()
	fields := slices.DeleteFunc(wire.FieldsOf(arguments), func(f wire.Field) bool {
		return ownSession && f.Name == "session" || f.Name == "worktree" || f.Name == "latest"
	})
	schema := wire.RequestSchema(arguments, fields)
	for name, property := range schema.Properties {
		property.Description = cmp.Or(help[name], property.Description)
	}
	return tool{
		Tool: &mcp.Tool{
			Name:        name,
			Description: description,
			InputSchema: schema,
			Annotations: &mcp.ToolAnnotations{
				ReadOnlyHint:    readOnly,
				DestructiveHint: new(false),
				OpenWorldHint:   new(false),
			},
		},
		run: func(a *agent, ctx context.Context, raw []byte) (proto.Reply, error) {
			var decoded Arguments
			if err := wire.Decode(&decoded, fields, withoutHostArguments(raw)); err != nil {
				return nil, err
			}
			if session := reflect.ValueOf(&decoded).Elem().FieldByName("Session"); ownSession && session.IsValid() && !session.IsZero() {
				return nil, wire.UnknownField("session", fields)
			}
			return run(a, ctx, &decoded)
		},
	}
}

// destructive has hosts ask their user first.
func (t tool) destructive() tool {
	t.Annotations.DestructiveHint = new(true)
	return t
}

// withoutHostArguments drops what a host adds to a model's arguments for its own use:
// Gemini's wait_for_previous, and names that begin with _. Any other unknown name may be a
// misspelt wait or mode, and is left to be refused.
func withoutHostArguments(raw []byte) []byte {
	var arguments map[string]json.RawMessage
	if json.Unmarshal(raw, &arguments) != nil {
		return raw
	}
	given := len(arguments)
	maps.DeleteFunc(arguments, func(name string, _ json.RawMessage) bool {
		return name == "wait_for_previous" || strings.HasPrefix(name, "_")
	})
	if kept, err := json.Marshal(arguments); err == nil && len(arguments) < given {
		return kept
	}
	return raw
}

func (a *agent) claim(ctx context.Context, req *proto.ClaimRequest) (_ proto.Reply, err error) {
	req.Session, req.Worktree = a.session, a.worktree()
	if req.Paths, err = a.scopes("paths", req.Paths...); err != nil {
		return nil, err
	}
	if req.Wait > 0 {
		defer a.renewMeanwhile(ctx)()
	}
	return a.Caller.Do(ctx, req)
}

func (a *agent) check(ctx context.Context, req *proto.CheckRequest) (_ proto.Reply, err error) {
	req.Session, req.Worktree = a.session, a.worktree()
	if req.Paths, err = a.scopes("paths", req.Paths...); err != nil {
		return nil, err
	}
	return a.Caller.Do(ctx, req)
}

func (a *agent) state(ctx context.Context, req *proto.StateRequest) (proto.Reply, error) {
	if err := a.onePath(&req.Path, "These are the claims on %q only. mesh_check looks at several paths at once."); err != nil {
		return nil, err
	}
	return fittingPage[*proto.StateReply](ctx, a.Caller, req, &req.Limit)
}

func (a *agent) log(ctx context.Context, req *proto.EventsRequest) (proto.Reply, error) {
	if err := a.onePath(&req.Path, "These are the events of %q only."); err != nil {
		return nil, err
	}
	req.Latest = req.Cursor == ""
	return fittingPage[*proto.EventsReply](ctx, a.Caller, req, &req.Limit)
}

// onePath turns a filter, if it is given, into a scope. If it stands for several, the model gets a remark.
func (a *agent) onePath(path *string, remark string) error {
	if *path == "" {
		return nil
	}
	scopes, err := a.scopes("path", *path)
	if err != nil {
		return err
	}
	if *path = scopes[0]; len(scopes) > 1 {
		a.remarks = append(a.remarks, fmt.Sprintf(remark, *path))
	}
	return nil
}

func (a *agent) doctor(ctx context.Context, req *proto.DoctorRequest) (proto.Reply, error) {
	return a.Caller.Do(ctx, req)
}

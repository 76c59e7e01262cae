package agent

import (
	"cmp"
	"context"
	"reflect"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/internal/wire"
	"github.com/meshd/meshd/proto"
)

// toolRows is the default size of a page, which is to fit a model's context.
const toolRows = 50

// Whether a tool only reads.
const reads, writes = true, false

type tool struct {
	*mcp.Tool
	run func(ctx context.Context, arguments []byte) (proto.Reply, error)
}

// A tool's arguments are its operation's request, except for these two.
type (
	releaseArguments struct {
		Claim   string        `json:"claim,omitempty"`
		All     bool          `json:"all,omitempty"`
		Require proto.Require `json:"require,omitempty"`
	}
	inboxArguments struct {
		Ack    proto.Strings `json:"ack,omitempty"`
		Limit  int           `json:"limit,omitempty"`
		Cursor string        `json:"cursor,omitempty"`
	}
)

func (a *agent) tools() []tool {
	return []tool{
		newTool("mesh_claim", writes, a.claim,
			"Claim files or directories before you edit them, so that no other agent or person changes them at the same time. "+
				"You get all of the paths or none. Claim only what you need, and give a note. "+
				"If it is refused, the error lists the holders: do not edit those paths. Your own claims never block you."),
		newTool("mesh_release", writes, a.release,
			"Release one of your claims by its id, or all of them, as soon as the work is committed or dropped. Others may be waiting."),
		newTool("mesh_check", reads, a.check,
			"See whether others hold some paths, without claiming them. Use it to choose work; claim before you edit."),
		newTool("mesh_state", reads, a.state,
			"List who holds or waits for which paths, with their notes and claim ids, and which machines (runtimes) are linked."),
		newTool("mesh_send", writes, a.send,
			"Send a message to another session, for example to ask a holder to release a path. "+
				"Its address is the runtime and session of its claim, as runtime/session. It is kept until they read it; an answer comes to mesh_inbox."),
		newTool("mesh_inbox", writes, a.inbox,
			"Read the messages for your session, oldest first, and notices of claims that you have lost. "+
				"They stay until you pass their ids as ack in a later call."),
		newTool("mesh_doctor", reads, a.doctor,
			"Find out what is wrong with the mesh and how to fix it. Use it when a result names runtimes in unseen_by, or a refusal makes no sense."),
	}
}

func newTool[Arguments any](name string, readOnly bool, run func(context.Context, *Arguments) (proto.Reply, error), description string) tool {
	arguments := reflect.TypeFor[Arguments]()
	// A model acts as its own session only. To mesh_state a session is a filter.
	ownSession := arguments != reflect.TypeFor[proto.StateRequest]()
	fields := slices.DeleteFunc(wire.FieldsOf(arguments), func(f wire.Field) bool { return ownSession && f.Name == "session" })
	return tool{
		Tool: &mcp.Tool{
			Name:        name,
			Description: description,
			InputSchema: wire.RequestSchema(arguments, fields),
			Annotations: &mcp.ToolAnnotations{
				ReadOnlyHint:    readOnly,
				DestructiveHint: new(false),
				OpenWorldHint:   new(false),
			},
		},
		run: func(ctx context.Context, raw []byte) (proto.Reply, error) {
			var decoded Arguments
			if err := wire.Decode(&decoded, fields, raw); err != nil {
				return nil, err
			}
			if session := reflect.ValueOf(&decoded).Elem().FieldByName("Session"); ownSession && session.IsValid() && !session.IsZero() {
				return nil, wire.UnknownField("session", fields)
			}
			return run(ctx, &decoded)
		},
	}
}

func (a *agent) claim(ctx context.Context, req *proto.ClaimRequest) (_ proto.Reply, err error) {
	req.Session = a.Session
	if req.Paths, err = a.scopes("paths", req.Paths); err != nil {
		return nil, err
	}
	if req.Wait > 0 {
		// The other claims must last through the wait. What becomes of them is
		// reported after it.
		a.renewClaims(ctx, "")
	}
	return a.Caller.Do(ctx, req)
}

func (a *agent) release(ctx context.Context, args *releaseArguments) (proto.Reply, error) {
	if args.All == (args.Claim != "") {
		return nil, proto.FieldErrorf(proto.InvalidRequest, "claim", "give either the id of one claim, or all: true")
	}
	if !args.All {
		return a.Caller.Do(ctx, &proto.ReleaseRequest{Claim: args.Claim, Session: a.Session, Require: args.Require})
	}
	// Closing the session would be shorter, but would also end its deliveries.
	claims, err := client.OwnClaims(ctx, a.readState, proto.StateRequest{Session: a.Session})
	if err != nil {
		return nil, err
	}
	var unseenBy []string
	for _, released := range askForEach(ctx, a.Caller, claims, func(c proto.Claim) proto.Request {
		return &proto.ReleaseRequest{Claim: c.ID, Session: a.Session, Require: args.Require}
	}) {
		if released.err != nil {
			return nil, released.err
		}
		unseenBy = append(unseenBy, released.reply.UnseenBy...)
	}
	slices.Sort(unseenBy)
	return &proto.WriteReply{Released: len(claims), UnseenBy: slices.Compact(unseenBy)}, nil
}

func (a *agent) check(ctx context.Context, req *proto.CheckRequest) (_ proto.Reply, err error) {
	req.Session = a.Session
	if req.Paths, err = a.scopes("paths", req.Paths); err != nil {
		return nil, err
	}
	return a.Caller.Do(ctx, req)
}

func (a *agent) state(ctx context.Context, req *proto.StateRequest) (proto.Reply, error) {
	if req.Path != "" {
		scopes, err := a.scopes("path", []string{req.Path})
		if err != nil {
			return nil, err
		}
		req.Path = scopes[0]
	}
	req.Limit = cmp.Or(req.Limit, toolRows)
	return a.Caller.Do(ctx, req)
}

func (a *agent) send(ctx context.Context, req *proto.SendRequest) (proto.Reply, error) {
	req.Session = a.Session
	return a.Caller.Do(ctx, req)
}

// inbox acknowledges only what the model names, in a later call than the one
// that listed it: a result that never reaches the model then loses nothing.
func (a *agent) inbox(ctx context.Context, args *inboxArguments) (proto.Reply, error) {
	if len(args.Ack) > 0 {
		if _, err := a.Caller.Do(ctx, &proto.AckRequest{Session: a.Session, IDs: args.Ack}); err != nil {
			return nil, err
		}
	}
	return a.Caller.Do(ctx, &proto.PendingRequest{Session: a.Session, Limit: cmp.Or(args.Limit, toolRows), Cursor: args.Cursor})
}

func (a *agent) doctor(ctx context.Context, req *proto.DoctorRequest) (proto.Reply, error) {
	return a.Caller.Do(ctx, req)
}

package agent

import (
	"context"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/meshd/meshd/internal/checkout"
	"github.com/meshd/meshd/proto"
)

type inboxArguments struct {
	Ack    proto.Strings  `json:"ack,omitempty"`
	Wait   proto.Duration `json:"wait,omitempty"`
	Limit  int            `json:"limit,omitempty"`
	Cursor string         `json:"cursor,omitempty"`
	Offset int            `json:"offset,omitempty"`
}

// inbox acknowledges only what the model names, in a later call than the one
// that listed it: a result that never reaches the model then loses nothing.
func (a *agent) inbox(ctx context.Context, args *inboxArguments) (proto.Reply, error) {
	switch {
	case time.Duration(args.Wait) > proto.MaxWait:
		return nil, proto.FieldErrorf(proto.InvalidRequest, "wait", "is over the limit of %s; wait less, and call again", proto.MaxWait)
	case args.Offset < 0:
		return nil, proto.FieldErrorf(proto.InvalidRequest, "offset", "is negative; leave it out to read a body from its start")
	}
	if len(args.Ack) == 1 {
		if ids, ok := checkout.List(args.Ack[0]); ok {
			args.Ack = ids
		}
	}
	if len(args.Ack) > 0 {
		if _, err := a.Caller.Do(ctx, &proto.AckRequest{Session: a.session, IDs: args.Ack}); err != nil {
			return nil, err
		}
	}
	if args.Wait > 0 {
		defer a.renewMeanwhile(ctx)()
	}
	req := proto.PendingRequest{Session: a.session, Limit: args.Limit, Cursor: args.Cursor}
	for end := time.Now().Add(time.Duration(args.Wait)); ; {
		page, err := fittingPage[*proto.MessagesReply](ctx, a.Caller, &req, &req.Limit)
		switch {
		case err != nil:
			return nil, err
		case len(page.Messages) > 0:
			a.showPart(page, args.Offset)
			return page, nil
		case !time.Now().Before(end):
			return page, nil
		case !pause(ctx, min(inboxPoll, time.Until(end))):
			return nil, ctx.Err()
		}
	}
}

// showPart keeps as much of the first message's body, from the character at offset on,
// as fits. A body that does not fit is alone on its page.
func (a *agent) showPart(page *proto.MessagesReply, offset int) {
	first := &page.Messages[0]
	whole := []rune(first.Body)
	first.Body = string(whole[min(offset, len(whole)):])
	if fits(page) {
		return
	}
	for first.Body != "" && !fits(page) {
		first.Body = prefix(first.Body, len(first.Body)*7/8)
	}
	a.remarks = append(a.remarks, fmt.Sprintf("This is only a part of %s, which has %d characters. To read on, make the same call with offset: %d.",
		first.ID, len(whole), offset+utf8.RuneCountInString(first.Body)))
}

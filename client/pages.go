package client

import (
	"context"
	"iter"
	"reflect"

	"github.com/meshd/meshd/proto"
)

// Pages yields the pages of a read from req's cursor on, up to the last or to an
// error. read is [Client.State], [Client.Events], [Client.Pending], [Client.Sent],
// [Client.Sessions], [Client.Work] or a function that wraps one of them:
//
//	for page, err := range client.Pages(ctx, c.State, proto.StateRequest{}) { ... }
func Pages[
	Request proto.StateRequest | proto.EventsRequest | proto.PendingRequest | proto.SentRequest | proto.SessionsRequest | proto.WorkRequest,
	Page proto.StateReply | proto.EventsReply | proto.MessagesReply | proto.SessionsReply | proto.WorkReply,
](ctx context.Context, read func(context.Context, Request) (*Page, error), req Request) iter.Seq2[*Page, error] {
	return func(yield func(*Page, error) bool) {
		for req := req; ; {
			page, err := read(ctx, req)
			if !yield(page, err) || err != nil {
				return
			}
			// Go has no other way to name a field that several structs share.
			next := reflect.ValueOf(page).Elem().FieldByName("Next").String()
			if next == "" {
				return
			}
			reflect.ValueOf(&req).Elem().FieldByName("Cursor").SetString(next)
		}
	}
}

// OwnClaims reads every page of req with state, which is usually [Client.State],
// and returns the claims of the runtime that answers. Another runtime may have a
// session of the same name.
func OwnClaims(ctx context.Context, state func(context.Context, proto.StateRequest) (*proto.StateReply, error), req proto.StateRequest) (own []proto.Claim, _ error) {
	for page, err := range Pages(ctx, state, req) {
		if err != nil {
			return nil, err
		}
		for _, claim := range page.Claims {
			if claim.Runtime == page.Runtime {
				own = append(own, claim)
			}
		}
	}
	return own, nil
}

package client

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/meshd/meshd/proto"
)

const (
	watchBacklog = 8192
	// deliveryBacklog is small because a sidecar delivers one message at a
	// time. Whatever waits behind it is a retry.
	deliveryBacklog = 4
)

// Watch returns the events of some kinds, or of all, that are stored from now
// on. The channel is closed when ctx ends or the client is closed.
//
// A watch is a hint: it misses events while the connection is down or the
// reader is thousands behind. [Client.Events] is the record.
func (c *Client) Watch(ctx context.Context, kinds ...proto.Kind) (<-chan proto.LogEvent, error) {
	subject := proto.WatchPrefix + "*"
	for _, kind := range kinds {
		if !kind.Known() {
			return nil, proto.FieldErrorf(proto.InvalidRequest, "kind", "%.40q is not a kind of event; give one such as %s", string(kind), proto.ClaimReleased)
		}
	}
	// Several kinds share one subscription, which keeps their order.
	if len(kinds) == 1 {
		subject = proto.WatchPrefix + string(kinds[0])
	}
	kinds = slices.Clone(kinds)
	events := make(chan proto.LogEvent)
	err := c.subscribe(ctx, subject, "", watchBacklog, func(ctx context.Context, msg *nats.Msg) {
		var event proto.LogEvent
		if json.Unmarshal(msg.Data, &event) != nil || len(kinds) > 0 && !slices.Contains(kinds, event.Kind) {
			return
		}
		select {
		case events <- event:
		case <-ctx.Done():
		}
	}, func() { close(events) })
	if err != nil {
		return nil, err
	}
	return events, nil
}

// Handler takes one message. Returning nil acknowledges it. After an error, or
// after [proto.DeliveryTimeout], it stays owed and comes again.
type Handler func(ctx context.Context, message proto.Message) error

// Receive passes a session's deliveries to handle, one at a time, until ctx ends
// or the client is closed. It returns as soon as it listens; done is closed once
// the last call of handle has been answered for.
//
// It does not open the session: call [Client.SessionOpen] or [Client.Flush] next.
// Of several receivers of one session, one gets each delivery.
func (c *Client) Receive(ctx context.Context, session string, handle Handler) (done <-chan struct{}, err error) {
	if err := (&proto.FlushRequest{Session: session}).Clean(); err != nil {
		return nil, err
	}
	ended := make(chan struct{})
	err = c.subscribe(ctx, proto.DeliverPrefix+session, "receivers", deliveryBacklog, func(ctx context.Context, msg *nats.Msg) {
		var message proto.Message
		err := json.Unmarshal(msg.Data, &message)
		if err == nil {
			err = handle(ctx, message)
		}
		reply := nats.NewMsg(msg.Reply)
		if err != nil {
			// The header is one line, and never empty: that would acknowledge.
			text := strconv.QuoteToASCII(fmt.Sprintf("not taken: %.200s", err))
			reply.Header.Set(micro.ErrorHeader, text[1:len(text)-1])
			reply.Header.Set(micro.ErrorCodeHeader, "500")
		}
		_ = msg.RespondMsg(reply) // without a reply the message stays owed
	}, func() { close(ended) })
	if err != nil {
		return nil, err
	}
	return ended, nil
}

// subscribe returns once the server has the subscription. From then on it calls
// each for every message, and at last end.
func (c *Client) subscribe(ctx context.Context, subject, queue string, backlog int, each func(context.Context, *nats.Msg), end func()) error {
	if _, err := c.connection(); err != nil {
		return err
	}
	messages := make(chan *nats.Msg, backlog)
	sub, err := c.conn.ChanQueueSubscribe(subject, queue, messages)
	if err != nil {
		return fmt.Errorf("subscribing to %s: %w", subject, err)
	}
	bounded, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	if err := c.conn.FlushWithContext(bounded); err != nil {
		_ = sub.Unsubscribe() // fails only if the connection is closed
		return fmt.Errorf("subscribing to %s: %w", subject, err)
	}
	go func() {
		defer end()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(c.open, cancel)()
		for ctx.Err() == nil {
			select {
			case msg := <-messages:
				each(ctx, msg)
			case <-ctx.Done():
			}
		}
		// Both fail only with the connection, which ends the subscription too.
		_ = sub.Unsubscribe()
		_ = c.conn.FlushTimeout(defaultDialTimeout)
	}()
	return nil
}

package api

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/meshd/meshd/internal/budget"
	"github.com/meshd/meshd/internal/wire"
	"github.com/meshd/meshd/proto"
)

const (
	// Once this much is queued on one subject, its requests are refused without
	// being decoded. At twice as much the service is [NATSService.Backlogged] and
	// stops reading, because at three times the library would drop them unanswered.
	shedBacklogBytes, shedBacklogRequests = 16 << 20, 4 * proto.MaxInFlight
	maxBacklogBytes, maxBacklogRequests   = 3 * shedBacklogBytes, 3 * shedBacklogRequests

	// stopGrace bounds each wait of a stop.
	stopGrace = 2 * time.Second
	// keptBufferBytes is the largest buffer that a writer keeps between replies.
	keptBufferBytes = 1 << 20
)

// NATSService answers requests on the mesh's subjects.
type NATSService struct {
	conn      *nats.Conn
	backend   Backend
	endpoints []*endpoint
	subs      []*nats.Subscription
	// reservedSubs are those of subs that are on the reserved connection.
	reservedSubs []*nats.Subscription
	budget       *budget.Budget

	// Each has room for every call that the budget admits, so that sending
	// never blocks. A reply that turns out large moves on to the second, so that
	// no small one waits while it is encoded or room is made for it.
	replies, large chan *call
	stopped        chan struct{}
	writers        sync.WaitGroup
	stop           sync.Once
}

// call is a request on its way through the service.
type call struct {
	endpoint *endpoint
	replyTo  string
	began    time.Time
	ticket   budget.Ticket
	wire.Outcome
}

// ServeNATS serves every operation on conn, as the NATS service "meshd". When it
// returns, the server knows of all its subjects.
//
// Renewals, releases and other upkeep arrive on reserved instead. The server
// passes nothing on to a connection that is far behind, so a flood on conn
// would otherwise cost holders their leases.
func ServeNATS(conn, reserved *nats.Conn, backend Backend, version string) (*NATSService, error) {
	s := &NATSService{
		conn:    conn,
		backend: backend,
		budget:  backend.Budget(),
		replies: make(chan *call, proto.MaxInFlight),
		large:   make(chan *call, proto.MaxInFlight),
		stopped: make(chan struct{}),
	}
	for _, op := range operations() {
		s.endpoints = append(s.endpoints, &endpoint{operation: op})
	}
	s.writers.Go(func() { s.write(s.replies) })
	s.writers.Go(func() { s.write(s.large) })
	if err := s.listen(reserved, version); err != nil {
		s.Stop()
		return nil, fmt.Errorf("starting the NATS service: %w", err)
	}
	return s, nil
}

func (s *NATSService) listen(reserved *nats.Conn, version string) error {
	for _, e := range s.endpoints {
		conn := s.conn
		if proto.IsUpkeep(e.newRequest()) {
			conn = reserved
		}
		if err := s.subscribe(conn, e.subject, micro.DefaultQueueGroup, func(msg *nats.Msg) { s.handle(e, msg) }); err != nil {
			return err
		}
		if conn == reserved {
			s.reservedSubs = append(s.reservedSubs, s.subs[len(s.subs)-1])
		}
	}
	if err := s.serveDiscovery(version); err != nil {
		return err
	}
	return errors.Join(s.conn.Flush(), reserved.Flush())
}

func (s *NATSService) subscribe(conn *nats.Conn, subject, queue string, handler nats.MsgHandler) error {
	sub, err := conn.QueueSubscribe(subject, queue, handler)
	if err != nil {
		return err
	}
	s.subs = append(s.subs, sub)
	return sub.SetPendingLimits(maxBacklogRequests, maxBacklogBytes)
}

// Backlogged reports whether a connection, the reserved one or the other, must
// take nothing more from the server for now.
func (s *NATSService) Backlogged(reserved bool) bool {
	return slices.ContainsFunc(s.subs, func(sub *nats.Subscription) bool {
		requests, size, _ := sub.Pending() // fails only once nothing more can arrive
		return (requests > 2*shedBacklogRequests || size > 2*shedBacklogBytes) && slices.Contains(s.reservedSubs, sub) == reserved
	})
}

// handle runs for one message of a subject at a time, which keeps their order.
func (s *NATSService) handle(e *endpoint, msg *nats.Msg) {
	// A write without a reply subject is carried out; a read would be wasted.
	if msg.Reply == "" && e.effect == read {
		return
	}
	c := &call{endpoint: e, replyTo: msg.Reply, began: time.Now()}
	req, err := s.admit(c, msg)
	if err != nil {
		var buf bytes.Buffer
		c.Err = err
		c.Encode(&buf, smallReply)
		s.answer(c, &buf)
		return
	}
	s.backend.Submit(req, func(reply proto.Reply, err *proto.Error) {
		c.Outcome = settle(&c.ticket, reply, err)
		s.replies <- c
	})
}

func (s *NATSService) admit(c *call, msg *nats.Msg) (proto.Request, *proto.Error) {
	requests, size, _ := msg.Sub.Pending() // fails only once nothing more can arrive
	if len(msg.Data) <= proto.MaxRequestBytes && (requests > shedBacklogRequests || size > shedBacklogBytes) {
		return nil, budget.Overloaded("requests")
	}
	req, err := c.endpoint.decode(msg.Data)
	if err != nil {
		return nil, err
	}
	c.ticket, err = s.budget.Take(req, len(msg.Data))
	return req, err
}

func (s *NATSService) write(queue <-chan *call) {
	const headerRoom = 2 * longestHeader
	var buf bytes.Buffer
	for {
		select {
		case c := <-queue:
			if queue == s.large {
				s.budget.AwaitRoom()
			}
			if queue == s.large || c.ticket.IsUpkeep() {
				c.Encode(&buf, int(s.conn.MaxPayload())-headerRoom)
			} else if c.EncodeWithin(&buf, smallReply) != nil {
				s.large <- c
				continue
			}
			s.answer(c, &buf)
			c.ticket.Return()
			if buf.Cap() > keptBufferBytes {
				buf = bytes.Buffer{}
			}
		case <-s.stopped:
			return
		}
	}
}

// answer sends a call's outcome, which is encoded in buf.
func (s *NATSService) answer(c *call, buf *bytes.Buffer) {
	c.endpoint.count(time.Since(c.began), c.Err)
	if c.replyTo == "" {
		return
	}
	msg := nats.Msg{Subject: c.replyTo, Data: buf.Bytes()}
	if c.Err != nil {
		msg.Header = nats.Header{
			micro.ErrorHeader:     {headerText(c.Err.Error())},
			micro.ErrorCodeHeader: {strconv.Itoa(c.Err.Code.Status())},
		}
	}
	_ = s.conn.PublishMsg(&msg) // with the connection gone there is nobody to tell
}

const longestHeader = 512

// headerText makes one short, printable line of text that may quote a user.
func headerText(text string) string {
	if len(text) > longestHeader {
		text = strings.ToValidUTF8(text[:longestHeader-len("...")], "") + "..."
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}

// Stop takes no more requests, sends the replies that are due, and leaves the
// connections open. Have the backend answer its waiters first: a request that it
// does not answer within two seconds gets no reply.
func (s *NATSService) Stop() {
	s.stop.Do(func() {
		idle := s.budget.Close()
		s.drain()
		select {
		case <-idle:
		case <-time.After(stopGrace):
		}
		close(s.stopped)
		s.writers.Wait()
		_ = s.conn.FlushTimeout(stopGrace) // with the connection gone there is nobody to tell
	})
}

// drain ends the subscriptions, once what has already arrived is refused.
func (s *NATSService) drain() {
	var ends []<-chan nats.SubStatus
	for _, sub := range s.subs {
		end := sub.StatusChanged(nats.SubscriptionClosed)
		if sub.Drain() == nil {
			ends = append(ends, end)
		}
	}
	deadline := time.After(stopGrace)
	for _, end := range ends {
		select {
		case <-end:
		case <-deadline:
			return
		}
	}
}

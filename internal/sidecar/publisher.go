package sidecar

import (
	"encoding/json"

	"github.com/nats-io/nats.go"

	"github.com/meshd/meshd/internal/broker"
	"github.com/meshd/meshd/proto"
)

// maxUnpublished bounds the steps whose events wait to be published. Watchers are
// not promised every event, so beyond it events are dropped.
const maxUnpublished = 64

// publisher sends folded events to the clients that listen on mesh.watch.
type publisher struct {
	*background
	broker      *broker.Broker
	conn        *nats.Conn
	unpublished chan []*proto.Sealed
}

// offer queues entries if a client listens for any of their events. It never waits.
func (p *publisher) offer(entries []*proto.Sealed) {
	checked := map[proto.Kind]bool{}
	for _, entry := range entries {
		for _, event := range entry.Events {
			if !checked[event.Kind] && p.watched(event.Kind) {
				select {
				case p.unpublished <- entries:
				default:
				}
				return
			}
			checked[event.Kind] = true
		}
	}
}

// watched reports whether a client listens for a kind. An unknown kind is text
// that another runtime chose, so it is never put in a subject.
func (p *publisher) watched(kind proto.Kind) bool {
	return kind.Known() && p.broker.Watched(proto.WatchPrefix+string(kind))
}

func (p *publisher) run() {
	for {
		select {
		case <-p.ctx.Done():
			return
		case entries := <-p.unpublished:
			for _, entry := range entries {
				p.publish(entry)
			}
		}
	}
}

func (p *publisher) publish(entry *proto.Sealed) {
	for _, event := range entry.Events {
		if !p.watched(event.Kind) {
			continue
		}
		shown := entry.LogEvent(event)
		if shown.Claim != "" && shown.Paths == nil {
			shown.Complete(p.loop.terms(entry.Runtime, shown.Claim))
		}
		body, err := json.Marshal(shown)
		if err == nil {
			err = p.conn.Publish(proto.WatchPrefix+string(event.Kind), body)
		}
		if err != nil {
			p.failures.Warn().Err(err).Msg("an event was not published")
		}
	}
}

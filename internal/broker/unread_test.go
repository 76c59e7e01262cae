package broker

import (
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// If this fails after an upgrade, see what unreadCounter.hangUp takes from the server.
func TestTheServerFreesAClientAtOnce(t *testing.T) {
	lim := defaults
	lim.write = time.Hour
	b := startOpen(t, testConfig(t), lim)
	const subject = "mesh.watch.flood"
	dialRaw(t, b.URL(), "CONNECT {}\r\nSUB "+subject+" 1\r\n")
	eventually(t, "the client has subscribed", func() bool { return b.Watched(subject) })
	sender := must(b.Connect(Local))(t)
	for range 32 {
		check(t, sender.Publish(subject, make([]byte, 1<<20)))
	}
	check(t, sender.Flush())

	var id uint64
	eventually(t, "its unread bytes are counted", func() bool {
		b.unread.mu.Lock()
		defer b.unread.mu.Unlock()
		for id = range b.unread.behind {
		}
		return id != 0
	})
	b.unread.hangUp(id)
	// Only a failed read or write makes the server drop what it holds for a client.
	eventually(t, "the server has seen the connection fail", func() bool {
		closed := must(b.server.Connz(&server.ConnzOptions{CID: id, State: server.ConnClosed}))(t).Conns
		return len(closed) == 1 && (closed[0].Reason == server.WriteError.String() || closed[0].Reason == server.ReadError.String())
	})
}

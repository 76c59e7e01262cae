package broker

import (
	"net"
	"time"

	"github.com/nats-io/nats.go"
)

// longestBraking bounds the wait before one read. While the library reconnects it
// blocks the handlers, so a wait for them to catch up would never end.
const longestBraking = time.Second

// brakedServer makes the service's connections. They read nothing while full
// reports true, and what they write is counted against the budget as it goes.
//
// The client library reads as fast as it can, and silently drops what a
// subscription has no room for. The server, in contrast, refuses with "no responders".
type brakedServer struct {
	nats.InProcessConnProvider
	full   func() bool
	unread *unreadCounter
}

func (s brakedServer) InProcessConn() (net.Conn, error) {
	conn, err := s.InProcessConnProvider.InProcessConn()
	if err != nil {
		return nil, err
	}
	return &brakedConn{conn, s.full, s.unread}, nil
}

type brakedConn struct {
	net.Conn
	full   func() bool
	unread *unreadCounter
}

func (c *brakedConn) Read(data []byte) (int, error) {
	for waited := time.Duration(0); waited < longestBraking && c.full(); waited += time.Millisecond {
		time.Sleep(time.Millisecond)
	}
	return c.Conn.Read(data)
}

func (c *brakedConn) Write(data []byte) (int, error) {
	c.unread.count(false)
	return c.Conn.Write(data)
}

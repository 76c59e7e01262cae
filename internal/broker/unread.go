package broker

import (
	"math"
	"net"
	"reflect"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/meshd/meshd/internal/budget"
)

const (
	// Counting visits every connection, so it is done once countEvery bytes have
	// been sent, and every countInterval while a client has unread ones.
	countEvery    = 4 << 20
	countInterval = 100 * time.Millisecond
)

// unreadCounter tells the budget what the server holds for each client of the
// local port. The server bounds that only for one connection at a time.
type unreadCounter struct {
	server *server.Server
	log    *serverLog
	budget budget.Budget

	mu sync.Mutex
	// sent is how many bytes the Local account had been sent at the last count.
	sent int64
	// behind holds the clients that had unread bytes then, by their ids.
	behind map[uint64]reader
}

type reader struct {
	*budget.Unread
	// read is about how many bytes the client has read in all.
	read int64
}

// Budget returns the budget in which the local clients' unread bytes are counted.
func (b *Broker) Budget() *budget.Budget { return &b.unread.budget }

// run notices clients that catch up, and what they are sent by others than the
// service: by JetStream, or by each other.
func (u *unreadCounter) run(stop <-chan struct{}) {
	for tick := time.Tick(countInterval); ; {
		select {
		case <-tick:
			u.count(true)
		case <-stop:
			return
		}
	}
}

func (u *unreadCounter) count(timeIsUp bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	stats, err := u.server.AccountStatz(&server.AccountStatzOptions{Accounts: []string{string(Local)}})
	if err != nil || len(stats.Accounts) == 0 {
		return // the account has no connection
	}
	sent := stats.Accounts[0].Sent.Bytes
	if sent-u.sent < countEvery && (!timeIsUp || len(u.behind) == 0) {
		return
	}
	clients, err := u.server.Connz(&server.ConnzOptions{Account: string(Local), Limit: math.MaxInt32})
	if err != nil {
		return // it refuses only bad options
	}
	before := u.behind
	u.sent, u.behind = sent, make(map[uint64]reader)
	for _, c := range clients.Conns {
		// The sidecar's own connections have no port.
		if c.Port == 0 || c.Pending == 0 {
			continue
		}
		r, known := before[c.Cid]
		if id := c.Cid; !known {
			r.Unread = u.budget.NewUnread(func() { u.hangUp(id) })
		}
		read := c.OutBytes - int64(c.Pending)
		r.Set(c.Pending, read > r.read)
		u.behind[c.Cid] = reader{r.Unread, read}
		delete(before, c.Cid)
	}
	for _, r := range before {
		r.Set(0, true)
	}
}

// hangUp closes a client's socket, which it takes from the server's private
// fields. The server's own DisconnectClientByID keeps the unread bytes until a
// blocked write has timed out twice. TestTheServerFreesAClientAtOnce fails if an
// upgrade changes those fields.
func (u *unreadCounter) hangUp(id uint64) {
	client := u.server.GetClient(id)
	if client == nil {
		return
	}
	u.log.log.Warn().Stringer("client", client).Msg("closing the connection of a client that does not read, because its unread replies take room that others need")
	field := func(name string) any {
		f := reflect.ValueOf(client).Elem().FieldByName(name)
		return reflect.NewAt(f.Type(), f.Addr().UnsafePointer()).Interface()
	}
	lock := field("mu").(sync.Locker)
	lock.Lock()
	socket := *field("nc").(*net.Conn)
	lock.Unlock()
	if socket != nil {
		_ = socket.Close() // it fails only if the server has closed it
	}
}

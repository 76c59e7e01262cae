package broker

import (
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"net"
	"sync"

	"github.com/nats-io/nats-server/v2/server"
)

// authenticator puts each connection in its account. The port that it came through
// decides; nothing that a client of either port says can change the account.
type authenticator struct {
	// token is asked of local clients, and password of in-process connections.
	token    string
	password string
	// accounts is fixed before the first connection.
	accounts map[Account]*server.Account

	// Local clients wait for one of these to be closed.
	opened, closing chan struct{}
	openOnce        sync.Once

	mu sync.Mutex
	// peers holds the connections of the peer port, by the server's client id.
	peers map[uint64]*peerIdentity
}

type peerIdentity struct {
	// runtime is the name in the verified certificate.
	runtime string
	// connectionName is what the client first called itself, once it is admitted.
	connectionName string
	admitted       bool
}

func newAuthenticator(token string) *authenticator {
	return &authenticator{
		token:    token,
		password: rand.Text(),
		accounts: make(map[Account]*server.Account),
		opened:   make(chan struct{}),
		closing:  make(chan struct{}),
		peers:    make(map[uint64]*peerIdentity),
	}
}

func (a *authenticator) findAccounts(s *server.Server) error {
	for _, name := range []Account{Core, Local, Peer} {
		account, err := s.LookupAccount(string(name))
		if err != nil {
			return fmt.Errorf("find account %s: %w", name, err)
		}
		a.accounts[name] = account
	}
	return nil
}

// Check implements [server.Authentication].
func (a *authenticator) Check(c server.ClientAuthentication) bool {
	opts := c.GetOpts()
	var user *server.User
	if _, overTCP := c.RemoteAddress().(*net.TCPAddr); overTCP {
		user = a.localUser(opts)
	} else if runtime, ok := a.admitPeer(c.GetID(), opts.Name); ok {
		user = &server.User{Username: runtime, Account: a.accounts[Peer], Permissions: peerPermissions(runtime)}
	} else {
		user = a.ownUser(opts)
	}
	if user == nil {
		return false
	}
	c.RegisterUser(user)
	return true
}

// localUser holds a client back until the service answers. Let in earlier, it
// would be told that there are no responders.
func (a *authenticator) localUser(opts *server.ClientOpts) *server.User {
	if a.token != "" && !sameSecret(opts.Token, a.token) {
		return nil
	}
	select {
	case <-a.opened:
		return &server.User{Account: a.accounts[Local], Permissions: localPermissions()}
	case <-a.closing:
		return nil
	}
}

func (a *authenticator) ownUser(opts *server.ClientOpts) *server.User {
	account, ok := a.accounts[Account(opts.Username)]
	if !ok || !sameSecret(opts.Password, a.password) {
		return nil
	}
	return &server.User{Account: account}
}

func sameSecret(given, want string) bool {
	return subtle.ConstantTimeCompare([]byte(given), []byte(want)) == 1
}

func (a *authenticator) openLocal() { a.openOnce.Do(func() { close(a.opened) }) }

// turnAway refuses the local clients that still wait.
func (a *authenticator) turnAway() { close(a.closing) }

// expectPeer says that the server's client id is a connection from runtime.
func (a *authenticator) expectPeer(id uint64, runtime string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.peers[id] = &peerIdentity{runtime: runtime}
}

func (a *authenticator) admitPeer(id uint64, connectionName string) (runtime string, ok bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	peer, ok := a.peers[id]
	if !ok {
		return "", false
	}
	if !peer.admitted {
		peer.connectionName, peer.admitted = connectionName, true
	}
	return peer.runtime, true
}

// dropPeer undoes expectPeer, and returns what was learned meanwhile.
func (a *authenticator) dropPeer(id uint64) peerIdentity {
	a.mu.Lock()
	defer a.mu.Unlock()
	peer := a.peers[id]
	delete(a.peers, id)
	return *peer
}

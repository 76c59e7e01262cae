package link

import (
	"cmp"
	"crypto/ecdh"
	"errors"
	"time"

	"github.com/meshd/meshd/proto"
)

var (
	errUnanswered  = errors.New("the registration was not answered in time")
	errOurselves   = errors.New("the address is our own")
	errOtherMember = errors.New("another member answers at the address")
	errSuperseded  = errors.New("the other side registered again")
)

// registration is one of ours that waits for its reply. In a restricted mesh it may also be the
// peer's, which we have accepted, and which waits for a first frame to show that it is no replay.
type registration struct {
	request  requestID
	deadline time.Time
	// sent and exchange are set in ours, and keys in the peer's.
	sent     message
	exchange *ecdh.PrivateKey
	keys     *keys
}

func (c *carrier) accepts() bool { return c.kind == proto.LinkAccepted || c.kind == proto.LinkHub }

func (c *carrier) statement(request requestID, greeting proto.Greeting) *statement {
	greeting.Runtime, greeting.Key = c.m.cfg.Name, c.m.cfg.Signer.Key()
	return &statement{
		Mesh: c.m.mesh, Request: request, Process: c.m.process, Greeting: greeting,
		MinVersion: proto.MinLinkVersion, MaxVersion: proto.LinkVersion,
		Discovered: c.kind == proto.LinkDiscovered, TellsSizes: true, KnowsGroups: true,
	}
}

// greet returns our registration or accepting reply, and in a restricted mesh our half of the exchange.
func (c *carrier) greet(p *peer, kind messageKind, request requestID, to *proto.Key) (m message, exchange *ecdh.PrivateKey) {
	s := c.statement(request, c.m.cfg.Handler.Greeting())
	if c.kind == proto.LinkHub {
		s.Received = p.sizes.received
	}
	if s.Greeting.Access != nil {
		exchange = newExchange()
		s.Exchange, s.For = exchange.PublicKey().Bytes(), to
	}
	return s.sign(kind, c.m.cfg.Signer), exchange
}

// refuse rejects p's last statement with a signed reply, which leaves our marks out.
func (c *carrier) refuse(p *peer, refused *proto.Error) {
	s := c.statement(p.said.Request, proto.Greeting{})
	if s.Refusal = refusalOf(refused); c.m.cfg.Doorkeeper != nil {
		s.Greeting.Access = c.m.cfg.Doorkeeper.Explain(&p.said.Greeting)
	}
	if s.Greeting.Access != nil {
		s.For = &p.said.Greeting.Key
	}
	c.putStatement(p, s.sign(kindReply, c.m.cfg.Signer))
}

// register asks p for a link.
func (c *carrier) register(p *peer, deadline time.Time) {
	p.pending = &registration{request: newRequestID(), deadline: deadline}
	p.pending.sent, p.pending.exchange = c.greet(p, kindRegister, p.pending.request, nil)
	c.putStatement(p, p.pending.sent)
}

// answer accepts or rejects a registration. One that is not signed by the
// runtime that it names is not answered at all.
func (c *carrier) answer(p *peer, m message) {
	theirs, ok := readStatement(m, c.m.cfg.Signer)
	if !ok || p.origin.runtime != "" && p.origin.runtime != theirs.Greeting.Runtime {
		return
	}
	c.end(p, errSuperseded)
	p.said = theirs
	refused := c.judge(theirs)
	if refused == nil {
		refused = c.accept(p, m)
	}
	if refused != nil {
		if c.refuse(p, refused); theirs.Process != c.m.process {
			c.fail(p, refused)
		}
	}
}

func (c *carrier) accept(p *peer, m message) *proto.Error {
	reply, exchange := c.greet(p, kindReply, p.said.Request, &p.said.Greeting.Key)
	k, refused := keysFor(p.said, exchange, m, reply, false)
	if refused != nil {
		return refused
	}
	// The reply is queued first, so that no frame overtakes it.
	if c.putStatement(p, reply); k == nil {
		c.open(p, nil)
	} else {
		p.pending = &registration{request: p.said.Request, deadline: time.Now().Add(c.m.timing.Gate), keys: k}
	}
	return nil
}

// keysFor returns the keys of a link, which has none if neither end is in a restricted mesh.
func keysFor(theirs *statement, exchange *ecdh.PrivateKey, registration, reply message, registered bool) (*keys, *proto.Error) {
	if exchange == nil && theirs.Greeting.Access == nil {
		return nil, nil
	}
	if exchange != nil && theirs.Greeting.Access != nil {
		if k := agree(exchange, theirs.Exchange, registration, reply, registered); k != nil {
			return k, nil
		}
	}
	return nil, errUnkeyed
}

// conclude ends the registration that is pending, if m is the reply to it.
func (c *carrier) conclude(p *peer, m message) {
	theirs, ok := readStatement(m, c.m.cfg.Signer)
	switch {
	case !ok || theirs.Request != p.pending.request:
		return
	case theirs.Greeting.Access != nil && (theirs.For == nil || *theirs.For != c.m.cfg.Signer.Key()):
		return
	case p.pending.keys != nil && (theirs.Refusal == nil || theirs.Greeting.Key != p.said.Greeting.Key):
		return // We have accepted its registration, so it can only still refuse us.
	}
	p.said = theirs
	switch {
	case time.Now().After(p.pending.deadline):
		c.end(p, errUnanswered)
	case theirs.Process == c.m.process:
		c.end(p, errOurselves)
	case c.wanted != "" && c.wanted != theirs.Greeting.Runtime:
		c.end(p, errOtherMember)
	case theirs.Refusal != nil:
		refused := theirs.Refusal.asError(theirs.Greeting.Runtime)
		if keeper := c.m.cfg.Doorkeeper; keeper != nil && theirs.Mesh == c.m.mesh {
			keeper.TurnedAway(&theirs.Greeting, refused)
		}
		c.end(p, refused)
	default:
		c.takeAcceptance(p, m)
	}
}

func (c *carrier) takeAcceptance(p *peer, reply message) {
	k, unkeyed := keysFor(p.said, p.pending.exchange, p.pending.sent, reply, true)
	refused := cmp.Or(c.judge(p.said), unkeyed)
	switch {
	case refused == nil:
		if k != nil {
			// An empty frame shows the other side that we have the keys.
			c.out.putControlParcel(parcel{to: p.origin, message: message{kind: kindFrame, ids: []requestID{p.said.Request}}, keys: []*keys{k}})
		}
		c.open(p, k)
		return
	case p.said.Greeting.Access != nil:
		c.refuse(p, refused)
	default:
		// The other side takes the link for ready, so tell it why not.
		c.out.putControl(p.origin, goodbye(p.said.Request, refused))
	}
	c.end(p, refused)
}

// judge returns why the author of s may not link, or nil.
func (c *carrier) judge(s *statement) *proto.Error {
	cfg, name := &c.m.cfg, s.Greeting.Runtime
	switch {
	case c.paused:
		return errPaused
	case s.Mesh != c.m.mesh:
		return proto.Errorf(proto.MeshMismatch, "%s is of mesh %s and %s of mesh %s; join with an invite from a member",
			name, s.Mesh, cfg.Name, c.m.mesh)
	case s.MinVersion > proto.LinkVersion || s.MaxVersion < proto.MinLinkVersion:
		return proto.Errorf(proto.ProtocolMismatch, "%s speaks link versions %d to %d and %s speaks %d to %d; upgrade the older meshd",
			name, s.MinVersion, s.MaxVersion, cfg.Name, proto.MinLinkVersion, proto.LinkVersion)
	case name == cfg.Name && s.Greeting.Key == cfg.Signer.Key():
		return proto.Errorf(proto.IdentityConflict,
			"two processes run as %s with one key, so a data directory was copied; run `meshd repair --new-identity` on the copy", name)
	case name == cfg.Name:
		return proto.Errorf(proto.NameTaken, "two runtimes are named %s; start the newer with another --name and a new data directory", name)
	}
	if cfg.Doorkeeper != nil {
		if refused := cfg.Doorkeeper.Knock(&s.Greeting, c.kind); refused != nil {
			return refused
		}
	}
	return cfg.Handler.Admit(&s.Greeting)
}

// open makes the link that p's last statement asked for or accepted.
func (c *carrier) open(p *peer, k *keys) {
	if c.ctx.Err() != nil {
		return
	}
	for _, other := range c.peers {
		if other.link != nil && other.link.runtime == p.said.Greeting.Runtime {
			c.retire(other, p.said)
		}
	}
	p.pending, p.quiet, p.age, p.backoff, p.notBefore = nil, 0, 0, backoff{}, time.Time{}
	p.link = &link{
		request: p.said.Request, carrier: c, to: p.origin,
		runtime: p.said.Greeting.Runtime, discovered: p.said.Discovered, keys: k,
		// A link with keys needs a box of its own in each frame, and so its own id.
		knowsGroups: p.said.KnowsGroups && k == nil,
	}
	c.medium.linked(p)
	c.m.up(p.link, &p.said.Greeting)
}

// retire ends an older link to a runtime that has linked again, at once or soon.
func (c *carrier) retire(older *peer, newer *statement) {
	switch {
	case older.said.Process != newer.Process:
		// It has restarted, or a copy of it runs. Only in the second case will the
		// older link be heard again, so it is given half the usual time.
		older.idle = max(older.idle, silentTicks*c.m.silences()/2)
	case c.kind == proto.LinkHub:
		// A process has one session on the hub at a time.
		c.sayGoodbye(older, errSuperseded)
		c.end(older, errSuperseded)
	}
}

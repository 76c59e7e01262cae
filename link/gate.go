package link

import (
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

// registration is one of ours that waits for its reply.
type registration struct {
	request  requestID
	deadline time.Time
}

func (c *carrier) accepts() bool { return c.kind == proto.LinkAccepted || c.kind == proto.LinkHub }

// statement returns our registration or reply. One that refuses leaves our marks out.
func (c *carrier) statement(request requestID, refused *proto.Error) *statement {
	s := &statement{
		Mesh: c.m.mesh, Request: request, Process: c.m.process,
		MinVersion: proto.MinLinkVersion, MaxVersion: proto.LinkVersion,
		Discovered: c.kind == proto.LinkDiscovered, TellsSizes: true, KnowsGroups: true,
	}
	if refused != nil {
		s.Refusal = refusalOf(refused)
	} else {
		s.Greeting = c.m.cfg.Handler.Greeting()
	}
	s.Greeting.Runtime, s.Greeting.Key = c.m.cfg.Name, c.m.cfg.Signer.Key()
	return s
}

// register asks p for a link.
func (c *carrier) register(p *peer, deadline time.Time) {
	p.pending = &registration{request: newRequestID(), deadline: deadline}
	c.putStatement(p, c.statement(p.pending.request, nil).sign(kindRegister, c.m.cfg.Signer))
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
	// The reply is queued first, so that no frame overtakes it.
	c.putStatement(p, c.statement(theirs.Request, refused).sign(kindReply, c.m.cfg.Signer))
	switch {
	case refused == nil:
		c.open(p)
	case theirs.Process != c.m.process:
		c.fail(p, refused)
	}
}

// conclude ends our registration, if m is the reply to it.
func (c *carrier) conclude(p *peer, m message) {
	theirs, ok := readStatement(m, c.m.cfg.Signer)
	if !ok || theirs.Request != p.pending.request {
		return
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
		c.end(p, theirs.Refusal.asError(theirs.Greeting.Runtime))
	default:
		if refused := c.judge(theirs); refused != nil {
			// The other side has accepted and takes the link for ready, so tell it why not.
			c.out.putControl(p.origin, goodbye(theirs.Request, refused))
			c.end(p, refused)
			return
		}
		c.open(p)
	}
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
	return cfg.Handler.Admit(&s.Greeting)
}

// open makes the link that p's last statement asked for or accepted.
func (c *carrier) open(p *peer) {
	if c.ctx.Err() != nil {
		return
	}
	for _, other := range c.peers {
		if other.link != nil && other.link.runtime == p.said.Greeting.Runtime {
			c.retire(other, p.said)
		}
	}
	p.pending, p.quiet, p.backoff, p.notBefore = nil, 0, backoff{}, time.Time{}
	p.link = &link{
		request: p.said.Request, carrier: c, to: p.origin,
		runtime: p.said.Greeting.Runtime, discovered: p.said.Discovered, knowsGroups: p.said.KnowsGroups,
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
		older.idle = max(older.idle, silentTicks/2)
	case c.kind == proto.LinkHub:
		// A process has one session on the hub at a time.
		c.sayGoodbye(older, errSuperseded)
		c.end(older, errSuperseded)
	}
}

package sidecar

import (
	"context"
	"slices"

	"github.com/meshd/meshd/internal/broker"
	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/link"
	"github.com/meshd/meshd/proto"
)

func (s *Sidecar) startLinks(context.Context) (err error) {
	gate, stored := &gate{Sidecar: s, open: make(chan struct{})}, s.settings.links
	cfg := link.Config{
		Secret: s.identity.Secret, Name: s.Name(), Signer: proto.NewSigner(s.identity.Seed), Handler: gate, Doorkeeper: gate, Log: s.log,
		Peers: slices.Clone(stored.Peers), Invite: stored.Invite, Paused: stored.Paused, Discover: !s.cfg.NoDiscover,
		Hubs: stored.Hubs, HubCreds: stored.HubCreds, HubCA: stored.HubCA, HubCert: stored.HubCert, HubKey: stored.HubKey,
	}
	for _, address := range s.cfg.Peers {
		if address, err = cleanAddress("--peer", address); err != nil {
			return err
		}
		cfg.Peers = append(cfg.Peers, address)
	}
	if s.cfg.PeerListen != "" {
		if cfg.Accept, err = s.broker.Connect(broker.Peer); err != nil {
			return err
		}
	}
	links, err := link.Start(cfg)
	if err != nil {
		return err
	}
	s.onStop(links.Close)
	s.links.Store(links)
	// This comes before any link is up, or it could overwrite a newer list of members.
	if members := s.members.Load(); members != nil {
		links.Known(*members)
	}
	close(gate.open)
	return nil
}

// gate passes package link's calls on to the core.
type gate struct {
	*Sidecar
	// open is closed once there is a manager to send through.
	open chan struct{}
}

func (g *gate) Greeting() (greeting proto.Greeting) {
	g.loop.inspect(func() { greeting = g.loop.core.Greeting() })
	greeting.Clock = g.clock.now().Wall
	return greeting
}

func (g *gate) Admit(peer *proto.Greeting) (err *proto.Error) {
	g.loop.inspect(func() { err = g.loop.core.Admit(peer) })
	return err
}

func (g *gate) Up(id proto.LinkID, kind proto.LinkKind, peer *proto.Greeting) {
	<-g.open
	g.recordLinked()
	g.loop.tell(node.LinkUp{Link: id, Kind: kind, Peer: peer})
}

func (g *gate) Frame(id proto.LinkID, f *proto.Frame) {
	if f.Run != nil {
		// Decoding here lets the loop fold the previous run at the same time.
		f.Run.OpenAhead()
	}
	g.loop.tell(node.Received{Link: id, Frame: f})
}

func (g *gate) Down(id proto.LinkID, reconfigured bool) {
	g.loop.tell(node.LinkDown{Link: id, Reconfigured: reconfigured})
}

func (s *Sidecar) hasLinked() bool {
	s.identityMu.Lock()
	defer s.identityMu.Unlock()
	return s.identity.Linked
}

// recordLinked ties the directory to its mesh before any entry can cross.
func (s *Sidecar) recordLinked() {
	s.identityMu.Lock()
	defer s.identityMu.Unlock()
	if s.identity.Linked {
		return
	}
	linked := s.identity
	linked.Linked = true
	if err := s.dir.SaveIdentity(linked); err != nil {
		s.failures.Error().Err(err).Msg("the first link was not recorded")
		return
	}
	s.identity.Linked = true
}

// changeLinks stores a change to the links and makes it. If it closes links, the
// answer waits until the core knows that.
func (s *Sidecar) changeLinks(request proto.Request) (proto.Reply, error) {
	s.settings.Lock()
	defer s.settings.Unlock()
	links := s.links.Load()
	var err error
	switch req := request.(type) {
	case *proto.LinkPauseRequest:
		err = s.setPaused(links, true)
	case *proto.LinkResumeRequest:
		err = s.setPaused(links, false)
	case *proto.LinkAddRequest:
		if err = s.settings.addPeer(req.Address); err == nil {
			err = links.Add(req.Address)
		}
	case *proto.LinkRemoveRequest:
		err = s.removePeer(links, req.Address)
	}
	if err != nil {
		return nil, err
	}
	return &proto.LinksReply{Paused: s.settings.links.Paused, Links: links.Links()}, nil
}

func (s *Sidecar) setPaused(links *link.Manager, paused bool) error {
	changed := s.settings.links.Paused != paused
	if err := s.settings.setPaused(paused); err != nil {
		return err
	}
	s.loop.tell(node.Paused(paused))
	if paused {
		links.Pause()
	} else {
		links.Resume()
	}
	s.loop.await(settleTimeout, func() bool { return !paused || s.loop.links == 0 })
	if changed {
		s.record(&proto.Event{Kind: map[bool]proto.Kind{true: proto.LinksPaused, false: proto.LinksResumed}[paused]})
	}
	return nil
}

func (s *Sidecar) removePeer(links *link.Manager, address string) error {
	if err := s.settings.removePeer(address); err != nil {
		return err
	}
	wasReady := slices.ContainsFunc(links.Links(), func(l proto.Link) bool { return l.Address == address && l.State == proto.LinkReady })
	var downs int
	s.loop.inspect(func() { downs = s.loop.downs })
	if err := links.Remove(address); err != nil {
		return err
	}
	s.loop.await(settleTimeout, func() bool { return !wasReady || s.loop.downs > downs })
	return nil
}

// rosterChanged tells the links where members can be dialled.
func (s *Sidecar) rosterChanged(roster *proto.Roster) {
	members := map[string][]string{}
	for _, entry := range roster.Runtimes {
		if entry.Departure == nil {
			members[entry.Runtime] = entry.Addresses
		}
	}
	s.members.Store(&members)
	if links := s.links.Load(); links != nil {
		links.Known(members)
	}
}

package sidecar

import (
	"context"
	"slices"

	"github.com/meshd/meshd/internal/broker"
	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/link"
	"github.com/meshd/meshd/proto"
)

// maxPeers bounds the addresses that `link add` may store.
const maxPeers = 256

func (s *Sidecar) startLinks(context.Context) (err error) {
	gate := &gate{Sidecar: s, open: make(chan struct{})}
	cfg := link.Config{
		Secret: s.identity.Secret, Name: s.Name(), Signer: proto.NewSigner(s.identity.Seed), Handler: gate, Log: s.log,
		Peers: slices.Clone(s.stored.Peers), Invite: s.stored.Invite, Paused: s.stored.Paused, Discover: !s.cfg.NoDiscover,
		Hubs: s.stored.Hubs, HubCreds: s.stored.HubCreds, HubCA: s.stored.HubCA, HubCert: s.stored.HubCert, HubKey: s.stored.HubKey,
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
	// Before any link is up, so that this cannot undo what one has just taught.
	if members := s.chores.members.Load(); members != nil {
		links.Known(*members)
	}
	close(gate.open)
	return s.dir.SaveLinks(s.stored)
}

// gate is the core as package link sees it.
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
		// The loop can meanwhile fold the run before.
		f.Run.OpenAhead()
	}
	g.loop.tell(node.Received{Link: id, Frame: f})
}

func (g *gate) Down(id proto.LinkID, reconfigured bool) {
	g.loop.tell(node.LinkDown{Link: id, Reconfigured: reconfigured})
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
		s.chores.failures.Error().Err(err).Msg("the first link was not recorded")
		return
	}
	s.identity.Linked = true
}

// changeLinks stores a change to the links, makes it, and answers once the core
// has seen the links close that it closed.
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
		err = s.addPeer(links, req.Address)
	case *proto.LinkRemoveRequest:
		err = s.removePeer(links, req.Address)
	}
	if err != nil {
		return nil, err
	}
	return &proto.LinksReply{Paused: s.stored.Paused, Links: links.Links()}, nil
}

func (s *Sidecar) setPaused(links *link.Manager, paused bool) error {
	changed := s.stored
	changed.Paused = paused
	if err := s.saveSettings(changed); err != nil {
		return err
	}
	s.loop.tell(node.Paused(paused))
	if paused {
		links.Pause()
	} else {
		links.Resume()
	}
	s.loop.await(settleTimeout, func() bool { return !paused || s.loop.links == 0 })
	return nil
}

func (s *Sidecar) addPeer(links *link.Manager, address string) error {
	changed := s.stored
	if !slices.Contains(changed.Peers, address) {
		if len(changed.Peers) >= maxPeers {
			return proto.FieldErrorf(proto.TooLarge, "address", "%d addresses are dialled already; remove some, or use a hub", maxPeers)
		}
		changed.Peers = append(slices.Clone(changed.Peers), address)
	}
	if err := s.saveSettings(changed); err != nil {
		return err
	}
	return links.Add(address)
}

func (s *Sidecar) removePeer(links *link.Manager, address string) error {
	changed := s.stored
	changed.Peers = slices.DeleteFunc(slices.Clone(changed.Peers), func(peer string) bool { return peer == address })
	if slices.Contains(changed.Invite, address) {
		changed.Invite = nil
	}
	if err := s.forgetPeerFlag(address); err != nil {
		return err
	}
	if err := s.saveSettings(changed); err != nil {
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

// forgetPeerFlag keeps the next start from dialling an address that --peer gave.
func (s *Sidecar) forgetPeerFlag(address string) error {
	changed := s.flags.WithoutPeer(address)
	if err := s.dir.SaveFlags(changed); err != nil {
		return errNotChanged(err)
	}
	s.flags = changed
	return nil
}

func (s *Sidecar) saveSettings(changed datadir.Links) error {
	if err := s.dir.SaveLinks(changed); err != nil {
		return errNotChanged(err)
	}
	s.stored = changed
	return nil
}

func errNotChanged(cause error) error {
	return proto.Errorf(proto.StorageFailed, "the change could not be stored, and was not made: %v; check the disk, then ask again", cause)
}

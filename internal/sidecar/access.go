package sidecar

import (
	"crypto/rand"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/meshd/meshd/internal/access"
	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/proto"
)

// loadAccess gives the core the stored certificates and those of the invite. The invite's key
// signs our pass here, and is not kept.
func (s *Sidecar) loadAccess(cfg *node.Config) error {
	start := access.Start{Mesh: cfg.Mesh, Name: cfg.Name, Signer: cfg.Signer, Now: s.clock.now().Wall}
	if invite := s.cfg.Join; invite != nil && len(invite.Certificates) > 0 {
		start.Invite, start.InviteKey = invite.Certificates, proto.NewSigner([32]byte(invite.Seed))
	}
	saved, err := datadir.ReadAccess(s.dir.Path())
	if err != nil && (start.Invite == nil || !errors.Is(err, datadir.ErrAccessLost)) {
		return err
	}
	prepared, err := access.Prepare(saved, start)
	switch {
	case err != nil:
		return err
	case prepared.CI && !s.cfg.Ephemeral:
		return proto.Errorf(proto.NotPermitted, "the invite is for CI, and admits only ephemeral runtimes; start with `meshd serve --ephemeral`, or get an invite without --ci")
	case prepared.Ignored:
		s.log.Warn().Msg("the invite is ignored, since it is from before this runtime took the charter that it follows now")
	}
	// Whoever may yet be turned away grants nothing before a member has let it in.
	cfg.Access, cfg.Unjoined = prepared.Access, cfg.Unjoined || len(prepared.Certificates) > 0 && !prepared.Member && !s.identity.Linked
	if reflect.DeepEqual(saved, prepared.Access) {
		return nil
	}
	return s.dir.SaveAccess(prepared.Access)
}

// issue adds to a request for an invite what the core does not have.
func (s *Sidecar) issue(req *proto.InviteRequest) *access.Issue {
	var seed [32]byte
	_, _ = rand.Read(seed[:]) // It never fails.
	token := proto.Invite{Secret: s.identity.Secret, Inviter: s.Name(), Addresses: s.endpoint.Advertise, Hubs: s.endpoint.Hubs, Seed: seed[:]}
	if len(token.Addresses)+len(token.Hubs) == 0 {
		token.Addresses = MembersAddresses(s.links.Load().Links())
	}
	return &access.Issue{InviteRequest: *req, Token: token, Key: proto.NewSigner(seed).Key()}
}

// MembersAddresses returns where a runtime dials members, those that answer first. A newcomer
// can join at any of them.
func MembersAddresses(links []proto.Link) []string {
	var ready, others []string
	for _, link := range links {
		switch {
		case link.Kind != proto.LinkDialled && link.Kind != proto.LinkDiscovered:
		case link.State == proto.LinkReady:
			ready = append(ready, link.Address)
		default:
			others = append(others, link.Address)
		}
	}
	addresses := slices.Concat(ready, others)
	return addresses[:min(len(addresses), maxAdvertised)]
}

// saveAccess stores the latest certificates, if any are new. No entry is written before that,
// so no crash leaves a runtime with entries from after an expulsion that it has forgotten.
func (s *stores) saveAccess() error {
	if s.access.Load() == nil {
		return nil
	}
	s.saving.Lock()
	defer s.saving.Unlock()
	saved := s.access.Load()
	if saved == nil {
		return nil
	}
	if err := s.dir.SaveAccess(*saved); err != nil {
		return fmt.Errorf("saving the certificates: %w", err)
	}
	s.access.CompareAndSwap(saved, nil)
	return nil
}

func (g *gate) Knock(peer *proto.Greeting, kind proto.LinkKind) (err *proto.Error) {
	g.withKeeper(peer, func(k *access.Keeper) { err = k.Knock(peer, kind) })
	return err
}

func (g *gate) TurnedAway(peer *proto.Greeting, refusal *proto.Error) {
	g.withKeeper(peer, func(k *access.Keeper) { k.TurnedAway(peer, refusal) })
}

func (g *gate) Explain(peer *proto.Greeting) (shown *proto.Credentials) {
	g.loop.inspect(func() { shown = g.loop.core.Access().Credentials(peer) })
	return shown
}

// withKeeper calls on the keeper, and has the loop step if the peer may have brought news.
func (g *gate) withKeeper(peer *proto.Greeting, call func(*access.Keeper)) {
	g.loop.inspect(func() { call(g.loop.core.Access()) })
	if peer.Access != nil {
		g.loop.tell(nil)
	}
}

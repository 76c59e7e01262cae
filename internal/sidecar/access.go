package sidecar

import (
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/meshd/meshd/internal/access"
	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/proto"
)

// prepareAccess returns the stored certificates with those of the invite, if there is one. The
// invite's key signs our pass here, and is not kept.
func prepareAccess(cfg *Config, id datadir.Identity, saved proto.Access, now proto.Micros) (access.Prepared, error) {
	start := access.Start{Mesh: id.Secret.Mesh(), Name: id.Name, Signer: proto.NewSigner(id.Seed), Now: now}
	if cfg.joinsRestricted() {
		start.Invite, start.InviteKey = cfg.Join.Certificates, proto.NewSigner([32]byte(cfg.Join.Seed))
	}
	prepared, err := access.Prepare(saved, start)
	if err == nil && prepared.CI && !cfg.Ephemeral {
		err = proto.Errorf(proto.NotPermitted, "the invite is for CI, and admits only ephemeral runtimes; start with `meshd serve --ephemeral`, or get an invite without --ci")
	}
	return prepared, err
}

func (c *Config) joinsRestricted() bool { return c.Join != nil && len(c.Join.Certificates) > 0 }

// checkInvite refuses an invite that is of no use, before the directory is moved into its mesh.
func checkInvite(cfg *Config, id datadir.Identity) error {
	id.Secret = cfg.Join.Secret
	_, err := prepareAccess(cfg, id, proto.Access{}, 0)
	return err
}

// loadAccess gives the core its certificates, and stores those that are new.
func (s *Sidecar) loadAccess(cfg *node.Config) error {
	saved, err := datadir.ReadAccess(s.dir.Path())
	if err != nil && (!s.cfg.joinsRestricted() || !errors.Is(err, datadir.ErrAccessLost)) {
		return err
	}
	prepared, err := prepareAccess(&s.cfg, s.identity, saved, s.clock.now().Wall)
	if err != nil {
		return err
	}
	if prepared.Ignored {
		s.log.Warn().Msg("the invite is ignored, since it is from before this runtime took the charter that it follows now")
	}
	// Whoever may yet be turned away grants nothing before a member has let it in. A job waits for that anyway.
	cfg.Access, cfg.Unjoined = prepared.Access, cfg.Unjoined || len(prepared.Certificates) > 0 && !prepared.Member && !prepared.CI
	if reflect.DeepEqual(saved, prepared.Access) {
		return nil
	}
	return s.dir.SaveAccess(prepared.Access)
}

// keepAdmin gives a new key the restricted mesh that its runtime began, if nobody else has joined that.
func keepAdmin(dir *datadir.Dir, id datadir.Identity, now proto.Micros) error {
	saved, err := datadir.ReadAccess(dir.Path())
	if id.Linked || id.Inviter != "" || err == nil && len(saved.Certificates) == 0 {
		return nil
	}
	return dir.SaveAccess(access.Alone(access.Start{Mesh: id.Secret.Mesh(), Name: id.Name, Signer: proto.NewSigner(id.Seed), Now: now}))
}

// leftShutOut ends the leaving of a runtime that is shut out, since no member waits for it or would listen.
func (s *Sidecar) leftShutOut() bool {
	var why *proto.Error
	if s.loop.inspect(func() { why = s.loop.core.Access().ShutOut() }); why != nil {
		s.log.Warn().Err(errors.Join(why, s.dir.RecordLeft())).Msg("no member is told that this runtime leaves, and its claims lapse with their leases")
	}
	return why != nil
}

// issue adds to a request for an invite what the core does not have.
func (s *Sidecar) issue(req *proto.InviteRequest) *access.Issue {
	var seed [32]byte
	_, _ = rand.Read(seed[:]) // It never fails.
	token := proto.Invite{Secret: s.identity.Secret, Inviter: s.Name(), Addresses: s.endpoint.Advertise, Hubs: s.endpoint.Hubs, Seed: seed[:]}
	if len(token.Addresses)+len(token.Hubs) == 0 {
		token.Addresses = MembersAddresses(s.links.Load().Links())
	}
	if members := s.members.Load(); members != nil && req.CI && len(token.Hubs) == 0 {
		token.Addresses = withMembers(token.Addresses, *members)
	}
	return &access.Issue{InviteRequest: *req, Token: token, Key: proto.NewSigner(seed).Key()}
}

// withMembers adds the addresses that members advertise, so that a job finds one while the inviter is
// stopped. If there are too many, each member's first comes before any member's second.
func withMembers(addresses []string, members map[string][]string) []string {
	const longest = 100 // A member's word must not make the invite too long to read.
	addresses, names := slices.Clone(addresses), slices.Sorted(maps.Keys(members))
	for i := range maxAdvertised {
		for _, name := range names {
			if theirs := members[name]; i < len(theirs) && len(theirs[i]) <= longest && len(addresses) < 3*maxAdvertised && !slices.Contains(addresses, theirs[i]) {
				addresses = append(addresses, theirs[i])
			}
		}
	}
	return addresses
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

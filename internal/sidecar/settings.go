package sidecar

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/proto"
)

// settings owns what the data directory keeps for the next start: links and flags.
type settings struct {
	// The lock is held from storing a change until it has taken effect.
	sync.Mutex
	dir   *datadir.Dir
	links datadir.Links
	flags datadir.Flags
}

// loadSettings returns the stored settings, changed as cfg says. It stores nothing.
func loadSettings(dir *datadir.Dir, cfg *Config, id datadir.Identity) (*settings, error) {
	links, err := dir.LoadLinks()
	if err != nil {
		return nil, err
	}
	if invite := cfg.Join; invite != nil && invite.Inviter != id.Name {
		links.Invite = invite.Addresses
		if len(invite.Hubs) > 0 {
			links.Hubs = invite.Hubs
		}
	}
	switch {
	case slices.Equal(cfg.Hubs, []string{None}):
		links = datadir.Links{Paused: links.Paused, Peers: links.Peers, Invite: links.Invite}
	case len(cfg.Hubs) > 0:
		links.Hubs = cfg.Hubs
	}
	files := map[*string]string{&links.HubCreds: cfg.HubCreds, &links.HubCA: cfg.HubCA, &links.HubCert: cfg.HubCert, &links.HubKey: cfg.HubKey}
	for stored, given := range files {
		if *stored = cmp.Or(given, *stored); given == None {
			*stored = ""
		}
	}
	s := &settings{dir: dir, links: links, flags: datadir.Flags{}}
	maps.Copy(s.flags, cfg.Flags)
	return s, nil
}

func (s *settings) setPaused(paused bool) error {
	changed := s.links
	changed.Paused = paused
	return s.save(changed, s.flags)
}

func (s *settings) addPeer(address string) error {
	const maxPeers = 256
	changed := s.links
	if !slices.Contains(changed.Peers, address) {
		if len(changed.Peers) >= maxPeers {
			return proto.FieldErrorf(proto.TooLarge, "address", "%d addresses are dialled already; remove some, or use a hub", maxPeers)
		}
		changed.Peers = append(slices.Clone(changed.Peers), address)
	}
	return s.save(changed, s.flags)
}

// removePeer forgets an address, whether `link add`, --peer or an invite gave it.
func (s *settings) removePeer(address string) error {
	changed := s.links
	changed.Peers = slices.DeleteFunc(slices.Clone(changed.Peers), func(peer string) bool { return peer == address })
	if slices.Contains(changed.Invite, address) {
		changed.Invite = nil
	}
	return s.save(changed, s.flags.WithoutPeer(address))
}

func (s *settings) save(links datadir.Links, flags datadir.Flags) error {
	err := s.dir.SaveFlags(flags)
	if err == nil {
		s.flags, err = flags, s.dir.SaveLinks(links)
	}
	if err != nil {
		return proto.Errorf(proto.StorageFailed, "the change could not be stored, and was not made: %v; check the disk, then ask again", err)
	}
	s.links = links
	return nil
}

// announce writes the endpoint after the settings, so whoever finds it can rely on them.
func (s *settings) announce(endpoint datadir.Endpoint) error {
	s.Lock()
	defer s.Unlock()
	if err := errors.Join(s.dir.SaveFlags(s.flags), s.dir.SaveLinks(s.links)); err != nil {
		return err
	}
	return s.dir.SaveEndpoint(endpoint)
}

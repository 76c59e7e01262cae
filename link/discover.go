package link

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/meshd/meshd/proto"
)

// Discovery sees the members on a ring, by the hash of their names. Each
// runtime links with the next one that answers, which keeps the mesh connected
// whoever dies, and with some further round, which keeps paths short.
//
// shortcuts says where those links aim, as a distance round the ring.
var shortcuts = [...]uint64{0, 1 << 61, 3 << 61}

const discoveredLinks = len(shortcuts)

var (
	errUnneeded = errors.New("the link is no longer needed")
	// Not a rejection, because an address that is out of date needs no remedy.
	errStranger = errors.New("another mesh answers at the address")
)

// candidate is a member that advertises addresses.
type candidate struct {
	name string
	// distance is how far round the ring it is from us.
	distance   uint64
	advertised []string
	// addresses are those of them that have not led to somebody else.
	addresses []string
	route     *route
	backoff   backoff
	notBefore time.Time
}

func (c *candidate) failing() bool { return c.backoff.failures > 0 }

// discovery is used only while Manager.mu is held.
type discovery struct{ candidates map[string]*candidate }

func (d *discovery) reached(name string) {
	if c := d.candidates[name]; c != nil {
		c.backoff, c.notBefore = backoff{}, time.Time{}
	}
}

func (d *discovery) misleads(name, address string) {
	if c := d.candidates[name]; c != nil {
		c.addresses = slices.DeleteFunc(c.addresses, func(a string) bool { return a == address })
	}
}

func ringPosition(name string) uint64 {
	sum := sha256.Sum256([]byte(name))
	return binary.BigEndian.Uint64(sum[:])
}

// Known gives discovery the current members and the addresses that they advertise.
func (m *Manager) Known(members map[string][]string) {
	if !m.cfg.Discover {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	old, current := m.discovery.candidates, map[string]*candidate{}
	for name, advertised := range members {
		if name == m.cfg.Name || len(advertised) == 0 {
			continue
		}
		c := old[name]
		if c == nil {
			c = &candidate{name: name, distance: ringPosition(name) - ringPosition(m.cfg.Name)}
		}
		if !slices.Equal(c.advertised, advertised) {
			c.advertised = slices.Clone(advertised)
			c.addresses = slices.DeleteFunc(slices.Clone(advertised), func(a string) bool { return checkAddress(a) != nil })
			c.backoff, c.notBefore = backoff{}, time.Time{}
		}
		current[name] = c
	}
	for name, c := range old {
		if current[name] == nil {
			m.release(c)
		}
	}
	m.discovery.candidates = current
	signal(m.changed)
}

func (m *Manager) discover(ctx context.Context) {
	for ctx.Err() == nil {
		var retry <-chan time.Time
		m.update(func() {
			if !m.term.paused && m.plan(ctx) {
				retry = time.After(m.timing.Retry / 8)
			}
		})
		select {
		case <-m.changed:
		case <-retry:
		case <-ctx.Done():
		}
	}
}

// plan starts and stops discovered links. It reports whether some member waits
// for its backoff to pass. The caller holds m.mu.
func (m *Manager) plan(ctx context.Context) (waiting bool) {
	ring := slices.SortedFunc(maps.Values(m.discovery.candidates), func(a, b *candidate) int { return cmp.Compare(a.distance, b.distance) })
	ring = slices.DeleteFunc(ring, m.offLimits)
	reached := m.reachedOtherwise()

	var next *candidate
	var kept, free, failing []*candidate
	for _, c := range ring {
		if next == nil && (reached[c.name] || !c.failing()) {
			next = c
		}
		switch {
		case reached[c.name]:
			m.release(c)
		case c.failing():
			failing = append(failing, c)
		case c.route != nil:
			kept = append(kept, c)
		case c == next:
			m.try(ctx, c)
			kept = append(kept, c)
		default:
			free = append(free, c)
		}
	}
	// A link that works is kept while there is room, so that links do not keep changing.
	for len(kept) < discoveredLinks && len(free) > 0 {
		i := max(slices.IndexFunc(free, func(c *candidate) bool { return c.distance >= shortcuts[len(kept)] }), 0)
		m.try(ctx, free[i])
		kept = append(kept, free[i])
		free = slices.Delete(free, i, i+1)
	}
	if len(kept) > discoveredLinks && !slices.ContainsFunc(kept, func(c *candidate) bool { return c.route.status.State != proto.LinkReady }) {
		m.release(kept[1]) // The second nearest shortens paths the least.
	}
	if len(kept) >= discoveredLinks && next != nil {
		failing = slices.DeleteFunc(failing, func(c *candidate) bool { return c.distance > next.distance })
	}
	return m.retry(ctx, failing)
}

// retry tries a few of the failing members again, those first that waited longest.
func (m *Manager) retry(ctx context.Context, failing []*candidate) (waiting bool) {
	idle := slices.DeleteFunc(slices.Clone(failing), func(c *candidate) bool { return c.route != nil })
	slices.SortFunc(idle, func(a, b *candidate) int { return a.notBefore.Compare(b.notBefore) })
	room := max(discoveredLinks-(len(failing)-len(idle)), 0)
	for _, c := range idle[:min(room, len(idle))] {
		if time.Now().Before(c.notBefore) {
			return true
		}
		m.try(ctx, c)
	}
	return false
}

// offLimits reports whether c has no usable address, or the user removed it.
func (m *Manager) offLimits(c *candidate) bool {
	off := len(c.addresses) == 0
	for address, runtime := range m.removed {
		off = off || runtime == c.name || slices.Contains(c.advertised, address)
	}
	if off {
		m.release(c)
	}
	return off
}

// reachedOtherwise returns the runtimes that need no discovered link of ours.
// Of two that discovered each other, the lower name keeps its link.
func (m *Manager) reachedOtherwise() map[string]bool {
	reached := map[string]bool{}
	for _, l := range m.ready {
		c := m.discovery.candidates[l.runtime]
		oursStays := l.discovered && m.cfg.Name < l.runtime && c != nil && c.route != nil
		if l.carrier.kind != proto.LinkDiscovered && !oursStays {
			reached[l.runtime] = true
		}
	}
	return reached
}

// try makes one attempt at c. The caller holds m.mu.
func (m *Manager) try(ctx context.Context, c *candidate) {
	ctx, r := m.newRoute(ctx, proto.LinkDiscovered, c.addresses)
	r.status.Runtime, c.route = c.name, r
	m.wg.Go(func() {
		_, err := m.dial(ctx, r)
		if errors.Is(err, errForeignCertificate) {
			err = errStranger
		}
		m.noteFailure(&r.status, err)
		m.update(func() {
			if c.route == r {
				c.route = nil
				if ctx.Err() == nil {
					c.notBefore = time.Now().Add(c.backoff.next(m.timing, err))
				}
			}
			m.dropRoute(r, err)
		})
		signal(m.changed)
	})
}

// release ends our discovered link to c, if any. The caller holds m.mu.
func (m *Manager) release(c *candidate) {
	if c.route != nil {
		m.dropRoute(c.route, errUnneeded)
		c.route = nil
	}
}

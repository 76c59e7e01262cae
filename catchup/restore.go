package catchup

import "github.com/meshd/meshd/proto"

// RestoreOwn takes the header of our own state, after [Tracker.Remember] has had
// its entries.
func (t *Tracker) RestoreOwn(header proto.Header) { describe(&t.own.position, header) }

// RestoreReplica takes a replica that was found at start-up, whose last entry
// is last.
func (t *Tracker) RestoreReplica(last *proto.Sealed, header proto.Header) {
	m := t.add(last.Runtime)
	m.r.Fold(positionOf(last, header))
	t.bind(m, &m.r.Folded)
	t.learn(m, last.Mark())
	m.acked, m.intake.tip, m.base = m.r.Folded, m.r.Known, last.Base
}

// RestoreRoster takes the saved roster, after the replicas. It may drop some of those.
func (t *Tracker) RestoreRoster(roster *proto.Roster) {
	t.takeDepartureStamp(roster.Stamp)
	for _, entry := range roster.Runtimes {
		if !proto.ValidRuntime(entry.Runtime) || entry.Runtime == t.Name {
			continue
		}
		m := t.takePosition(nil, &proto.Position{Runtime: entry.Runtime, Key: entry.Key, Away: true, Departure: entry.Departure})
		if m == nil {
			// The name changed hands between the saving of the roster and of the
			// replica, so the two keys were not alive together.
			if m = t.members[entry.Runtime]; m != nil {
				m.r.NameShared = false
			}
			continue
		}
		m.r.Addresses = entry.Addresses
		if last := entry.Last; last != nil && last.After(m.r.Folded.Mark) {
			// A replica that ends before that mark was being deleted, or fetched anew, when
			// the last run ended. It may hold claims whose release was folded here.
			remnant := !m.r.Folded.Bare
			t.learn(m, *last)
			if m.keepMarkOnly(*last); remnant {
				t.deleteStream(m)
			}
		}
		if m.r.Departure != nil {
			m.r.DepartedSince = entry.Since
		}
	}
	t.rosterDirty = true
}

func (t *Tracker) rosterToSave() *proto.Roster {
	saved := &proto.Roster{Stamp: t.departureStamp()}
	for _, m := range t.Runtimes() {
		entry := &proto.RosterEntry{Runtime: m.name, Key: m.r.Key, Addresses: m.r.Addresses}
		if m.r.Departure != nil {
			entry.Addresses, entry.Departure, entry.Since = nil, m.r.Departure, m.r.DepartedSince
		}
		if last := m.r.Folded.Mark; m.r.Folded.Bare && !last.IsZero() && m.r.Folded.Key == m.r.Key {
			entry.Last = &last
		}
		saved.Runtimes = append(saved.Runtimes, entry)
	}
	return saved
}

func positionOf(last *proto.Sealed, header proto.Header) proto.Position {
	p := proto.Position{Runtime: last.Runtime, Key: last.Key, Mark: last.Mark()}
	describe(&p, header)
	return p
}

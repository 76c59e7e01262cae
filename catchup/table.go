package catchup

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/proto"
)

// Each of n members names n journals, but mostly they all say the same. So what they say
// is kept once, is known by its sum, and is looked over once.

// recentTables is how many tables are remembered for the members that are about to say the same.
const recentTables = 8

// table is the marks of a report. Its marks never change.
type table struct {
	marks roster.Marks
	// sum adds up the hashes of the marks.
	sum uint64
	// news holds the marks that we have not yet said ourselves, once sifted is set.
	news   []*proto.Position
	sifted bool
}

// with returns the table that has some marks, and those of tb that stay. Marks that are
// alike are shared with tb. It reports each runtime that differs to changed, if that is set.
func (tb *table) with(marks []*proto.Position, stays func(runtime string) bool, changed func(runtime string)) *table {
	byName := func(a, b *proto.Position) int { return strings.Compare(a.Runtime, b.Runtime) }
	marks = slices.Clone(marks)
	slices.SortStableFunc(marks, byName)
	marks = slices.CompactFunc(marks, func(a, b *proto.Position) bool { return a.Runtime == b.Runtime })

	next, differs := &table{marks: make(roster.Marks, 0, max(len(tb.marks), len(marks))), sum: tb.sum}, false
	note := func(p *proto.Position) uint64 {
		if differs = true; changed != nil {
			changed(p.Runtime)
		}
		return hashOf(proto.Marshal(p))
	}
	for old := tb.marks; len(old)+len(marks) > 0; {
		switch {
		case len(old) == 0 || len(marks) > 0 && marks[0].Runtime < old[0].Runtime:
			next.marks, next.sum, marks = append(next.marks, marks[0]), next.sum+note(marks[0]), marks[1:]
		case len(marks) == 0 || marks[0].Runtime > old[0].Runtime:
			if stays(old[0].Runtime) {
				next.marks = append(next.marks, old[0])
			} else {
				next.sum -= note(old[0])
			}
			old = old[1:]
		case samePosition(*old[0], *marks[0]):
			next.marks, old, marks = append(next.marks, old[0]), old[1:], marks[1:]
		default:
			next.sum, old = next.sum-note(old[0]), old[1:]
		}
	}
	if !differs {
		return tb
	}
	return next
}

func noneStays(string) bool { return false }

// asSaidBy lists the marks as a whole report does, with the speaker's head first.
func (tb *table) asSaidBy(speaker string) proto.List[proto.Position] {
	list := append(make(proto.List[proto.Position], 0, len(tb.marks)), tb.marks.Of(speaker))
	for _, p := range tb.marks {
		if p != list[0] {
			list = append(list, p)
		}
	}
	return list
}

func samePosition(a, b proto.Position) bool {
	if a.Departure != nil && b.Departure != nil && *a.Departure == *b.Departure {
		a.Departure = b.Departure
	}
	return a == b
}

func hashOf(data []byte) uint64 {
	hash := sha256.Sum256(data)
	return binary.BigEndian.Uint64(hash[:])
}

// tables finds the tables that others' reports stand for.
type tables struct {
	own    *table
	recent []*table
}

// known returns the table with a sum, or nil.
func (ts *tables) known(sum uint64) *table {
	if ts.own.sum == sum {
		return ts.own
	}
	if at := slices.IndexFunc(ts.recent, func(tb *table) bool { return tb.sum == sum }); at >= 0 {
		return ts.recent[at]
	}
	return nil
}

// share returns the table like tb that is known already, or else tb, which then is.
func (ts *tables) share(tb *table) *table {
	if known := ts.known(tb.sum); known != nil {
		return known
	}
	ts.recent = append(ts.recent[max(0, len(ts.recent)-recentTables+1):], tb)
	return tb
}

// whole returns the table of a whole report or a greeting.
func (ts *tables) whole(marks []*proto.Position) *table {
	return ts.share(ts.own.with(marks, noneStays, nil))
}

// complete returns the table that a short report stands for, or nil if it is not known
// and the changes do not make it from any of the speaker's earlier ones.
func (ts *tables) complete(c *proto.Changes, earlier ...*table) *table {
	if known := ts.known(c.Sum); known != nil {
		return known
	}
	stays := func(runtime string) bool {
		_, gone := slices.BinarySearch(c.Gone, runtime)
		return !gone
	}
	for _, tb := range slices.Compact(append(earlier, new(table))) {
		if tb != nil && tb.sum != c.Sum {
			tb = tb.with(c.Marks, stays, nil)
		}
		if tb != nil && tb.sum == c.Sum {
			return ts.share(tb)
		}
	}
	return nil
}

// circle is a runtime and those that get its beats straight from it. On a hub it is the same for all.
type circle struct {
	// names are in order.
	names []string
	sum   uint64
	// beyond holds our links that lead out of it, as of so many changes to them.
	beyond links
	asOf   uint64
}

func circleOf(runtime string, neighbours []string) *circle {
	names := slices.Concat(neighbours, []string{runtime})
	slices.Sort(names)
	names = slices.Compact(names)
	return &circle{names: names, sum: hashOf([]byte(strings.Join(names, " ")))}
}

// has may be called on nil, a circle that is not known.
func (c *circle) has(runtime string) bool {
	if c == nil {
		return false
	}
	_, found := slices.BinarySearch(c.names, runtime)
	return found
}

// around returns the neighbours of the circle's own runtime. It may be called on nil.
func (c *circle) around(runtime string) []string {
	if c == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(c.names), func(name string) bool { return name == runtime })
}

package catchup

import (
	"github.com/meshd/meshd/internal/roster"
	"github.com/meshd/meshd/proto"
)

// statement is a beat, which may be short, with what it stands for.
type statement struct {
	*proto.Beat
	// report has neither marks nor neighbours.
	report *proto.Report
	// head is the speaker's own mark, and sum that of all its marks.
	head *proto.Position
	sum  uint64
	// table and circle are nil if the beat does not show them. An ack has no circle.
	table  *table
	circle *circle
	// lost is set if that is for want of an earlier beat, and not because the speaker keeps them back.
	lost bool
	// encoded is the whole report, once it is needed.
	encoded []byte
}

// read returns what another runtime's beat says, given its earlier ones. It returns nil
// if the beat is malformed.
func (t *Tracker) read(b *proto.Beat, earlier lastBeats) *statement {
	report, err := proto.DecodeReport(b.Report)
	if err != nil {
		return nil
	}
	said, before := &statement{Beat: b, report: report, head: headOf(report, b.Runtime)}, earlier.latest
	if said.head == nil {
		return nil
	}
	if before == nil {
		before = new(statement)
	}
	c := report.Changes
	if c == nil {
		said.table, said.encoded = t.tables.whole(report.Marks), b.Report
		c = &proto.Changes{Sum: said.table.sum}
	} else if tb := t.tables.complete(c, earlier.table, before.table); tb != nil && tb.marks.Of(b.Runtime) != nil {
		said.table = tb
	}
	if b.To == "" {
		said.circle = t.circleIn(b.Runtime, report.Neighbours, c.Circle, before.circle)
	}
	said.sum, said.lost = c.Sum, said.table == nil && !c.MarksWait || said.table != nil && b.To == "" && said.circle == nil && !c.NeighboursWait
	report.Marks, report.Changes, report.Neighbours = nil, nil, nil
	return said
}

// circleIn returns the circle that a beat lists, or names by its sum, or nil. On a hub most
// members have the same, so one that is known is shared.
func (t *Tracker) circleIn(speaker string, neighbours []string, sum uint64, before *circle) *circle {
	find := func(sum uint64) *circle {
		for _, known := range []*circle{t.ownCircle(), before, t.listedCircle} {
			if known != nil && known.sum == sum {
				return known
			}
		}
		return nil
	}
	if known := find(sum); known != nil || sum != 0 && len(neighbours) == 0 {
		return known
	}
	t.listedCircle = circleOf(speaker, neighbours)
	return find(t.listedCircle.sum)
}

func headOf(report *proto.Report, speaker string) *proto.Position {
	return roster.PositionOf(report.Carried(), speaker)
}

// whole returns the beat with its whole report, or nil if that is not known.
func (s *statement) whole() *proto.Beat {
	if s.table == nil {
		return nil
	}
	if s.encoded == nil {
		report := *s.report
		report.Marks, report.Neighbours = s.table.asSaidBy(s.Runtime), s.circle.around(s.Runtime)
		s.encoded = proto.Marshal(&report)
	}
	beat := *s.Beat
	beat.Report = s.encoded
	return &beat
}

// form returns the beat for a runtime that reads short reports, or for one that may
// not. It returns nil if there is none.
func (s *statement) form(short bool) *proto.Beat {
	if short {
		return s.Beat
	}
	return s.whole()
}

// repeatedBy reports whether b is this beat again, in either form.
func (s *statement) repeatedBy(b *proto.Beat, report *proto.Report) bool {
	head := headOf(report, b.Runtime)
	return b.Count == s.Count && report.Clock == s.report.Clock && head != nil && samePosition(*head, *s.head)
}

package history

import (
	"errors"
	"fmt"

	"github.com/meshd/meshd/proto"
)

// Span is what a journal keeps. Head is zero if that is nothing.
type Span struct {
	First uint64
	Head  proto.Mark
}

// Journal is one runtime's stored entries.
type Journal struct {
	Runtime string
	Span    Span
	// Read calls a reader while nothing is trimmed, and again if that met damage. It
	// returns proto.NotFound if the journal was dropped.
	Read func(reader func(Span, Fetch) error) error
}

// Fetch returns the stored entry at from, and maybe more up to to.
type Fetch func(from, to uint64) ([][]byte, error)

// Damaged is a reader's error for the entry with that sequence, which is not what it should be.
type Damaged uint64

func (d Damaged) Error() string { return fmt.Sprintf("entry %d cannot be decoded", uint64(d)) }

func open(seq uint64, raw []byte) (*proto.Sealed, error) {
	e, err := proto.Open(raw)
	if err != nil || e.Seq != seq {
		return nil, Damaged(seq)
	}
	return e, nil
}

// run passes on the next run of the entries from one sequence to another that are still kept, and
// returns the sequence after it. The journal is held only that long, so a search holds up no write.
func (j Journal) run(from, to uint64, visit func(first uint64, run [][]byte) error) (next uint64, err error) {
	err = j.Read(func(v Span, fetch Fetch) error {
		if from = max(from, v.First); v.Head.Epoch != j.Span.Head.Epoch || from > min(to, v.Head.Seq) {
			return proto.NotFound
		}
		run, err := fetch(from, min(to, v.Head.Seq))
		if next = from + uint64(len(run)); err != nil {
			return err
		}
		return visit(from, run)
	})
	if errors.Is(err, proto.NotFound) {
		return to + 1, nil
	}
	return next, err
}

// each is [Journal.run] until no entry is left.
func (j Journal) each(from, to uint64, visit func(first uint64, run [][]byte) error) (err error) {
	for from <= to && err == nil {
		from, err = j.run(from, to, visit)
	}
	return err
}

// entry returns nil if the entry is not kept.
func (j Journal) entry(seq uint64) (e *proto.Sealed, err error) {
	err = j.each(seq, seq, func(_ uint64, run [][]byte) (err error) {
		e, err = open(seq, run[0])
		return err
	})
	return e, err
}

// eventFrom returns the first event at or after an entry, or nil.
func (j Journal) eventFrom(seq uint64) (*proto.Event, error) {
	for ; seq <= j.Span.Head.Seq; seq++ {
		e, err := j.entry(seq)
		if err != nil {
			return nil, err
		}
		if e != nil && len(e.Events) > 0 {
			return e.Events[0], nil
		}
	}
	return nil, nil
}

// seek returns the first entry from which on the events are late, by bisection.
func (j Journal) seek(late func(*proto.Event) bool) (uint64, error) {
	low, high := j.Span.First, j.Span.Head.Seq+1
	for low < high {
		middle := low + (high-low)/2
		switch event, err := j.eventFrom(middle); {
		case err != nil:
			return 0, err
		case event == nil || late(event):
			high = middle
		default:
			low = middle + 1
		}
	}
	return low, nil
}

// between returns the entries that may have events of the filter's times.
func (j Journal) between(f *filter) (from, to uint64, err error) {
	from, to = j.Span.First, j.Span.Head.Seq
	if f.since > 0 {
		// Stamps only rise and are never behind the clock, even if that is set back.
		from, err = j.seek(func(e *proto.Event) bool { return e.Stamp >= proto.Stamp(f.since) })
		from = max(j.Span.First+1, from) - 1 // The entry before may end with such an event.
	}
	if f.until < endOfTime && err == nil {
		to, err = j.seek(func(e *proto.Event) bool { return e.At.Add(-proto.MaxClockSkew) >= f.until })
		to = max(1, to) - 1
	}
	return from, to, err
}

// lacks says what is gone from the journal's beginning, unless that is all before since, or
// at or before the stamp floor. It returns nil if nothing is.
func (j Journal) lacks(since proto.Micros, floor proto.Stamp) (*proto.Incomplete, error) {
	// The search itself may have met damage, which is then trimmed away.
	if err := j.Read(func(v Span, _ Fetch) error { j.Span = v; return nil }); err != nil && !errors.Is(err, proto.NotFound) {
		return nil, err
	}
	lack := &proto.Incomplete{Runtime: j.Runtime, Cause: proto.LackTrimmed}
	if j.Span.First <= 1 {
		e, err := j.entry(1)
		if e == nil || !e.BeginsCheckpoint() || e.Part.Header.Supersedes == 0 {
			return nil, err
		}
		lack.Cause = proto.LackNewEpoch
	}
	oldest, err := j.eventFrom(j.Span.First)
	if oldest == nil {
		return lack, err
	}
	if lack.Before = oldest.At.Time(); since > 0 && oldest.At <= since || oldest.Stamp <= floor {
		return nil, nil
	}
	return lack, nil
}

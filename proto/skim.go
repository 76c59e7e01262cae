package proto

// summarised is how many events an entry's summary names.
const summarised = 3

// Skimmed reports whether s was read only as far as its chain and its summary need.
// Its events and its part are then not all there, so it must not be folded or shown.
func (s *Sealed) Skimmed() bool { return s.skimmed }

// skim reads a body whose entry is before sequence base, and reports whether it could.
// Decoding is most of what catching up costs, and a checkpoint makes that needless.
func (s *Sealed) skim(base uint64) bool {
	if base == 0 || checkShape(s.body) != nil {
		return false
	}
	var e Entry
	var events int
	w := &walker{mode: reading, data: s.body}
	w.pairs = w.size(isMap)
	switch e.chainFields(w); {
	case e.Seq >= base || w.pairs != 1:
		return false
	case w.key("ev", always):
		for events = w.size(isArray); len(e.Events) < min(events, summarised); {
			e.Events = append(e.Events, new(Event))
			record(w, e.Events[len(e.Events)-1], (*Event).fields)
		}
	case w.key("cp", always):
		e.Part, w.pairs = new(Part), w.size(isMap)
		unsigned(w, "fi", &e.Part.First, always)
		signed(w, "ix", &e.Part.Index, always)
		w.flag("la", &e.Part.Last)
	default:
		return false
	}
	if w.err == nil {
		s.Entry, s.skimmed, s.unread = e, true, events-len(e.Events)
	}
	return s.skimmed
}

// Summary is [Entry.Summary], also for an entry that is skimmed.
func (s *Sealed) Summary() string { return s.summary(len(s.Events) + s.unread) }

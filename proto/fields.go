package proto

import "github.com/vmihailenco/msgpack/v5"

// Reflection costs more than all the rest of sealing an entry, folding a backlog
// or reading a beat. The records on those paths therefore list their fields for
// a [walker]. The struct tags remain the format: a test holds the two equal, and
// whatever a walker does not expect is left to the library.

func (e *envelope) fields(w *walker) {
	signed(w, "v", &e.Version, always)
	w.blob("b", &e.Body)
	w.bytes("s", e.Signature[:])
}

func (e *Entry) fields(w *walker) {
	e.chainFields(w)
	records(w, "ev", &e.Events, (*Event).fields, unlessEmpty)
	unlisted(w, "cp", e.Part)
}

func (e *Entry) chainFields(w *walker) {
	w.bytes("m", e.Mesh[:])
	text(w, "r", &e.Runtime, always)
	w.bytes("k", e.Key[:])
	unsigned(w, "e", &e.Epoch, always)
	unsigned(w, "q", &e.Seq, always)
	w.bytes("p", e.Prev[:])
	unsigned(w, "b", &e.Base, always)
}

func (e *Event) fields(w *walker) {
	text(w, "k", &e.Kind, always)
	unsigned(w, "s", &e.Stamp, always)
	signed(w, "t", &e.At, always)
	text(w, "id", &e.ID, unlessEmpty)
	text(w, "se", &e.Session, unlessEmpty)
	optional(w, "te", &e.Terms, (*Terms).fields)
	signed(w, "ttl", &e.TTL, unlessEmpty)
	text(w, "no", &e.Note, unlessEmpty)
	text(w, "rq", &e.RequestID, unlessEmpty)
	signed(w, "sn", &e.Seen, unlessEmpty)
	w.texts("un", &e.UnseenBy, unlessEmpty)
	text(w, "re", &e.Reason, unlessEmpty)
	text(w, "ri", &e.Rival, unlessEmpty)
	text(w, "de", &e.Delivery, unlessEmpty)
	unlisted(w, "le", e.Letter)
	text(w, "ru", &e.Runtime, unlessEmpty)
	if e.Mark != nil && !e.Mark.IsZero() {
		unlisted(w, "ma", e.Mark)
	}
	text(w, "by", &e.By, unlessEmpty)
	unlisted(w, "wo", e.Worker)
	unlisted(w, "wk", e.Work)
	optional(w, "rf", &e.Refusal, (*Refusal).fields)
	w.flag("at", &e.Attempt)
	w.flag("ea", &e.Early)
	signed(w, "lk", &e.Locked, unlessEmpty)
	optional(w, "vo", &e.Voters, (*VoterSet).fields)
	w.flag("ep", &e.Ephemeral)
	optional(w, "of", &e.Offer, (*Offer).fields)
	text(w, "ht", &e.HandedTo, unlessEmpty)
	optional(w, "vd", &e.Void, (*Void).fields)
}

func (o *Offer) fields(w *walker) {
	if w.key("to", true) {
		record(w, &o.To, (*Address).fields)
	}
	signed(w, "ut", &o.Until, always)
	text(w, "rq", &o.Require, always)
}

func (v *Void) fields(w *walker) {
	text(w, "cl", &v.Claim, always)
	if w.key("ho", true) {
		record(w, &v.Holder, (*Address).fields)
	}
	signed(w, "ut", &v.Until, always)
	if w.key("by", true) {
		record(w, &v.By, (*Address).fields)
	}
	text(w, "re", &v.Reason, always)
}

func (a *Address) fields(w *walker) {
	text(w, "r", &a.Runtime, always)
	text(w, "s", &a.Session, always)
}

func (s *VoterSet) fields(w *walker) {
	if w.key("id", true) {
		record(w, &s.Proposed, (*SetID).fields)
	}
	records(w, "se", &s.Seats, (*Seat).fields, unlessEmpty)
	w.texts("pr", &s.Protect, unlessEmpty)
	w.texts("lo", &s.Lost, unlessEmpty)
}

func (s *Seat) fields(w *walker) {
	text(w, "r", &s.Runtime, always)
	w.bytes("k", s.Key[:])
	unsigned(w, "e", &s.Epoch, always)
}

func (r *Refusal) fields(w *walker) {
	text(w, "co", &r.Code, unlessEmpty)
	text(w, "wh", &r.Why, unlessEmpty)
	text(w, "vi", &r.Via, unlessEmpty)
	w.texts("wa", &r.InTheWay, unlessEmpty)
	signed(w, "n", &r.Count, always)
	signed(w, "t", &r.First, always)
}

func (t *Terms) fields(w *walker) {
	text(w, "se", &t.Session, always)
	w.texts("pa", &t.Paths, always)
	text(w, "mo", &t.Mode, always)
	text(w, "no", &t.Note, unlessEmpty)
	text(w, "rq", &t.RequestID, unlessEmpty)
	unsigned(w, "pl", &t.Place, unlessEmpty)
	text(w, "fr", &t.From, unlessEmpty)
}

func (f *Frame) fields(w *walker) {
	signed(w, "v", &f.Version, always)
	optional(w, "ru", &f.Run, (*Run).fields)
	records(w, "be", &f.Beats, (*Beat).fields, unlessEmpty)
	records(w, "fo", &f.Follows, (*Follow).fields, unlessEmpty)
	records(w, "de", &f.Departed, (*Position).fields, unlessEmpty)
	unlisted(w, "sl", f.Slice)
	unlisted(w, "pi", f.Ping)
	unsigned(w, "po", &f.Pong, unlessEmpty)
	unsigned(w, "s", &f.Stamp, unlessEmpty)
	w.texts("un", &f.Unread, unlessEmpty)
	optional(w, "ac", &f.Access, (*AccessNote).fields)
}

func (n *AccessNote) fields(w *walker) {
	w.bytes("su", n.Sum[:])
	w.blobs("ce", &n.Certificates, unlessEmpty)
	w.blobs("pa", &n.Passes, unlessEmpty)
}

func (r *Run) fields(w *walker) {
	text(w, "r", &r.Runtime, always)
	w.blobs("en", &r.Entries, always)
	w.flag("mo", &r.More)
	w.flag("rb", &r.Rebase)
	w.flag("qu", &r.Queued)
	unsigned(w, "ba", &r.Base, unlessEmpty)
}

func (f *Follow) fields(w *walker) {
	text(w, "r", &f.Runtime, always)
	if w.key("af", true) {
		record(w, &f.After, (*Mark).fields)
	}
	w.flag("st", &f.Stop)
	w.flag("pc", &f.Paced)
	w.flag("ag", &f.Again)
	w.flag("so", &f.StateOnly)
}

func (b *Beat) fields(w *walker) {
	text(w, "r", &b.Runtime, always)
	w.bytes("k", b.Key[:])
	unsigned(w, "c", &b.Count, always)
	text(w, "to", &b.To, unlessEmpty)
	signed(w, "h", &b.Hops, unlessEmpty)
	w.flag("u", &b.Urgent)
	signed(w, "t", &b.Trip, unlessEmpty)
	w.flag("aw", &b.AskWhole)
	w.blob("re", &b.Report)
}

func (r *Report) fields(w *walker) {
	records(w, "ma", &r.Marks, (*Position).fields, always)
	unsigned(w, "de", &r.Departed, unlessEmpty)
	signed(w, "cl", &r.Clock, always)
	w.texts("ne", &r.Neighbours, unlessEmpty)
	w.texts("ad", &r.Addresses, unlessEmpty)
	unsigned(w, "s", &r.Stamp, unlessEmpty)
	text(w, "ve", &r.Version, unlessEmpty)
	unsigned(w, "fe", &r.Features, unlessEmpty)
	w.flag("jo", &r.Joining)
	w.flag("aw", &r.Awaits)
	w.flag("vr", &r.Voter)
	if w.key("vs", !r.Voters.IsZero()) {
		record(w, &r.Voters, (*SetID).fields)
	}
	signed(w, "sk", &r.Skips, unlessEmpty)
	optional(w, "ch", &r.Changes, (*Changes).fields)
}

func (c *Changes) fields(w *walker) {
	records(w, "ma", &c.Marks, (*Position).fields, always)
	w.texts("go", &c.Gone, unlessEmpty)
	unsigned(w, "su", &c.Sum, always)
	unsigned(w, "ci", &c.Circle, unlessEmpty)
	w.flag("mw", &c.MarksWait)
	w.flag("nw", &c.NeighboursWait)
}

func (id *SetID) fields(w *walker) {
	unsigned(w, "s", &id.Stamp, always)
	text(w, "by", &id.By, always)
}

func (p *Position) fields(w *walker) {
	text(w, "r", &p.Runtime, always)
	w.bytes("k", p.Key[:])
	if w.key("m", true) {
		record(w, &p.Mark, (*Mark).fields)
	}
	unsigned(w, "su", &p.Supersedes, unlessEmpty)
	w.flag("hr", &p.Heir)
	w.flag("aw", &p.Away)
	w.flag("fk", &p.Forked)
	w.flag("ba", &p.Bare)
	unlisted(w, "de", p.Departure)
	w.flag("lk", &p.Locks)
	w.flag("pr", &p.Proposes)
	w.flag("ep", &p.Ephemeral)
}

func (m *Mark) fields(w *walker) {
	unsigned(w, "e", &m.Epoch, always)
	unsigned(w, "q", &m.Seq, always)
	w.bytes("h", m.Hash[:])
}

// listed is a top-level record that lists its fields.
type listed interface{ fields(*walker) }

func writeListed(enc *msgpack.Encoder, v listed) error {
	w := &walker{mode: writing, enc: enc}
	record(w, v, listed.fields)
	return w.err
}

// readListed reports whether data, whose shape is checked, is just what
// writeListed writes. If not, v may be partly filled.
func readListed(data []byte, v listed) bool {
	w := &walker{mode: reading, data: data}
	record(w, v, listed.fields)
	return w.err == nil
}

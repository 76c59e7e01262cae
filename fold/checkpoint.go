package fold

import "github.com/meshd/meshd/proto"

// Checkpoint writes out a state part by part, while the state itself moves on.
type Checkpoint struct {
	state *State
	first uint64
	index int

	// The key of the last record written of each collection.
	claim, session, message, ack, forgotten, work, void string
	// ended counts the ended claims that are written.
	ended int
}

// Checkpoint begins a checkpoint of s as it is now, whose first part will be
// the entry at sequence first.
func (s *State) Checkpoint(first uint64) *Checkpoint {
	return &Checkpoint{state: s.Clone(), first: first}
}

// Next returns the next part. It is full once it weighs at least weight, so it
// may be heavier by one record.
func (c *Checkpoint) Next(weight int) *proto.Part {
	s, part := c.state, &proto.Part{First: c.first, Index: c.index}
	if c.index == 0 {
		part.Header = &s.header
	}
	c.index++

	room := weight
	part.Claims = take(&s.claims, &c.claim, &room, func(r *proto.ClaimRecord) string { return r.ID })
	for ; room > 0 && c.ended < len(s.ended.order); c.ended++ {
		ended := s.ended.order[c.ended].record
		part.Ended, room = append(part.Ended, ended), room-ended.Weight()
	}
	part.Sessions = take(&s.sessions, &c.session, &room, func(r *proto.SessionRecord) string { return r.Name })
	part.Messages = take(&s.messages, &c.message, &room, func(r *proto.MessageRecord) string { return r.ID })
	part.Acks = take(&s.acks, &c.ack, &room, func(r *proto.AckRecord) string { return r.ID })
	part.Forgotten = take(&s.forgotten, &c.forgotten, &room, func(r *proto.ForgottenRecord) string { return r.Runtime })
	part.Work = take(&s.work, &c.work, &room, func(r *proto.Work) string { return r.ID })
	part.Voids = take(&s.voids, &c.void, &room, func(r *proto.Void) string { return r.Claim })
	part.Last = room > 0
	return part
}

// take returns the records after *last for as long as there is room.
func take[R record](from *set[R], last *string, room *int, key func(R) string) (records []R) {
	for r := range from.after(*last) {
		if *room <= 0 {
			break
		}
		records, *last, *room = append(records, r), key(r), *room-r.Weight()
	}
	return records
}

// Builder folds a journal from a checkpoint on. The zero Builder is ready.
type Builder struct {
	state *State
	whole bool
	// opening is the entry that began the checkpoint, and next the index of the
	// part that it lacks.
	opening *proto.Entry
	next    int
	// between holds the events stored between the checkpoint's parts.
	between []*proto.Event
}

// Add takes the next entry. Until a checkpoint is whole, one that begins
// replaces the one before; from then on, checkpoints say nothing new.
func (b *Builder) Add(e *proto.Entry) {
	if b.whole {
		for _, event := range e.Events {
			b.state.Apply(event)
		}
		return
	}
	if e.BeginsCheckpoint() {
		*b = Builder{state: &State{header: *e.Part.Header}, opening: e}
	}
	o := b.opening
	if o == nil || e.Mesh != o.Mesh || e.Runtime != o.Runtime || e.Epoch != o.Epoch {
		return
	}
	b.between = append(b.between, e.Events...)
	if e.Part == nil || e.Part.First != o.Seq || e.Part.Index != b.next {
		return
	}
	b.state.load(e.Part)
	b.next++
	if e.Part.Last {
		for _, event := range b.between {
			b.state.Apply(event)
		}
		*b = Builder{state: b.state, whole: true}
	}
}

// State returns the state as of the last entry, or nil while no checkpoint is whole.
func (b *Builder) State() *State {
	if !b.whole {
		return nil
	}
	return b.state
}

func (s *State) load(part *proto.Part) {
	for _, c := range part.Claims {
		if c.ID != "" && c.Terms != nil && c.End == nil {
			s.claims.put(c.ID, c, hashClaim(c))
		}
	}
	for _, c := range part.Ended {
		if c.Terms != nil && c.End != nil && s.Claim(c.ID) == nil {
			s.ended.put(c, hashClaim(c))
		}
	}
	for _, m := range part.Messages {
		if m.ID != "" && m.Letter != nil {
			s.messages.put(m.ID, m, hashMessage(m))
		}
	}
	for _, r := range part.Sessions {
		s.putSession(r)
	}
	for _, r := range part.Acks {
		s.putAck(r)
	}
	for _, r := range part.Forgotten {
		s.putForgotten(r)
	}
	for _, r := range part.Work {
		s.putWork(r)
	}
	for _, r := range part.Voids {
		s.putVoid(r)
	}
}

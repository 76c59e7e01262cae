package access

import (
	"slices"
	"time"

	"github.com/meshd/meshd/proto"
)

const (
	// holdFor is how long a pass is kept while its runtime is no member, from our turn if we have one.
	// A newcomer that is still waiting then shows it again, and so it is passed on again.
	holdFor = 10 * time.Second
	// turn is how long each member on a hub leaves a newcomer to those before it by name.
	turn = 250 * time.Millisecond
)

// passes holds those of the CI jobs that run, and of the newcomers that wait. They are passed
// on so that status can show a job's invite, and so that an issuer can admit a newcomer that
// cannot dial it. They are not stored, so CI leaves nothing behind in the ledger.
type passes struct {
	held  []*heldPass
	byKey map[proto.Key]*heldPass
}

type heldPass struct {
	*certificate
	status status
	until  time.Duration
	// dueAt is when this runtime lets it in, if it came to our gate and nobody else has by then.
	knocked bool
	dueAt   time.Duration
	// logged is set once a journal is known to record a job's admission.
	logged bool
}

// hold keeps a pass, and passes it on if it is new.
func (k *Keeper) hold(p *certificate, from *link) *heldPass {
	ps := &k.passes
	held := ps.byKey[p.Key]
	switch {
	case held != nil && held.id == p.id:
		return held
	case held == nil && len(ps.held) >= 2*proto.MaxMembers:
		return &heldPass{certificate: p}
	case held == nil:
		if held = new(heldPass); ps.byKey == nil {
			ps.byKey = map[proto.Key]*heldPass{}
		}
		ps.held, ps.byKey[p.Key] = append(ps.held, held), held
	}
	*held = heldPass{certificate: p, until: k.now().Mono + holdFor}
	k.reviewAt = 0
	// Any member can admit the newcomer, unless its invite's issuer has to count it.
	k.tell(proto.AccessNote{Passes: [][]byte{p.raw}}, from, !p.invite.CI && p.invite.Count == 0)
	return held
}

// atGate notes that the pass was shown here. On a hub it is shown to everyone at once, so
// the members take turns, and one admission does for all.
func (h *heldPass) atGate(k *Keeper, kind proto.LinkKind) {
	if h.knocked {
		return
	}
	h.knocked, h.dueAt, k.reviewAt = true, k.now().Mono, 0
	if kind == proto.LinkHub {
		for _, l := range k.links.ready {
			if l.hub && l.name < k.peers.Self && k.ledger.membership(l.name, l.key) != nil {
				h.dueAt += turn
			}
		}
		h.until = max(h.until, h.dueAt+holdFor)
		k.rounds.Clock.At(h.dueAt, func() { k.reviewAt = 0 })
	}
}

// Logged takes a journal's record that a runtime was admitted.
func (k *Keeper) Logged(e *proto.Event) {
	for _, h := range k.passes.held {
		h.logged = h.logged || h.Name == e.Runtime && h.invite.shortID() == e.ID
	}
}

func (k *Keeper) reviewPasses() {
	now := k.now()
	// Any entry would make a runtime that has left a member again.
	own, writes := k.ledger.membership(k.peers.Self, k.peers.Key), !k.rounds.Journal.Queued.Header().Left
	k.passes.held = slices.DeleteFunc(k.passes.held, func(h *heldPass) bool {
		h.status, _ = k.ledger.judge(h.Name, h.Key, h.certificate, now.Wall)
		ours := h.knocked && now.Mono >= h.dueAt
		switch {
		case own == nil || !writes:
		case h.status == job && ours && !h.logged:
			h.logged = true
			k.rounds.Journal.Emit(admitted(h.certificate))
		case h.status == applicant && (h.invite.Signer == own.Key || ours && h.invite.Count == 0):
			k.admit(h.certificate, own)
		}
		r := k.peers.Get(h.Name)
		drop := h.status == member || now.Mono >= h.until && (r == nil || r.Key != h.Key || !r.Matters())
		if drop {
			delete(k.passes.byKey, h.Key)
		}
		return drop
	})
}

// admit signs an admission, unless those that are being stored make it needless or one too many.
func (k *Keeper) admit(p, own *certificate) {
	l, now := k.upcoming(), k.now().Wall
	if status, _ := l.judge(p.Name, p.Key, p, now); status == applicant && !k.founding() && l.bytes < roomForAdmissions {
		raw := sign(terms{Kind: admission, Under: own.id, At: now, Name: p.Name, Key: p.Key, Pass: p.raw}, k.signer)
		k.write(signed{raws: [][]byte{raw}}, admitted(p))
	}
}

func admitted(p *certificate) *proto.Event {
	return &proto.Event{Kind: proto.RuntimeAdmitted, Runtime: p.Name, By: p.invite.by(), ID: p.invite.shortID()}
}

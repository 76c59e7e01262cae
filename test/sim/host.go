package sim

import (
	"crypto/sha256"
	"maps"
	"slices"
	"time"

	"github.com/meshd/meshd/catchup"
	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/proto"
)

var mesh = proto.MeshID{1}

// host is a machine with a data directory. Two may share a runtime's name.
type host struct {
	index int
	// label tells hosts apart in stories.
	label, name, inviter string
	signer               signer
	disk                 *disk
	// skew is how far its wall clock is ahead of the true time.
	skew   time.Duration
	paused bool
	// ephemeral is set if it exists only to work in a mesh.
	ephemeral bool
	// eligible is set if it is started with --voter.
	eligible bool
	// setBackAt is when its clock was last set back, and stoppedAt when it last started or woke.
	setBackAt, stoppedAt time.Duration
	// deaf holds the sessions that fail their deliveries.
	deaf map[string]bool

	process *process
	// gone is set once it will never run again.
	gone bool
	// mortal is set if it may go.
	mortal bool
	// released holds the claims whose release it has folded.
	released map[claimKey]bool
	// returned is the entry with which it came back after leaving, if that needs confirming.
	returned *record
	// toldToForget is set once its operator may have said that nobody is left to do so.
	toldToForget bool
	// askedToForget holds the names that its operator gave.
	askedToForget []string

	// lacking lasts while it lacks some of what was stored under its name, for cause.
	// Wild lasts while its clock is too far out.
	lacking, wild spell
	cause         excuse
}

// signer stands in for Ed25519, which would take most of a run's time. It binds
// a signature to a key and a message, and keeps out no forger.
type signer proto.Key

func (s signer) Key() proto.Key { return proto.Key(s) }

func (s signer) Sign(message []byte) (signature proto.Signature) {
	copy(signature[copy(signature[:], s[:]):], message[max(0, len(message)-sha256.Size):])
	return signature
}

func (signer) Verify(key proto.Key, message []byte, signature proto.Signature) bool {
	return signer(key).Sign(message) == signature
}

// addHost makes a host with an empty disk and a key of its own.
func (w *world) addHost(label, name, inviter string) *host {
	h := &host{
		index: len(w.hosts), label: label, name: name, inviter: inviter, signer: sha256.Sum256([]byte(label)),
		disk: &disk{streams: map[string]stream{}}, deaf: map[string]bool{}, released: map[claimKey]bool{},
	}
	if slices.ContainsFunc(w.hosts, func(old *host) bool { return old.name == name && old.gone }) {
		w.unsettle(h, nameReused)
	}
	w.hosts = append(w.hosts, h)
	return h
}

func (w *world) wall(h *host) proto.Micros { return dawn.Add(w.now + h.skew) }

// start begins a process from what is on the disk, as a sidecar does.
func (w *world) start(h *host) {
	if h.process != nil || h.gone {
		return
	}
	w.note(h, "starts")
	d := h.disk
	d.starts++
	p := &process{
		host: h, origin: w.now, due: w.now, calls: map[node.RequestID]*call{}, stores: map[string]*pendingStore{},
		heads: map[string]*record{}, delivering: map[string]bool{}, listening: map[string]bool{},
	}
	config := w.tuning
	config.Config = catchup.Config{Mesh: mesh, Name: h.name, Signer: h.signer, BeatCount: d.starts << 32, SkipHistory: h.ephemeral, BeatRate: w.tuning.BeatRate, BeatBudget: w.tuning.BeatBudget}
	config.Inviter, config.Paused, config.Unjoined = h.inviter, h.paused, h.ephemeral && !d.linked
	config.Ephemeral = h.ephemeral
	config.Voting.Eligible, h.stoppedAt = h.eligible, w.now
	config.Access = d.access

	loader := node.NewLoader(config, w.clock(p))
	for _, runtime := range d.runtimes() {
		for _, e := range d.streams[runtime].replay() {
			if runtime == h.name {
				loader.AddOwn(e)
			} else {
				loader.AddReplica(e)
			}
		}
		w.noteFolded(p, runtime)
	}
	own := d.streams[h.name].mark()
	w.count(startFromCheckpoint, !own.IsZero() && d.streams[h.name].last().Base > 1)
	p.node = loader.Start(w.clock(p), node.Recovery{Roster: d.roster, Rewind: d.rewind, Epoch: own.Epoch, LostReplica: d.lostReplica})
	h.process = p
}

// kill ends a process at once. Its stores under way may be on the disk in part.
func (w *world) kill(h *host) {
	p := h.process
	if p == nil {
		return
	}
	w.note(h, "is down")
	h.process = nil
	for _, runtime := range slices.Sorted(maps.Keys(p.stores)) {
		if s := p.stores[runtime]; !s.landed && !w.steady && w.chance(0.5) {
			w.landPart(p, s.Store)
		}
	}
	w.closeLinks(p, false)
}

// retire ends a host for good.
func (w *world) retire(h *host) {
	if h.gone {
		return
	}
	w.kill(h)
	h.gone = true
	w.ledger.formerDisks[h.name] = append(w.ledger.formerDisks[h.name], h.disk)
}

// stop asks a process to finish what is under way and end.
func (w *world) stop(h *host) {
	if p := h.process; p != nil && !p.stopping {
		p.stopping = true
		w.give(p, node.Stopping{})
	}
}

// sleep suspends a process. Its monotonic clock stands still if the whole
// machine sleeps, and runs on if only the process is stopped.
func (w *world) sleep(h *host, d time.Duration, wholeMachine bool) {
	p := h.process
	if p == nil || p.asleep {
		return
	}
	w.note(h, "sleeps for %v", d)
	p.asleep = true
	w.after(d, func() {
		if p.asleep, h.stoppedAt = false, w.now; wholeMachine {
			p.origin += d
		}
	})
}

func (w *world) pause(h *host, paused bool) {
	w.note(h, "paused: %v", paused)
	h.paused = paused
	if p := h.process; p != nil {
		w.give(p, node.Paused(paused))
		if paused {
			w.closeLinks(p, true)
		}
	}
}

// setSkew steps a wall clock.
func (w *world) setSkew(h *host, skew time.Duration) {
	w.note(h, "has its clock %v ahead", skew)
	if skew < h.skew {
		h.setBackAt = w.now
	}
	h.skew = skew
	w.noteSkew(h)
}

// powerCut kills a host whose write policy is weak: each stream may lose a tail
// of up to so many entries.
func (w *world) powerCut(h *host, entries int) {
	w.kill(h)
	for _, runtime := range h.disk.runtimes() {
		if !w.steady {
			entries = w.rand.IntN(entries + 1)
		}
		s := h.disk.streams[runtime]
		w.cutBack(h, runtime, max(s.synced, len(s.entries)-entries))
	}
	h.disk.rewind = true
}

// cutBack leaves a stopped host with the first entries of a stream.
func (w *world) cutBack(h *host, runtime string, keep int) {
	w.note(h, "keeps %d of its %d entries of %s", keep, len(h.disk.streams[runtime].entries), runtime)
	if former := h.disk.clone(); keep < len(h.disk.streams[runtime].entries) {
		if runtime == h.name {
			w.noteLostChange(h, former.streams[runtime].entries[keep:])
		}
		h.disk.cut(runtime, keep)
		h.disk.lostReplica = h.disk.lostReplica || runtime != h.name
		w.loseEntries(h, former)
	}
}

// restore puts a backup in the place of a host's data directory.
func (w *world) restore(h *host, backup *disk) {
	w.kill(h)
	w.note(h, "is restored from a backup")
	former := h.disk
	h.disk, w.ledger.voterRestored = backup.clone(), w.ledger.voterRestored || h.eligible
	w.loseEntries(h, former)
}

// copyHost makes a second host from a copy of a data directory.
func (w *world) copyHost(h *host, label string) *host {
	w.note(h, "is copied to %s", label)
	twin := w.addHost(label, h.name, h.inviter)
	twin.signer, twin.disk, twin.eligible = h.signer, h.disk.clone(), h.eligible
	w.ledger.voterRestored = w.ledger.voterRestored || h.eligible
	w.ledger.lossy[h.name] = true
	w.unsettle(h, copied)
	w.unsettle(twin, copied)
	return twin
}

// loseEntries records that a host no longer has all that was on its former disk.
func (w *world) loseEntries(h *host, former *disk) {
	w.ledger.lossy[h.name], w.ledger.formerDisks[h.name] = true, append(w.ledger.formerDisks[h.name], former)
	w.unsettle(h, lostEntries)
	clear(h.released)
	h.returned = nil
}

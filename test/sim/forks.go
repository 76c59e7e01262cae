package sim

import (
	"slices"

	"github.com/meshd/meshd/proto"
)

// leftAFork reports whether a runtime that is gone has left two histories of one epoch
// behind. Only a writer can end a fork, a limit that docs/MEMBERS.md states.
func (w *world) leftAFork(writer *host) bool {
	present := w.present()
	if !w.ledger.lossy[writer.name] || slices.ContainsFunc(present, func(h *host) bool { return h.name == writer.name }) {
		return false
	}
	for _, a := range present {
		for _, b := range present {
			short, long := w.head(a, writer.name), w.head(b, writer.name)
			if short == nil || long == nil || short.Epoch != long.Epoch {
				continue
			}
			for long.Seq > short.Seq {
				long = long.before
			}
			if long.Seq == short.Seq && long.Hash != short.Hash {
				return true
			}
		}
	}
	return false
}

// forgetForks forgets such runtimes, wherever they still count.
func (t *trial) forgetForks() {
	for _, writer := range t.hosts {
		if !t.leftAFork(writer) {
			continue
		}
		for _, h := range t.present() {
			if p := h.process; !p.asleep && !p.forgetting() && p.misses(writer.name) {
				t.ask(p, &proto.ForgetRequest{Runtime: writer.name}, ignore)
			}
		}
	}
}

package fold

import (
	"iter"

	"github.com/meshd/meshd/proto"
)

// Work returns a report of unlanded work, or nil.
func (s *State) Work(id string) *proto.Work { return s.work.get(id) }

// AllWork yields the reports in order of id.
func (s *State) AllWork() iter.Seq[*proto.Work] { return s.work.after("") }

// putWork gives a report no hash. The digest leaves reports out, as the first release lacks them.
func (s *State) putWork(w *proto.Work) {
	if w.Fits() && (s.work.len() < proto.MaxWork || s.Work(w.ID) != nil) {
		s.work.put(w.ID, w, 0)
	}
}

// commitWork folds what an event means for the reports.
func (s *State) commitWork(e *proto.Event) {
	switch {
	case e.Kind == proto.RuntimeLeft:
		s.work = set[*proto.Work]{}
	case e.Kind == proto.WorkReported:
		s.putWork(e.Work)
	case e.Kind == proto.WorkEnded && e.Work != nil:
		s.work.delete(e.Work.ID)
	}
}

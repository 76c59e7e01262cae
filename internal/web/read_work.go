package web

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/meshd/meshd/proto"
)

// maxWorkPages bounds the pages of unlanded work that are read, each of under 1 MiB.
const maxWorkPages = 8

// work is the unlanded work of the mesh. Its notes say why it may be incomplete.
type work struct {
	rows  []proto.WorkRow
	notes []string
}

func (m *monitor) followWork(ctx context.Context, s *sidecar) {
	if !s.has[proto.SubjectWork] {
		m.publish(func(next *snapshot) { next.work = &work{notes: []string{lacks("show unlanded work")}} })
		return
	}
	for {
		began, seen := time.Now(), m.current().changes
		found := readWork(ctx, s)
		if ctx.Err() != nil {
			return
		}
		if !reflect.DeepEqual(found, m.current().work) {
			m.publish(func(next *snapshot) { next.work = found })
		}
		// The sidecar runs git for this, so it is asked for a fifth of the time at most.
		pause(ctx, 4*time.Since(began))
		m.awaitChange(ctx, seen, nil)
	}
}

func readWork(ctx context.Context, s *sidecar) *work {
	found, req := &work{}, proto.WorkRequest{}
	for range maxWorkPages {
		page, err := s.Work(ctx, req)
		if err != nil {
			found.notes = append(found.notes, fmt.Sprintf("Unlanded work could not be read: %v", err))
			return found
		}
		found.rows, found.notes = append(found.rows, page.Work...), page.Notes
		if req.Cursor = page.Next; req.Cursor == "" {
			return found
		}
	}
	found.notes = append(found.notes, "There is more unlanded work than is shown here. `meshd work` lists all of it.")
	return found
}

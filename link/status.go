package link

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/meshd/meshd/proto"
)

// refusalNote is the last rejection between us and a runtime that we do not dial,
// and that therefore has no row of its own.
type refusalNote struct {
	row proto.Link
	key proto.Key
	at  time.Time
}

// Links lists the ready links, the attempts at others, and recent rejections.
// Only the state [proto.LinkRejected] calls for the user's attention.
func (m *Manager) Links() []proto.Link {
	m.mu.Lock()
	defer m.mu.Unlock()
	rows := []proto.Link{}
	for _, r := range m.routes {
		rows = append(rows, r.status)
	}
	onHub := false
	for _, l := range m.ready {
		if c := l.carrier; c.accepts() && c.ctx.Err() == nil {
			rows = append(rows, proto.Link{Kind: c.kind, Address: c.address, Runtime: l.runtime, State: proto.LinkReady})
			onHub = onHub || c.kind == proto.LinkHub
		}
	}
	if m.hubStatus.Kind != "" && !onHub {
		rows = append(rows, m.hubStatus)
	}
	if m.term.paused {
		for i := range rows {
			rows[i].State = proto.LinkPaused
		}
	}
	for _, note := range m.refusals {
		// Whoever was rejected and still runs has tried again by then.
		if time.Since(note.at) < 2*m.timing.Rejected {
			rows = append(rows, note.row)
		}
	}
	slices.SortFunc(rows, func(a, b proto.Link) int {
		return cmp.Or(cmp.Compare(a.Runtime, b.Runtime), cmp.Compare(a.Kind, b.Kind),
			cmp.Compare(a.Address, b.Address), cmp.Compare(a.State, b.State))
	})
	return rows
}

func setFailure(row *proto.Link, cause error) {
	row.State, row.Code, row.Error = proto.LinkConnecting, "", ""
	refused, rejected := rejection(cause)
	switch {
	case refused != nil:
		row.Code, row.Error = refused.Code, refused.Message
	case cause != nil && !errors.Is(cause, errOurselves):
		row.Error = printable(cause.Error())
	}
	if rejected {
		row.State = proto.LinkRejected
	}
}

// noteFailure shows on a row why its last attempt failed, and logs what is new.
func (m *Manager) noteFailure(row *proto.Link, cause error) {
	m.mu.Lock()
	before := *row
	if errors.Is(cause, errPaused) && !m.term.paused {
		cause = nil // The pause is over already.
	}
	setFailure(row, cause)
	after := *row
	m.mu.Unlock()
	if after.Error != before.Error && after.Error != "" {
		m.logFailure(after)
	}
}

func (m *Manager) logFailure(row proto.Link) {
	event, what := m.log.Debug(), "link attempt failed"
	if row.State == proto.LinkRejected {
		event, what = m.log.Warn(), "link rejected"
	}
	event.Str("kind", string(row.Kind)).Str("address", row.Address).Str("peer", row.Runtime).
		Str("code", string(row.Code)).Str("cause", row.Error).Msg(what)
}

func (m *Manager) noteRefusal(c *carrier, peer *proto.Greeting, refused *proto.Error) {
	note := refusalNote{row: proto.Link{Kind: c.kind, Address: c.address, Runtime: peer.Runtime}, key: peer.Key, at: time.Now()}
	setFailure(&note.row, refused)
	repeated := false
	m.update(func() {
		m.refusals = slices.DeleteFunc(m.refusals, func(old refusalNote) bool {
			repeated = repeated || old.row == note.row
			return old.row.Runtime == note.row.Runtime && old.row.Kind == note.row.Kind
		})
		m.refusals = append(m.refusals, note)
		m.refusals = m.refusals[max(len(m.refusals)-maxRefusals, 0):]
	})
	if !repeated {
		m.logFailure(note.row)
	}
}

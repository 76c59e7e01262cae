package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/proto"
)

func init() { register(decodeCommand) }

func decodeCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "decode",
		Short:   "Print the journal entry on standard input as JSON",
		GroupID: groupSidecar,
		Example: `  nats -s "$(meshd url)" stream view MESH_alpha --translate 'meshd decode'`,
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if isTerminal(a.stdin) {
				return usageError{errors.New("decode reads an entry from standard input, as `nats stream view --translate` gives it")}
			}
			raw, err := io.ReadAll(io.LimitReader(a.stdin, proto.MaxEntryBytes+1))
			if err != nil {
				return fmt.Errorf("reading the entry: %w", err)
			}
			entry, err := proto.Open(raw)
			if err != nil {
				return fmt.Errorf("the input is not a journal entry (%w); give the body of one message of a %s stream", err, proto.StreamPrefix+"*")
			}
			data, err := json.Marshal(viewEntry(entry))
			if err != nil {
				return err
			}
			// The nats CLI stands between us and the terminal.
			return a.printJSON(safeJSON(data))
		},
	}
}

type entryView struct {
	Mesh    string `json:"mesh"`
	Runtime string `json:"runtime"`
	Key     string `json:"key"`
	Epoch   uint64 `json:"epoch"`
	Seq     uint64 `json:"seq"`
	Base    uint64 `json:"base"`
	Prev    string `json:"prev"`
	Hash    string `json:"hash"`
	// Verified says that the entry was signed with Key.
	Verified   bool             `json:"verified"`
	Newer      bool             `json:"newer,omitempty"`
	Events     []proto.LogEvent `json:"events,omitempty"`
	Checkpoint *partView        `json:"checkpoint,omitempty"`
}

type partView struct {
	First     uint64          `json:"first"`
	Index     int             `json:"index"`
	Last      bool            `json:"last"`
	Header    *headerView     `json:"header,omitempty"`
	Claims    []proto.Claim   `json:"claims,omitempty"`
	Ended     []proto.Claim   `json:"ended,omitempty"`
	Sessions  []sessionView   `json:"sessions,omitempty"`
	Messages  []proto.Message `json:"messages,omitempty"`
	Acks      []ackView       `json:"acks,omitempty"`
	Forgotten []forgottenView `json:"forgotten,omitempty"`
	Work      []workView      `json:"work,omitempty"`
}

type headerView struct {
	Stamp      proto.Stamp `json:"stamp"`
	At         time.Time   `json:"at"`
	Left       bool        `json:"left,omitempty"`
	Supersedes uint64      `json:"supersedes,omitempty"`
	Heir       bool        `json:"heir,omitempty"`
}

type sessionView struct {
	Name     string         `json:"name"`
	Delivery proto.Delivery `json:"delivery"`
}

type ackView struct {
	ID      string `json:"id"`
	Runtime string `json:"runtime"`
}

type forgottenView struct {
	Runtime string `json:"runtime"`
	Mark    string `json:"mark"`
}

type workView struct {
	Session string   `json:"session"`
	Branch  string   `json:"branch,omitempty"`
	Paths   []string `json:"paths,omitempty"`
}

func viewEntry(e *proto.Sealed) entryView {
	view := entryView{
		Mesh: e.Mesh.String(), Runtime: e.Runtime, Key: e.Key.String(), Epoch: e.Epoch, Seq: e.Seq, Base: e.Base,
		Prev: e.Prev.String(), Hash: e.Hash.String(), Newer: e.Newer,
		Verified: e.Verify(proto.NewSigner([32]byte{})), // verifying uses no private key
		Events:   viewAll(e.Events, e.LogEvent),
	}
	if e.Part != nil {
		view.Checkpoint = viewPart(e.Runtime, e.Part)
	}
	return view
}

func viewPart(runtime string, p *proto.Part) *partView {
	claim := func(c *proto.ClaimRecord) proto.Claim { return viewClaim(runtime, c) }
	view := &partView{
		First: p.First, Index: p.Index, Last: p.Last,
		Claims:   viewAll(p.Claims, claim),
		Ended:    viewAll(p.Ended, claim),
		Sessions: viewAll(p.Sessions, func(s *proto.SessionRecord) sessionView { return sessionView{s.Name, s.Delivery} }),
		Messages: viewAll(p.Messages, func(m *proto.MessageRecord) proto.Message { return viewMessage(runtime, m) }),
		Acks:     viewAll(p.Acks, func(a *proto.AckRecord) ackView { return ackView{a.ID, a.Runtime} }),
		Forgotten: viewAll(p.Forgotten, func(f *proto.ForgottenRecord) forgottenView {
			return forgottenView{f.Runtime, f.Mark.String()}
		}),
		Work: viewAll(p.Work, func(w *proto.Work) workView { return workView{w.Session, w.Branch, w.Paths()} }),
	}
	if h := p.Header; h != nil {
		view.Header = &headerView{Stamp: h.Stamp, At: h.At.Time(), Left: h.Left, Supersedes: h.Supersedes, Heir: h.Heir}
	}
	return view
}

func viewClaim(runtime string, c *proto.ClaimRecord) proto.Claim {
	view := proto.Claim{
		ID: c.ID, Runtime: runtime, State: proto.Waiting, Fence: c.Fence, TTL: proto.Duration(c.TTL), ExpiresAt: c.Expires().Time(),
	}
	if t := c.Terms; t != nil {
		view.Session, view.Paths, view.Mode, view.Note, view.RequestID = t.Session, t.Paths, t.Mode, t.Note, t.RequestID
	}
	if c.Held() {
		view.State = proto.Held
	}
	if end := c.End; end != nil {
		view.State, view.Reason, view.Rival, view.ReleasedAt = proto.Released, end.Reason, end.Rival, end.At.Time()
	}
	return view
}

func viewMessage(runtime string, m *proto.MessageRecord) proto.Message {
	view := proto.Message{ID: m.ID, From: runtime, SentAt: m.At.Time()}
	if l := m.Letter; l != nil {
		view.To, view.Body, view.Notice = l.To.String(), l.Body, l.Notice
		if l.From != "" {
			view.From = proto.Address{Runtime: runtime, Session: l.From}.String()
		}
	}
	return view
}

func viewAll[Record, View any](records proto.List[Record], view func(*Record) View) []View {
	views := make([]View, len(records))
	for i, record := range records {
		views[i] = view(record)
	}
	return views
}

package sim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/proto"
)

// verbosity says how much of a run is told.
type verbosity int

// The levels of detail. Each includes those before it.
const (
	// tellNothing tells nothing, which is much the fastest.
	tellNothing verbosity = iota
	// tellOutcomes tells what sessions and operators are told unasked.
	tellOutcomes
	// tellSteps tells requests, replies, entries, links and faults.
	tellSteps
	// tellFrames tells every frame that arrives.
	tellFrames
)

// story is what happened, in lines.
type story struct {
	detail verbosity
	// traces adds to the outcomes each entry that is written and each ack that is heard.
	traces bool
	lines  []string
}

func (w *world) tells(detail verbosity) bool { return w.story != nil && w.story.detail >= detail }

func (w *world) tell(detail verbosity, h *host, format string, args ...any) {
	if !w.tells(detail) {
		return
	}
	line := h.label + " " + fmt.Sprintf(format, args...)
	if w.tells(tellSteps) {
		line = fmt.Sprintf("%10.6f %s", w.now.Seconds(), line)
	}
	w.story.lines = append(w.story.lines, line)
}

func (w *world) say(h *host, format string, args ...any)  { w.tell(tellOutcomes, h, format, args...) }
func (w *world) note(h *host, format string, args ...any) { w.tell(tellSteps, h, format, args...) }

func (w *world) noteRequest(h *host, c *call) {
	if w.tells(tellSteps) {
		body, _ := json.Marshal(c.body) // Every request is JSON.
		w.note(h, "is asked #%d %s %s", c.id, c.body.Subject(), body)
	}
}

func (w *world) noteReply(h *host, c *call, reply node.Reply) {
	if w.tells(tellSteps) {
		w.note(h, "answers #%d %s", c.id, strings.Join(describeReply(reply), "; "))
	}
}

func (w *world) noteEntry(h *host, r *record) {
	switch {
	case w.tells(tellSteps):
		w.note(h, "writes %v: %s", r.Mark(), r.Summary())
	case r.Seq == 1 && r.before != nil:
		w.say(h, "begins a new epoch")
	case w.story.traces:
		var events []string
		for _, e := range r.Events {
			events = append(events, strings.TrimSpace(string(e.Kind)+" "+e.ID))
		}
		w.say(h, "writes entry %d: %s", r.Seq, cmp.Or(strings.Join(events, ", "), "part of a checkpoint"))
	}
}

// traceAcks tells of the acks in a frame that are for the host that hears it.
func (w *world) traceAcks(h *host, f *proto.Frame) {
	for _, b := range f.Beats {
		if b.To != h.name {
			continue
		}
		report, _ := proto.DecodeReport(b.Report) // The core made it.
		seqs := map[string]uint64{}
		for _, p := range report.Carried() {
			seqs[p.Runtime] = p.Mark.Seq
		}
		w.say(h, "hears %s ack entry %d; %[1]s's own journal ends at %[3]d", b.Runtime, seqs[h.name], seqs[b.Runtime])
	}
}

func (w *world) noteMessage(h *host, m *proto.Message) {
	if w.tells(tellOutcomes) {
		_, session, _ := strings.Cut(m.To, "/")
		w.say(h, "gives %s %s", session, describeMessage(m))
	}
}

func (w *world) noteFrame(to, from *host, f *proto.Frame) {
	if w.story.traces {
		w.traceAcks(to, f)
	}
	if !w.tells(tellFrames) {
		return
	}
	var parts []string
	for _, b := range f.Beats {
		report, _ := proto.DecodeReport(b.Report) // The core made it.
		parts = append(parts, fmt.Sprintf("beat %x of %s to %q %s", b.Count, b.Runtime, b.To, describePositions(report.Carried()))+when(report.Changes != nil, " short"))
	}
	for _, follow := range f.Follows {
		parts = append(parts, fmt.Sprintf("follow %+v", *follow))
	}
	if len(f.Unread) > 0 {
		parts = append(parts, "could not read "+strings.Join(f.Unread, ", "))
	}
	if len(f.Departed) > 0 {
		parts = append(parts, "departed "+describePositions(f.Departed))
	}
	if r := f.Run; r != nil {
		parts = append(parts, fmt.Sprintf("%d entries of %s, more %v, rebase %v", len(r.Entries), r.Runtime, r.More, r.Rebase))
	}
	w.tell(tellFrames, to, "hears from %s: %s", from.label, strings.Join(parts, "; "))
}

func describePositions(positions []*proto.Position) string {
	var parts []string
	for _, p := range positions {
		text := fmt.Sprintf("%s(%x)@%v", p.Runtime, p.Key[:1], p.Mark) + when(p.Bare, " bare") + when(p.Forked, " forked") + when(p.Heir, " heir")
		if p.Departure != nil {
			text += fmt.Sprintf(" departed%+v", *p.Departure)
		}
		parts = append(parts, text)
	}
	return "[" + strings.Join(parts, ", ") + "]"
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

func describeClaim(c *proto.Claim) string {
	return fmt.Sprintf("%s %s %s%s: %s", c.ID, c.Owner(), strings.Join(c.Paths, ","), when(c.Mode != proto.Exclusive, " "+string(c.Mode)), c.State) +
		when(c.Reason != "" && c.Reason != proto.ReasonReleased, " as "+string(c.Reason)) + when(c.Rival != "", ", rival "+c.Rival) + when(c.OfferedTo != "", ", offered to "+c.OfferedTo)
}

func describeMessage(m *proto.Message) string {
	switch n := m.Notice; {
	case n == nil:
		return fmt.Sprintf("%s from %s: %s", m.ID, m.From, m.Body)
	case n.Kind == proto.NoticeOfferLapsed:
		return fmt.Sprintf("a notice: %s did not accept %s", n.To, n.Claim)
	case n.Kind == proto.NoticeMessageReturned:
		return fmt.Sprintf("a notice: %s to %s came back: %s", n.Message, n.To, m.Body)
	default:
		return fmt.Sprintf("a notice: %s ended as %s%s", n.Claim, n.Reason, when(n.Rival != "", " to "+n.Rival))
	}
}

func describeUnseen(unseen []string) string {
	return when(len(unseen) > 0, ", unseen by "+strings.Join(unseen, " "))
}

func describeVoters(reply *proto.VotersReply) string {
	var voters []string
	for _, v := range reply.Voters {
		voters = append(voters, v.Name+when(v.State != proto.Voting, " "+string(v.State)))
	}
	text := "voters: " + cmp.Or(strings.Join(voters, ", "), "none") + when(!reply.Reachable, "; no majority") +
		when(len(reply.Protected) > 0, "; protected: "+strings.Join(reply.Protected, " "))
	for _, change := range reply.Changes {
		text += "; " + change.By + " proposes " + strings.Join(change.Voters, ", ")
	}
	return text + describeUnseen(reply.UnseenBy)
}

func describeReply(reply node.Reply) (lines []string) {
	switch body := reply.Body.(type) {
	case nil:
		line := "refused " + string(reply.Err.Code) + when(reply.Err.Reason != "", " ("+string(reply.Err.Reason)+")")
		for _, c := range reply.Err.Conflicts {
			line += fmt.Sprintf(", %s is %s", c.ID, c.State)
		}
		return []string{line}
	case *proto.ClaimReply:
		if !body.LockedUntil.IsZero() {
			return []string{describeClaim(&body.Claim) + ", locked" + when(len(body.ExposedTo) > 0, ", exposed to "+strings.Join(body.ExposedTo, " "))}
		}
		return []string{describeClaim(&body.Claim) + describeUnseen(body.UnseenBy) + when(!body.ExclusiveUntil.IsZero(), ", confirmed by all")}
	case *proto.HandoverReply:
		return []string{describeClaim(&body.Claim) + describeUnseen(body.UnseenBy)}
	case *proto.GetReply:
		return []string{describeClaim(&body.Claim)}
	case *proto.SendReply:
		return []string{body.Message.ID + " accepted" + describeUnseen(body.UnseenBy)}
	case *proto.WriteReply:
		return []string{"done" + when(body.Released > 0, fmt.Sprintf(", %d released", body.Released)) + describeUnseen(body.UnseenBy)}
	case *proto.VotersReply:
		return []string{describeVoters(body)}
	case *proto.TouchReply:
		return []string{fmt.Sprintf("%d renewed", body.Renewed)}
	case *proto.SessionReply:
		return []string{fmt.Sprintf("open, %d pending", body.Pending)}
	case *proto.FlushReply:
		return []string{fmt.Sprintf("%d flushed, %d remaining", body.Flushed, body.Remaining)}
	case *proto.AckReply:
		return []string{fmt.Sprintf("%d acknowledged, %d remaining", body.Acked, body.Remaining)}
	case *proto.StateReply:
		var members []string
		for _, row := range body.Runtimes[1:] {
			members = append(members, row.Name+" "+string(row.State)+when(strings.HasPrefix(row.Via, "relay"), " by "+row.Via))
		}
		lines = []string{"members: " + strings.Join(members, ", ") + when(len(members) == 0, "none")}
		for i := range body.Claims {
			lines = append(lines, describeClaim(&body.Claims[i]))
		}
	case *proto.CheckReply:
		for i := range body.Conflicts {
			lines = append(lines, describeClaim(&body.Conflicts[i]))
		}
	case *proto.MessagesReply:
		for i := range body.Messages {
			lines = append(lines, describeMessage(&body.Messages[i]))
		}
	case *proto.DoctorReply:
		for _, f := range body.Findings {
			lines = append(lines, fmt.Sprintf("%s %s: %s", f.Severity, f.Code, f.Runtime))
		}
	}
	if len(lines) == 0 {
		return []string{"nothing"}
	}
	return lines
}

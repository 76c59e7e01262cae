package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/meshd/meshd/proto"
)

func (a *app) printEvent(event *proto.LogEvent) error {
	if a.json {
		return printValue(a, event)
	}
	return a.print(describeEvent(event))
}

func describeEvent(e *proto.LogEvent) string {
	var details []string
	add := func(format, value string) {
		if value != "" {
			details = append(details, fmt.Sprintf(format, value))
		}
	}
	add("%s", e.Claim+e.Message)
	add("%s", e.Session)
	add("on %s", e.Branch)
	add("%s", e.Peer)
	if add("%s", strings.Join(e.Voters, ", ")); e.Kind == proto.VotersProposed || e.Kind == proto.VotersSettled {
		add("protecting %s", few(e.Paths))
	} else {
		add("%s", few(e.Paths))
	}
	if !e.LockedUntil.IsZero() {
		add("locked until %s", e.LockedUntil.Local().Format(time.TimeOnly))
	}
	// A sidecar of the first release passes a refusal on without its cause and its count.
	if e.Kind == proto.ClaimRefused && e.Count > 0 {
		add("(%s)", describeRefusal(e))
	} else {
		add("%s", cmp.Or(string(e.Reason), string(e.Delivery), string(e.Mode)))
	}
	if e.TTL != 0 {
		add("for %s", span(time.Duration(e.TTL)))
	}
	add("from %s", e.HandedFrom)
	add("to %s", e.Rival+e.To+e.HandedTo)
	add("of %s", e.Holder)
	add("by %s", e.By)
	add("(invite %s)", e.Invite)
	add("unseen by %s", few(e.UnseenBy))
	add(`"%s"`, excerpt(e.Note+e.Body))
	line := fmt.Sprintf("%s  %-12s  %-17s  %s",
		e.At.Local().Format(time.DateTime), fmt.Sprintf("%s#%d", e.Runtime, e.Seq), e.Kind, strings.Join(details, " "))
	return safe(strings.TrimRight(line, " ")) + "\n"
}

// describeRefusal says why there was a refusal, what made it, and how often.
func describeRefusal(e *proto.LogEvent) string {
	var parts []string
	switch who := few(e.InTheWay); {
	case e.Session == "":
		parts = []string{"too many to list"}
	case proto.Code(e.Reason) == proto.Stale:
		parts = []string{"its checkout lacked changes of " + cmp.Or(who, "the trunk")}
	case who != "":
		parts = []string{who + " in the way"}
	default:
		parts = []string{strings.TrimSpace(string(e.Reason) + " " + string(e.Why))}
	}
	if e.Via != "" {
		parts = append(parts, "by the "+e.Via)
	}
	switch first := e.FirstAt.Local().Format(time.TimeOnly); {
	case e.Count > 1:
		parts = append(parts, fmt.Sprintf("%d times since %s", e.Count, first))
	case e.At.Sub(e.FirstAt) > time.Second:
		parts = append(parts, "at "+first)
	}
	return strings.Join(parts, ", ")
}

func excerpt(text string) string {
	const longest = 80
	if runes := []rune(text); len(runes) > longest {
		return string(runes[:longest]) + "..."
	}
	return text
}

func (a *app) sayIncomplete(req *proto.EventsRequest, page *proto.EventsReply) {
	if page.Earlier && (req.Since != "" || len(page.Events) < req.Limit) {
		a.warnf("these are the latest %d; --all prints every one", len(page.Events))
	}
	if len(page.Trimmed) > 0 {
		a.warnf("earlier events of %s are no longer kept", safe(few(page.Trimmed)))
	}
	for _, line := range describeIncomplete(page.Incomplete) {
		a.warnf("%s", line)
	}
}

// describeIncomplete gives one safe line for each cause, with the latest time that it affects.
func describeIncomplete(lacks []proto.Incomplete) (lines []string) {
	for _, cause := range []struct {
		lack proto.Lack
		text string
	}{
		{proto.LackTrimmed, "are not kept here: they were trimmed, or never fetched"},
		{proto.LackNewEpoch, "were lost when the journal began anew"},
		{proto.LackDeparted, "are not kept, as those of a runtime that has departed"},
		{proto.LackUnsearched, "were not searched; give --until that time to read on"},
	} {
		var names []string
		var before time.Time
		for _, lack := range lacks {
			if lack.Cause != cause.lack {
				continue
			}
			if names = append(names, lack.Runtime); lack.Before.After(before) {
				before = lack.Before
			}
		}
		if cause.lack == proto.LackUnsearched {
			before = before.Add(time.Second - 1) // or reading on would skip the rest of that second
		}
		when := ""
		if !before.IsZero() {
			when = " before " + before.Local().Format(time.DateTime)
		}
		if len(names) > 0 {
			lines = append(lines, safe(fmt.Sprintf("events of %s%s %s", few(names), when, cause.text)))
		}
	}
	return lines
}

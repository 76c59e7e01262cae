package main

import (
	"fmt"
	"strings"

	"github.com/meshd/meshd/proto"
)

// mostNamed is the longest list that a sentence gives in full.
const mostNamed = 4

// few names the first few of some paths or runtimes, and counts the rest.
func few(names []string) string {
	if len(names) > mostNamed {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:mostNamed-1], ", "), len(names)-mostNamed+1)
	}
	return strings.Join(names, ", ")
}

func claimState(c *proto.Claim) string {
	if c.Reason != "" && c.Reason != proto.ReasonReleased {
		return fmt.Sprintf("%s (%s)", c.State, c.Reason)
	}
	if c.BrokenBy != "" {
		return fmt.Sprintf("%s (broken)", c.State)
	}
	if c.OfferedTo != "" {
		return fmt.Sprintf("%s (offered to %s)", c.State, c.OfferedTo)
	}
	return string(c.State)
}

func claimTable(claims []proto.Claim) string {
	rows := [][]string{{"CLAIM", "OWNER", "STATE", "MODE", "EXPIRES", "PATHS", "NOTE"}}
	for _, c := range claims {
		rows = append(rows, []string{
			c.ID, c.Owner().String(), claimState(&c), string(c.Mode), relative(c.ExpiresAt), few(c.Paths), c.Note,
		})
	}
	return table(rows)
}

// holding says in one safe line who holds a claim, why, and for how long.
func holding(c *proto.Claim) string {
	verb := "holds"
	if c.State == proto.Waiting {
		verb = "waits for"
	}
	note := ""
	if c.Note != "" {
		note = fmt.Sprintf(` ("%s")`, c.Note)
	}
	fate := ""
	if c.BrokenBy != "" {
		fate = ", and was broken by " + c.BrokenBy
	} else if c.OfferedTo != "" {
		fate = ", and is offered to " + c.OfferedTo
	}
	return safe(fmt.Sprintf("%s %s %s%s; claim %s expires %s%s", c.Owner(), verb, few(c.Paths), note, c.ID, relative(c.ExpiresAt), fate))
}

// nobodyToAsk says in one safe line why a departed holder gets no message.
func nobodyToAsk(c *proto.Claim) string {
	text := fmt.Sprintf("runtime %s has left or is forgotten, so it takes no messages; its claim %s expires %s", c.Runtime, c.ID, relative(c.ExpiresAt))
	if !c.Lock {
		text += "; " + proto.WayOut(c.ID)
	}
	return safe(text)
}

// unseen says in plain words who has not confirmed a write, and what follows.
func unseen(names []string, consequence string) string {
	if len(names) == 0 {
		return ""
	}
	list := safe(few(names))
	if len(names) > mostNamed {
		list += " (see `meshd status --all`)"
	}
	return fmt.Sprintf("Not yet seen by %s. %s\n", list, consequence)
}

const (
	unseenClaim   = "Until it arrives there, the same paths can be claimed there too."
	unseenLock    = "The same paths can be claimed there without a lock, unless they are protected; see `meshd voters`."
	unseenRenewal = "Until it arrives there, the claim can lapse there at its earlier expiry."
	unseenWrite   = "It is stored here, and is passed on as soon as there is a link."
)

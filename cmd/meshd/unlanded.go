package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/meshd/meshd/internal/checkout"
	"github.com/meshd/meshd/internal/guard"
	"github.com/meshd/meshd/proto"
)

// mostChangesNamed is how many files of one worker a warning names, and how many workers.
const mostChangesNamed = 8

// worktreeHere returns the session of the current worktree, whichever session a command acts as.
func worktreeHere() string {
	if c, ok := checkout.Find("."); ok {
		return c.Session()
	}
	return ""
}

// describeLacks says what a check or a claim has found the checkout to lack, if anything.
func (a *app) describeLacks(lacks []proto.Unlanded, notes []string) (text string) {
	if len(lacks) > 0 {
		text = "This checkout lacks changes to these paths:\n" + a.describeUnlanded(lacks)
	}
	return text + describeNotes(notes)
}

func describeNotes(notes []string) (text string) {
	for _, note := range notes {
		text += "Note: " + safe(note) + ".\n"
	}
	return text
}

// describeUnlanded names the changes of each worker, and the command that comes next.
func (a *app) describeUnlanded(lacks []proto.Unlanded) string {
	var groups [][]proto.Unlanded
	for _, u := range lacks {
		i := slices.IndexFunc(groups, func(group []proto.Unlanded) bool {
			g := group[0]
			return g.Session == u.Session && g.Branch == u.Branch && g.State == u.State && slices.Equal(g.Command, u.Command)
		})
		if i < 0 {
			i, groups = len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], u)
	}
	var text strings.Builder
	for _, group := range groups[:min(len(groups), mostChangesNamed)] {
		text.WriteString(safe(whoseChange(&group[0])) + "\n")
		for _, u := range group[:min(len(group), mostChangesNamed)] {
			text.WriteString("    " + safe(whichChange(&u)) + "\n")
		}
		if more := len(group) - mostChangesNamed; more > 0 {
			fmt.Fprintf(&text, "    and %d more\n", more)
		}
		text.WriteString("  " + safe(a.howToGet(&group[0])) + "\n")
	}
	if len(groups) > mostChangesNamed {
		text.WriteString("There is more: see `meshd work`.\n")
	}
	return text.String()
}

func whoseChange(u *proto.Unlanded) string {
	branch := cmp.Or(u.Branch, "a detached HEAD")
	text := fmt.Sprintf("%s has %s changes on %s", u.Session, u.State, branch)
	if u.State == proto.OnTrunk {
		if text = "The trunk, " + branch + ", has changes"; u.Session != "" {
			text += " from " + u.Session
		}
	}
	if u.Unverified {
		text += ", which this checkout may have already"
	}
	return text + ":"
}

func whichChange(u *proto.Unlanded) string {
	words := []string{"changed"}
	if u.Deleted {
		words[0] = "deleted or renamed"
	}
	if !u.At.IsZero() {
		words = append(words, relative(u.At))
	}
	if u.Author != "" {
		words = append(words, "by "+u.Author)
	}
	if u.Commit != "" {
		words = append(words, fmt.Sprintf("in %.8s", u.Commit))
	}
	return fmt.Sprintf("%s (%s)", u.Path, strings.Join(words, " "))
}

func (a *app) howToGet(u *proto.Unlanded) string {
	if len(u.Command) > 0 {
		words := make([]string, len(u.Command))
		for i, word := range u.Command {
			words[i] = guard.Quote(word)
		}
		return "To get them:  " + strings.Join(words, " ")
	}
	question := "please push " + cmp.Or(u.Branch, "your commits")
	if u.State == proto.Uncommitted || u.Unverified {
		question = "when will your changes land?"
	}
	return fmt.Sprintf("To ask for them:  meshd send%s %s %s", a.sameFlags(), guard.Quote(u.Session), guard.Quote(question))
}

// staleWarning tells a model what its copy lacks, with the words of other workers made harmless.
func (a *app) staleWarning(stale guard.Stale) string {
	var shown []proto.Unlanded
	for _, u := range stale.Lacks[:min(len(stale.Lacks), mostChangesNamed)] {
		u.Path, u.Branch, u.Author, u.Command = inert(u.Path), inert(u.Branch), inert(u.Author), slices.Clone(u.Command)
		u.State = proto.WorkState(inert(string(u.State)))
		if slices.ContainsFunc(u.Command, func(word string) bool { return word != inert(word) }) {
			u.Command = []string{"git", "merge", u.Commit}
		}
		shown = append(shown, u)
	}
	next := "The edit is not stopped. Get those changes soon, or expect a conflict when the two are merged."
	switch stale.Policy {
	case guard.StopOnce:
		next = "The edit was not made. Get those changes first if you can, and read the file again. Or repeat the edit as it is: it will not be stopped twice."
	case guard.Refuse:
		next = "The edit was not made, and is refused until this checkout has those changes (git config meshd.stale). Get them, work on other files, or tell the user."
	}
	return "meshd: your copy of this file is stale: others have changed it, and this checkout lacks their changes.\n\n" + a.describeUnlanded(shown) + "\n" + next
}

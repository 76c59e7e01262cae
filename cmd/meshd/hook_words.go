package main

import (
	"slices"
	"strings"

	"github.com/meshd/meshd/internal/guard"
	"github.com/meshd/meshd/proto"
)

// mostBlockBytes bounds the list of holders that a model reads.
const mostBlockBytes = 2000

// inert returns another worker's words so that they cannot pass for anything else.
func inert(text string) string {
	quoted, _ := guard.Quoted(text, 250)
	return quoted[1 : len(quoted)-1]
}

// forModel returns as many blocks as fit, with the words of other workers made harmless.
func forModel(blocks []guard.Block) (shown []guard.Block, more bool) {
	size := 0
	counted := func(text string) string {
		text = inert(text)
		size += len(text) + len(`""`)
		return text
	}
	each := func(texts []string) (out []string) {
		for _, text := range texts[:min(len(texts), mostNamed)] {
			out = append(out, counted(text))
		}
		more = more || len(texts) > mostNamed
		return out
	}
	for _, block := range blocks {
		size += 200 // the rest of its line
		block.Claim.Note, block.Claim.Paths, block.Files = counted(block.Claim.Note), each(block.Claim.Paths), each(block.Files)
		if size > mostBlockBytes && len(shown) > 0 {
			return shown, true
		}
		shown = append(shown, block)
	}
	return shown, more
}

// denial tells a model why it may not edit, and what it can do.
func (a *app) denial(blocks []guard.Block) string {
	why, next := "another session holds this file", "Meanwhile, work on other files or tell the user."
	if !slices.ContainsFunc(blocks, func(b guard.Block) bool { return b.Claim.State != proto.Waiting }) {
		why = "another session is next in line for this file"
		next += " If it waits for files that you hold, commit or release them."
	}
	return "meshd: " + why + ", so do not change it by any other means either.\n\n" + a.describeBlocks(forModel(blocks)) + next
}

func (a *app) trespassWarning(blocks []guard.Block) string {
	return "meshd: that command changed files that another session holds. Undo your change to them, or agree on it with the holder; " +
		"until then a commit of them is refused.\n\n" + a.describeBlocks(forModel(blocks))
}

func sharedFileWarning(blocks []guard.Block) string {
	var text strings.Builder
	text.WriteString("meshd: warning: another agent in this same checkout is working on this file, and you could overwrite its changes.\n\n")
	shown, _ := forModel(blocks)
	for _, block := range shown {
		text.WriteString(holding(&block.Claim) + "\n    " + strings.Join(block.Files, "\n    ") + "\n")
	}
	return text.String() + "\nThe edit was not made. Work on other files, or ask the user. If you are sure, read the file again and repeat the edit: it will not be stopped twice."
}

package unlanded

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/meshd/meshd/proto"
)

const localRefs, remoteRefs = "refs/heads/", "refs/remotes/"

// trunk is the branch on which work lands, here and on its remote.
type trunk struct {
	// name is the branch's, without a remote. It is empty if there is no trunk.
	name, remote string
	// local and pushed are the two heads. Either may be empty.
	local, pushed string
	// tips are those of the two that the other does not contain, the local one first.
	tips []tip
	// at is the time of the last commit that is pushed.
	at proto.Micros
}

// tip is a head of the trunk, and the name by which git finds it.
type tip struct{ ref, head string }

func (t *trunk) heads() (heads []string) {
	for _, tip := range t.tips {
		heads = append(heads, tip.head)
	}
	return heads
}

// findTrunk takes the configured branch, else the remote's default, else main or master. The
// note says if there is none, or not the one that was configured.
func (o *objects) findTrunk(ctx context.Context, refs map[string]ref, configured string) (t trunk, note string, err error) {
	remote := mainRemote(refs)
	named := func(remote, name string) trunk {
		pushed := refs[remoteRefs+remote+"/"+name]
		return trunk{name: name, remote: remote, local: refs[localRefs+name].head, pushed: pushed.head, at: pushed.at}
	}
	configured = strings.TrimPrefix(strings.TrimPrefix(strings.TrimSpace(configured), localRefs), remoteRefs)
	choices := []trunk{named(remote, configured)}
	if itsRemote, name, _ := strings.Cut(configured, "/"); refs[remoteRefs+configured].head != "" {
		choices = append(choices, named(itsRemote, name))
	}
	ownChoices := len(choices)
	byDefault := strings.TrimPrefix(refs[remoteRefs+remote+"/HEAD"].target, remoteRefs+remote+"/")
	choices = append(choices, named(remote, byDefault), named(remote, "main"), named(remote, "master"))

	switch i := slices.IndexFunc(choices, func(t trunk) bool { return t.local != "" || t.pushed != "" }); {
	case i < 0 && len(refs) == 0:
		return trunk{}, "", nil // each worktree says that it has no commit
	case i < 0:
		return trunk{}, "this clone has no trunk, so committed work is not reported; name one with `git config meshd.trunk BRANCH`", nil
	case i >= ownChoices && configured != "":
		t, note = choices[i], fmt.Sprintf("meshd.trunk is %.100q, which is no branch, so %s is taken for the trunk", configured, choices[i].name)
	default:
		t = choices[i]
	}
	local, pushed := tip{t.name, t.local}, tip{t.remote + "/" + t.name, t.pushed}
	fork, err := o.forkPoint(ctx, t.local, without([]string{t.pushed}, func(head string) bool { return head == "" }))
	switch {
	case t.pushed == "" || fork == t.pushed:
		t.tips = []tip{local}
	case t.local == "" || fork == t.local:
		t.tips = []tip{pushed}
	default:
		t.tips = []tip{local, pushed}
	}
	return t, note, err
}

// mainRemote returns origin if it has branches here, and otherwise the first remote that does.
func mainRemote(refs map[string]ref) (first string) {
	for _, name := range slices.Sorted(maps.Keys(refs)) {
		if rest, ok := strings.CutPrefix(name, remoteRefs); ok {
			remote, _, _ := strings.Cut(rest, "/")
			if first = cmp.Or(first, remote); remote == "origin" {
				return remote
			}
		}
	}
	return cmp.Or(first, "origin")
}

package main

import (
	"context"
	"fmt"
	"log"
	"slices"
	"strings"
)

const (
	// agentsInGroup is how many commits in a row are played from one base.
	agentsInGroup = 8
	// pathsInClaim keeps the changes of a whole group within one answer.
	pathsInClaim = 25
)

// tally is what came of a replay.
type tally struct {
	merges, conflicts, warnedOf int
	// warnings counts the files that agents were warned of. Nobody else had changed those in falseAlarms.
	warnings, falseAlarms int
}

// replayRow plays a repository's history as agents that start from one base, and take turns.
// Each claims the files of one commit, makes that commit's edits on its own branch, and releases.
// Then the branches are merged in order.
func replayRow(ctx context.Context, l *lab) error {
	d := &desk{lab: l, ctx: ctx}
	commits := strings.Fields(d.git(".", "-C", l.repo, "rev-list", "--first-parent", "--reverse", fmt.Sprint("--max-count=", l.commits+1), l.rev, "--"))
	if d.err == nil && len(commits) < 3 {
		return fmt.Errorf("%s has too few commits to replay; name another with -repo", l.repo)
	}
	heedless, advised := d.replay("heedless", commits, false), d.replay("advised", commits, true)
	if d.err != nil {
		return d.err
	}
	counted := func(n int, label string) figure {
		return figure{samples{float64(n)}, func(v float64) string { return fmt.Sprint(v) }, label}
	}
	work := fmt.Sprintf("%d commits up to %.7s, as groups of %d agents", heedless.merges, commits[len(commits)-1], agentsInGroup)
	l.report.compare(work+": merges that conflict", counted(heedless.conflicts, ""), counted(heedless.merges, "merges"), target{})
	l.report.compare("conflicts that were warned of before the first edit", counted(heedless.warnedOf, ""), counted(heedless.conflicts, "conflicts"), atLeast(1))
	l.report.compare("false alarms: warnings on a file that nobody else changed",
		counted(heedless.falseAlarms+advised.falseAlarms, ""), counted(heedless.warnings+advised.warnings, "warnings in both runs"), atMost(0))
	l.report.bound("merges that conflict when agents take the advice", counted(advised.conflicts, ""), atMost(0))
	return nil
}

// replay plays all but the first of some commits in a new clone.
func (d *desk) replay(clone string, commits []string, takeAdvice bool) (t tally) {
	d.git(".", "clone", "-q", "--no-checkout", d.repo, clone)
	d.git(clone, "remote", "remove", "origin")
	for i := 0; i < len(commits)-1 && d.err == nil; i += agentsInGroup {
		d.git(clone, "checkout", "-qf", "-B", "main", commits[i])
		for branch := range strings.FieldsSeq(d.git(clone, "for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads")) {
			if branch != "main" {
				d.git(clone, "branch", "-qD", branch)
			}
		}
		if i == 0 {
			d.serve(clone)
		}
		d.playGroup(clone, commits[i+1:min(len(commits), i+1+agentsInGroup)], takeAdvice, &t)
	}
	return t
}

func (d *desk) playGroup(clone string, commits []string, takeAdvice bool, t *tally) {
	agent := func(i int) string { return fmt.Sprintf("%s-%.7s", clone, commits[i]) }
	for i := range commits {
		d.git(clone, "worktree", "add", "-q", "-b", agent(i), d.path(agent(i)), "main")
	}
	// changed has the files that agents have changed so far, as git tells it.
	changed, warned := map[string]bool{}, make([][]string, len(commits))
	for i, commit := range commits {
		files := d.names(clone, "diff-tree", "-r", "-z", "--name-only", commit+"^", commit)
		for some := range slices.Chunk(files, pathsInClaim) {
			for _, u := range d.lacks(agent(i), "claim", some...) {
				warned[i] = append(warned[i], u.Path)
			}
		}
		for _, file := range slices.Compact(slices.Sorted(slices.Values(warned[i]))) {
			if t.warnings++; !changed[file] {
				t.falseAlarms++
				log.Printf("%s had a false alarm on %s", agent(i), file)
			}
		}
		if takeAdvice {
			d.takeAdvice(agent(i), commit, files, t)
		}
		// Where the commit rewrites lines that this copy lacks, the agent writes its own.
		_, failure := d.try(agent(i), "git", "cherry-pick", "--no-commit", "--mainline=1", "-Xtheirs", "-Xno-renames", commit)
		d.conclude(agent(i), commit, failure)
		for _, file := range d.names(agent(i), "diff-tree", "-r", "-z", "--name-only", "HEAD^", "HEAD") {
			changed[file] = true
		}
		d.meshd(agent(i), "release", "--all")
	}
	for i, commit := range commits {
		_, failure := d.try(clone, "git", "merge", "--no-ff", "--no-commit", agent(i))
		conflicts := d.conclude(clone, commit, failure)
		if t.merges++; len(conflicts) > 0 {
			t.conflicts++
			if unwarned := slices.DeleteFunc(conflicts, func(file string) bool { return slices.Contains(warned[i], file) }); len(unwarned) > 0 {
				log.Printf("%s was not warned of the conflict in %q", agent(i), unwarned)
			} else {
				t.warnedOf++
			}
		}
		d.git(clone, "worktree", "remove", "--force", d.path(agent(i)))
	}
}

// takeAdvice runs the commands that meshd gives, until the worktree lacks nothing of some files.
func (d *desk) takeAdvice(dir, commit string, files []string, t *tally) {
	for some := range slices.Chunk(files, pathsInClaim) {
		for tries := 0; d.err == nil; tries++ {
			lacks := d.lacks(dir, "check", some...)
			if len(lacks) == 0 {
				break
			}
			command := lacks[0].Command
			if len(command) == 0 || tries == agentsInGroup {
				d.err = fmt.Errorf("%s cannot get %+v", dir, lacks[0])
				return
			}
			if _, failure := d.try(dir, command[0], command[1:]...); failure != nil {
				t.conflicts++
				log.Printf("%s took the advice %q, and met a conflict in %q", dir, command, d.conclude(dir, commit, failure))
			}
		}
	}
}

// conclude commits a merge or a pick. It returns the files that conflicted, and settles each as commit has it.
func (d *desk) conclude(dir, commit string, failure error) (conflicts []string) {
	if conflicts = d.names(dir, "diff", "-z", "--name-only", "--diff-filter=U"); len(conflicts) == 0 && d.err == nil {
		d.err = failure
	}
	for _, file := range conflicts {
		if _, absent := d.try(dir, "git", "checkout", commit, "--", file); absent != nil {
			d.git(dir, "rm", "-qf", "--", file)
		}
	}
	d.git(dir, "commit", "-q", "--allow-empty", "-m", commit)
	return conflicts
}

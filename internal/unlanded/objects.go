package unlanded

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/meshd/meshd/proto"
)

// mostCommits bounds the history that is read between two commits.
const mostCommits = 1000

// objects answers questions about commits and blobs. It asks git each question once.
type objects struct {
	git
	forks     memo[string, string]
	ancestors memo[[2]string, bool]
	histories memo[[2]string, *history]
	diffs     memo[[2]string, []*proto.Change]
	files     memo[[2]string, proto.Version]
	contents  memo[string, content]
	merges    memo[[2]string, proto.Merge]
}

// forkPoint returns the latest commit that head shares with the others, or "" if there is none.
func (o *objects) forkPoint(ctx context.Context, head string, others []string) (string, error) {
	switch {
	case head == "" || len(others) == 0:
		return "", nil
	case slices.Contains(others, head):
		return head, nil
	}
	args := append([]string{"merge-base", head}, others...)
	return o.forks.once(strings.Join(args, " "), func() (string, int, error) {
		out, err := o.output(ctx, args...)
		if exitedWith(err, statusNo) {
			err = nil
		}
		return strings.TrimSpace(out), 1, err
	})
}

// isAncestor reports whether tip is commit, or descends from it. This clone may lack commit.
func (o *objects) isAncestor(ctx context.Context, commit, tip string) (bool, error) {
	if commit == tip || !isID(commit) {
		return commit == tip, nil
	}
	return o.ancestors.once([2]string{commit, tip}, func() (bool, int, error) {
		_, err := o.output(ctx, "merge-base", "--is-ancestor", commit, tip)
		if exitedWith(err, statusNo, statusFatal) {
			return false, 1, nil
		}
		return true, 1, err
	})
}

// hasCommit reports whether this clone has a commit. A fetch can change that, so it always asks.
func (o *objects) hasCommit(ctx context.Context, id string) bool {
	if !isID(id) {
		return false
	}
	_, err := o.output(ctx, "cat-file", "-e", id+"^{commit}")
	return err == nil
}

// history is what the commits after some base have done, newest first.
type history struct {
	commits []string
	steps   map[string][]step
}

// step is what one commit did to one file. A merge has one if it differs from all its parents.
type step struct {
	commit, author string
	at             proto.Micros
	from, to       proto.Version
}

// made returns the latest step that gave a file a version.
func (h *history) made(path string, version proto.Version) (step, bool) {
	for _, s := range h.steps[path] {
		if s.to == version {
			return s, true
		}
	}
	return step{}, false
}

// history reads the commits that tip has and base lacks.
func (o *objects) history(ctx context.Context, base, tip string) (*history, error) {
	if base == "" || base == tip {
		return &history{}, nil
	}
	return o.histories.once([2]string{base, tip}, func() (*history, int, error) {
		out, err := o.output(ctx, slices.Concat(
			[]string{"log", "--topo-order", "-c", "--no-show-signature", "--no-color", "--format=%H %ct %an", "--max-count=" + strconv.Itoa(mostCommits)},
			rawDiff, []string{tip, "^" + base, "--"})...)
		h, by := &history{steps: map[string][]step{}}, step{}
		parseRaw(out, func(heading string) {
			var seconds string
			by.commit, heading, _ = strings.Cut(heading, " ")
			seconds, by.author, _ = strings.Cut(heading, " ")
			by.at, h.commits = unixTime(seconds), append(h.commits, by.commit)
		}, func(path string, from, to proto.Version) {
			by.from, by.to = from, to
			h.steps[path] = append(h.steps[path], by)
		})
		return h, len(out) / 40, err
	})
}

// changes returns the difference between base and head, in order of path. The caller must
// not modify it.
func (o *objects) changes(ctx context.Context, base, head string) ([]*proto.Change, error) {
	if base == "" || base == head {
		return nil, nil
	}
	return o.diffs.once([2]string{base, head}, func() (changes []*proto.Change, _ int, _ error) {
		h, err := o.history(ctx, base, head)
		if err != nil {
			return nil, 0, err
		}
		out, err := o.output(ctx, slices.Concat([]string{"diff-tree", "-r"}, rawDiff, []string{base, head})...)
		parseRaw(out, func(string) {}, func(path string, from, to proto.Version) {
			change := &proto.Change{Path: path, State: proto.Committed, From: from, To: to, Commit: head}
			if s, ok := h.made(path, to); ok {
				change.Commit, change.At = s.commit, s.at
			}
			changes = append(changes, change)
		})
		return changes, len(out) / 40, err
	})
}

// rawDiff has git print whole ids, and a rename as a deletion and an addition.
var rawDiff = []string{"--raw", "-z", "--no-abbrev", "--no-renames", "--ignore-submodules=none"}

// parseRaw reads git's raw diffs. A file's record has a colon, a mode and an id for each
// parent, then the file's own mode and id, and is followed by its path.
func parseRaw(out string, heading func(string), file func(path string, from, to proto.Version)) {
	for rest := records(out); len(rest) > 0; rest = rest[1:] {
		record := strings.TrimLeft(rest[0], "\n")
		parents := len(record) - len(strings.TrimLeft(record, ":"))
		switch words := strings.Fields(record[parents:]); {
		case record == "":
		case parents == 0:
			heading(record)
		case len(words) == 2*parents+3 && len(rest) > 1:
			rest = rest[1:]
			modes, ids := words[:parents+1], words[parents+1:]
			file(rest[0], versionOf(modes[0], ids[0]), versionOf(modes[parents], ids[parents]))
		}
	}
}

const modeAbsent, modeSubmodule = "000000", "160000"

func versionOf(mode, id string) proto.Version {
	if mode == modeAbsent {
		return proto.Version{}
	}
	return proto.Version{Mode: mode, Blob: id}
}

func unixTime(seconds string) proto.Micros {
	n, _ := strconv.ParseInt(seconds, 10, 64) // zero means that it is not known
	return microsOf(time.Unix(n, 0))
}

func microsOf(t time.Time) proto.Micros { return proto.Micros(t.UnixMicro()) }

// versions returns the version of each path in a commit.
func (o *objects) versions(ctx context.Context, commit string, paths []string) (map[string]proto.Version, error) {
	found := make(map[string]proto.Version, len(paths))
	var unknown []string
	for _, path := range paths {
		var ok bool
		if found[path], ok = o.files.get([2]string{commit, path}); !ok {
			unknown = append(unknown, path)
		}
	}
	if len(unknown) == 0 {
		return found, nil
	}
	args := []string{"ls-tree", "-r", "-z", "--full-tree", commit, "--"}
	if len(unknown) <= mostPathspecs {
		args = append(args, unknown...)
	}
	out, err := o.output(ctx, args...)
	if err != nil {
		return nil, err
	}
	for _, record := range records(out) {
		entry, path, _ := strings.Cut(record, "\t")
		if _, wanted := found[path]; wanted {
			words := strings.Fields(strings.Clone(entry)) // mode, type and id
			found[path] = versionOf(words[0], words[len(words)-1])
		}
	}
	for _, path := range unknown {
		o.files.put([2]string{commit, path}, found[path], 1)
	}
	return found, nil
}

// merge says whether two commits would merge, or "" if git cannot tell. The trial writes
// its objects to a temporary directory, and takes its attributes from the worktree in.
func (o *objects) merge(ctx context.Context, in *worktree, a, b string) proto.Merge {
	if !isID(a) || !isID(b) {
		return ""
	}
	result, _ := o.merges.once([2]string{min(a, b), max(a, b)}, func() (proto.Merge, int, error) {
		scratch, err := os.MkdirTemp("", "meshd-merge-")
		if err != nil {
			return "", 0, err
		}
		defer func() { _ = os.RemoveAll(scratch) }()
		out, err := o.run(ctx, call{
			in: in, args: []string{"merge-tree", "--write-tree", "--name-only", "--no-messages", a, b},
			env: []string{"GIT_OBJECT_DIRECTORY=" + scratch, "GIT_ALTERNATE_OBJECT_DIRECTORIES=" + cQuote(filepath.Join(o.commonDir, "objects"))},
		})
		switch {
		case err == nil:
			return proto.MergesCleanly, 1, nil
		case exitedWith(err, statusNo) && out != "": // it also says no to a commit that it lacks, and then prints no tree
			return proto.WillConflict, 1, nil
		}
		return "", 0, err
	})
	return result
}

// cQuote writes a path as git reads it where a line or a list holds several.
func cQuote(path string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`).Replace(path) + `"`
}

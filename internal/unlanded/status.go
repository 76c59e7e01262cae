package unlanded

import (
	"context"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/meshd/meshd/proto"
)

const (
	// A look at a worktree reads at most so many changed files, and so many bytes of them.
	// The others are reported without a version.
	mostFilesRead = 2 * proto.MaxWorkChanges
	mostBytesRead = 64 << 20

	modeFile, modeProgram, modeLink = "100644", "100755", "120000"
)

// status is what git says of some or all of a worktree's files.
type status struct {
	// edits are the files that differ from HEAD.
	edits map[string]*proto.Change
	// ignored are the directories that git ignores as a whole.
	ignored map[string]bool
}

// status looks at the paths, or without any at the whole worktree.
func (o *objects) status(ctx context.Context, w *worktree, paths []string) (status, error) {
	args := []string{"status", "--porcelain=v2", "-z", "--no-renames", "--untracked-files=all", "--ignored=matching", "--ignore-submodules=dirty", "--"}
	out, err := o.run(ctx, call{in: w, args: append(args, paths...)})
	if err != nil {
		return status{}, err
	}
	s, now := status{edits: map[string]*proto.Change{}, ignored: map[string]bool{}}, microsOf(time.Now())
	add := func(path string, from, to proto.Version) {
		path = strings.Clone(path)
		if tracked := s.edits[path]; tracked != nil { // after `git rm --cached` a file is listed twice
			from = tracked.From
		}
		s.edits[path] = &proto.Change{Path: path, State: proto.Uncommitted, From: from, To: to, At: now}
	}
	for _, record := range records(out) {
		// git-status(1) has these formats.
		switch kind, rest, _ := strings.Cut(record, " "); {
		case kind == "1":
			f := strings.SplitN(rest, " ", 8)
			to := versionOf(f[4], "")
			if f[0][1] == '.' { // the file is as it was staged
				to = versionOf(f[3], f[6])
			}
			add(f[7], versionOf(f[2], f[5]), to)
		case kind == "u":
			f := strings.SplitN(rest, " ", 10)
			add(f[9], versionOf(f[3], f[7]), versionOf(f[5], ""))
		case kind == "?" && !strings.HasSuffix(rest, "/"): // a directory is another repository
			add(rest, proto.Version{}, proto.Version{Mode: modeFile})
		case kind == "!" && strings.HasSuffix(rest, "/"):
			s.ignored[strings.TrimSuffix(rest, "/")] = true
		}
	}
	if err := o.readEdits(ctx, w, s.edits); err != nil {
		return status{}, err
	}
	maps.DeleteFunc(s.edits, func(_ string, c *proto.Change) bool { return c.From == c.To })
	return s, nil
}

// readEdits gives edits the time, version and patch of their files.
func (o *objects) readEdits(ctx context.Context, w *worktree, edits map[string]*proto.Change) error {
	var read, unhashed []*proto.Change
	var names strings.Builder
	var before []proto.Version
	room := int64(mostBytesRead)
	for _, path := range slices.Sorted(maps.Keys(edits)) {
		c := edits[path]
		info, err := os.Lstat(filepath.Join(w.Root, path))
		if err != nil || c.To.Mode == "" {
			continue
		}
		if c.At = microsOf(info.ModTime()); c.To == (proto.Version{Mode: modeFile}) && c.From.Mode == "" {
			c.To.Mode = modeOf(info)
		}
		if !info.Mode().IsRegular() || info.Size() > room || len(read) == mostFilesRead {
			continue
		}
		read, before, room = append(read, c), append(before, c.From), room-info.Size()
		if c.To.Blob == "" {
			unhashed = append(unhashed, c)
			names.WriteString(cQuote(path) + "\n")
		}
	}
	if len(unhashed) > 0 {
		// Git stops at a file that has just gone or may not be read. The rest then have no version.
		out, err := o.run(ctx, call{in: w, args: []string{"hash-object", "--stdin-paths"}, input: names.String()})
		if err != nil && !exitedWith(err, statusFatal) {
			return err
		}
		for i, id := range strings.Fields(out) {
			unhashed[i].To.Blob = id
		}
	}
	contents, err := o.read(ctx, before)
	for _, c := range read {
		c.Patch = patchOf(contents[c.From], w.content(c))
	}
	return err
}

func modeOf(info fs.FileInfo) string {
	switch {
	case info.Mode()&fs.ModeSymlink != 0:
		return modeLink
	case info.Mode()&0o100 != 0:
		return modeProgram
	}
	return modeFile
}

// content returns what an edited file now holds, or nil.
func (w *worktree) content(edit *proto.Change) content {
	path := filepath.Join(w.Root, edit.Path)
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() || info.Size() > mostBlobBytes {
		return nil
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil
	}
	return contentOf(edit.To.Mode, string(text))
}

// exempt returns those of some paths for which the attribute meshd-stale is unset or off.
func (o *objects) exempt(ctx context.Context, w *worktree, paths []string) (map[string]bool, error) {
	if len(paths) == 0 || w == nil {
		return nil, nil
	}
	out, err := o.run(ctx, call{in: w, args: []string{"check-attr", "-z", "--stdin", "meshd-stale"}, input: strings.Join(paths, "\x00")})
	exempt := map[string]bool{}
	for answer := range slices.Chunk(strings.Split(out, "\x00"), 3) { // path, attribute and value
		if value := answer[len(answer)-1]; value == "unset" || value == "off" || value == "false" {
			exempt[answer[0]] = true
		}
	}
	return exempt, err
}

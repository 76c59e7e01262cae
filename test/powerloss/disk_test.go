//go:build linux

package powerloss

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const sectorBytes = 512

// disk promises no more than POSIX does. A file's bytes and length are durable once
// that file is synced, and a name once its directory is. One sync implies no other.
type disk struct {
	// path is the directory that the disk stands for. It begins empty.
	path string
	root *inode
	open map[int]*descriptor
}

// inode is a file or a directory.
type inode struct {
	// data or names is what is durable, and unsynced what has happened since.
	data     []byte
	names    map[string]*inode
	unsynced []change
	// visible is the directory as the running process sees it, and size the file's length.
	visible map[string]*inode
	size    int
}

func newDirectory() *inode { return &inode{names: map[string]*inode{}, visible: map[string]*inode{}} }

func (n *inode) isDirectory() bool { return n.names != nil }

// change is a write, a truncation, or a change of names.
type change struct {
	// line is where its call ended.
	line int
	// data is written at offset. If it is empty, the file is given that length.
	offset int
	data   string
	// names all change or none does, so a rename is atomic. A nil removes its name.
	names map[string]*inode
}

func (c change) applyToFile(data []byte) []byte {
	if missing := c.offset + len(c.data) - len(data); missing > 0 {
		data = append(data, make([]byte, missing)...)
	}
	if c.data == "" {
		return data[:c.offset]
	}
	copy(data[c.offset:], c.data)
	return data
}

func (c change) applyToDirectory(names map[string]*inode) {
	maps.Copy(names, c.names)
	maps.DeleteFunc(names, func(_ string, n *inode) bool { return n == nil })
}

func (n *inode) change(c change) {
	n.unsynced = append(n.unsynced, c)
	switch {
	case n.isDirectory():
		c.applyToDirectory(n.visible)
	case c.data == "":
		n.size = c.offset
	default:
		n.size = max(n.size, c.offset+len(c.data))
	}
}

// sync makes durable the changes that were complete at a line.
func (n *inode) sync(line int) {
	for ; len(n.unsynced) > 0 && n.unsynced[0].line <= line; n.unsynced = n.unsynced[1:] {
		if n.isDirectory() {
			n.unsynced[0].applyToDirectory(n.names)
		} else {
			n.data = n.unsynced[0].applyToFile(n.data)
		}
	}
}

type descriptor struct {
	*inode
	offset         int
	appends, syncs bool
}

func newDisk(path string) *disk {
	return &disk{path: path, root: newDirectory(), open: map[int]*descriptor{}}
}

// file returns what a descriptor has open, or nil if that is not on the disk.
func (d *disk) file(fd argument) *descriptor {
	if !strings.HasPrefix(fd.data+"/", d.path+"/") {
		return nil
	}
	return d.open[fd.number()]
}

// locate returns the directory that holds a path, or nil, and the path's last name.
func (d *disk) locate(from argument, path string) (dir *inode, name string) {
	if rest, ok := strings.CutPrefix(path, "/proc/self/fd/"); ok {
		number, rest, _ := strings.Cut(rest, "/")
		if fd, _ := strconv.Atoi(number); d.open[fd] != nil {
			dir, path = d.open[fd].inode, rest
		}
	} else if rest, ok := strings.CutPrefix(path+"/", d.path+"/"); ok {
		dir, path = d.root, rest
	} else if f := d.file(from); f != nil && !filepath.IsAbs(path) {
		dir = f.inode
	}
	names := strings.Split(filepath.Clean(path), "/")
	for ; dir != nil && len(names) > 1; names = names[1:] {
		dir = dir.visible[names[0]]
	}
	return dir, names[0]
}

// syncs reports whether a call makes something durable.
func (d *disk) syncs(c call) bool {
	f := d.file(c.args[0])
	return f != nil && (strings.HasSuffix(c.name, "sync") || f.syncs && strings.Contains(c.name, "write"))
}

// apply does what a call did, short of making anything durable.
func (d *disk) apply(c call) error {
	f := d.file(c.args[0])
	switch c.name {
	case "openat":
		d.openFile(c)
	case "mkdirat":
		if dir, name := d.locate(c.args[0], c.args[1].data); dir != nil {
			dir.change(change{line: c.ended, names: map[string]*inode{name: newDirectory()}})
		}
	case "unlinkat":
		if dir, name := d.locate(c.args[0], c.args[1].data); dir != nil {
			dir.change(change{line: c.ended, names: map[string]*inode{name: nil}})
		}
	case "renameat", "renameat2":
		dir, from := d.locate(c.args[0], c.args[1].data)
		target, to := d.locate(c.args[2], c.args[3].data)
		if dir != target {
			return fmt.Errorf("line %d: the disk cannot move %s to another directory", c.ended, c.args[1].data)
		}
		if dir != nil {
			dir.change(change{line: c.ended, names: map[string]*inode{from: nil, to: dir.visible[from]}})
		}
	case "truncate":
		if dir, name := d.locate(argument{}, c.args[0].data); dir != nil {
			dir.visible[name].change(change{line: c.ended, offset: c.args[1].number()})
		}
	case "ftruncate":
		if f != nil {
			f.change(change{line: c.ended, offset: c.args[1].number()})
		}
	case "write", "writev", "pwrite64":
		if f != nil && c.result.number() > 0 {
			f.write(c)
		}
	}
	return nil
}

func (d *disk) openFile(c call) {
	dir, name := d.locate(c.args[0], c.args[1].data)
	if dir == nil {
		return
	}
	n, flags := dir.visible[name], c.args[2]
	switch {
	case name == ".":
		n = dir
	case n == nil && flags.has("O_CREAT"):
		n = &inode{}
		dir.change(change{line: c.ended, names: map[string]*inode{name: n}})
	case n == nil:
		// Another thread removed it while this one was opening it.
		delete(d.open, c.result.number())
		return
	case flags.has("O_TRUNC"):
		n.change(change{line: c.ended})
	}
	d.open[c.result.number()] = &descriptor{inode: n, appends: flags.has("O_APPEND"), syncs: flags.has("SYNC")}
}

func (f *descriptor) write(c call) {
	w := change{line: c.ended, offset: f.offset, data: c.args[1].data[:c.result.number()]}
	switch {
	case f.appends:
		w.offset = f.size
	case c.name == "pwrite64":
		w.offset = c.args[3].number()
	default:
		f.offset += len(w.data)
	}
	f.change(w)
}

// sync finishes a call for which [disk.syncs] is true. An fsync does not cover what
// other threads wrote after it began.
func (d *disk) sync(c call) {
	if f := d.file(c.args[0]); strings.Contains(c.name, "write") {
		f.sync(c.ended)
	} else {
		f.sync(c.began)
	}
}

// fate decides what is left of an unsynced change when the power fails.
type fate func(change) []change

func keepNone(change) []change { return nil }

func keepAll(c change) []change { return []change{c} }

// keepUntil keeps the changes up to a line, as a disk does that writes in order.
func keepUntil(line int) fate {
	return func(c change) []change {
		if c.line > line {
			return nil
		}
		return keepAll(c)
	}
}

// keepAllBut leaves a hole where one change was.
func keepAllBut(line int) fate {
	return func(c change) []change {
		if c.line == line {
			return nil
		}
		return keepAll(c)
	}
}

// keepSome keeps or drops each change by itself. A write may also lose its tail, or
// some of its sectors, which then read as they did before or as zeros.
func keepSome(random *rand.Rand) fate {
	return func(c change) (left []change) {
		ways := 4
		if len(c.data) < 2 {
			ways = 2
		}
		switch random.IntN(ways) {
		case 0:
			return nil
		case 1:
			return keepAll(c)
		case 2:
			return keepAll(change{offset: c.offset, data: c.data[:1+random.IntN(len(c.data)-1)]})
		}
		for offset, data := c.offset, c.data; data != ""; {
			n := min(len(data), sectorBytes-offset%sectorBytes)
			if random.IntN(4) > 0 {
				left = append(left, change{offset: offset, data: data[:n]})
			}
			offset, data = offset+n, data[n:]
		}
		return left
	}
}

// image is what a disk holds after the power has failed.
type image struct {
	// directories has parents before their children.
	directories []string
	files       map[string][]byte
	// lost says which changes did not survive whole.
	lost []string
}

func (d *disk) cut(survives fate) *image {
	im := &image{files: map[string][]byte{}}
	im.add(".", d.root, survives)
	return im
}

func (im *image) add(path string, n *inode, survives fate) {
	data, names := slices.Clone(n.data), maps.Clone(n.names)
	for _, c := range n.unsynced {
		left := survives(c)
		for _, part := range left {
			if n.isDirectory() {
				part.applyToDirectory(names)
			} else {
				data = part.applyToFile(data)
			}
		}
		if len(left) == 1 && len(left[0].data) == len(c.data) {
			continue
		}
		what := fmt.Sprintf("%d bytes at %d, of which %d parts are left", len(c.data), c.offset, len(left))
		if n.isDirectory() {
			what = fmt.Sprint("the names ", slices.Sorted(maps.Keys(c.names)))
		}
		im.lost = append(im.lost, fmt.Sprintf("line %d, %s: %s", c.line, path, what))
	}
	if !n.isDirectory() {
		im.files[path] = data
		return
	}
	im.directories = append(im.directories, path)
	for _, name := range slices.Sorted(maps.Keys(names)) {
		im.add(filepath.Join(path, name), names[name], survives)
	}
}

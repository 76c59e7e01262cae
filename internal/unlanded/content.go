package unlanded

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/meshd/meshd/proto"
)

const (
	// A larger file is compared by its id alone.
	mostBlobBytes = 1 << 20
	// mostBatchBytes bounds the blobs that are read for one comparison.
	mostBatchBytes = 32 << 20
)

// content is a file as a bag of hashes, one for each two neighbouring lines, in order of hash.
//
// An edit takes some of these pairs away and adds others. It does just the same wherever it
// is applied, as long as the lines next to it are alike, which is also what git asks of a
// clean merge. So the difference of two bags' sums names a change however it was squashed,
// rebased or picked, and a report can carry that number in place of the content.
type content []uint64

func contentOf(mode, text string) content {
	if mode == "" {
		return content{}
	}
	hash := func(parts ...string) uint64 {
		sum := sha256.Sum256([]byte(strings.Join(parts, "\n")))
		return binary.BigEndian.Uint64(sum[:])
	}
	bag, previous := content{hash(mode)}, "\x00"
	// Line ends are left out, since git may convert them.
	for line := range strings.SplitSeq(text, "\n") {
		line = strings.TrimSuffix(line, "\r")
		bag, previous = append(bag, hash(previous, line)), line
	}
	slices.Sort(bag)
	return bag
}

func (c content) sum() (sum uint64) {
	for _, hash := range c {
		sum += hash
	}
	return sum
}

func (c content) count(hash uint64) int {
	first, _ := slices.BinarySearch(c, hash)
	after, _ := slices.BinarySearch(c, hash+1)
	return after - first
}

// patchOf names the change between two contents. It is zero if either was not read.
func patchOf(from, to content) uint64 {
	if from == nil || to == nil {
		return 0
	}
	return to.sum() - from.sum()
}

// includes reports whether c has all that a change adds, and nothing that it takes away.
func (c content) includes(from, to content) bool {
	if len(c) == 0 || len(to) == 0 || patchOf(from, to) == 0 {
		return false
	}
	return !slices.ContainsFunc(slices.Concat(from, to), func(hash uint64) bool {
		before, after := from.count(hash), to.count(hash)
		return after > before && c.count(hash) < after || after < before && c.count(hash) > after
	})
}

// read returns the contents of some versions. It leaves out those that are too large, or
// that this clone lacks.
func (o *objects) read(ctx context.Context, versions []proto.Version) (map[proto.Version]content, error) {
	found := map[proto.Version]content{{}: contentOf("", "")}
	var unread []proto.Version
	for _, v := range versions {
		if _, seen := found[v]; seen || !isID(v.Blob) || v.Mode == modeSubmodule {
			continue
		}
		var ok bool
		if found[v], ok = o.contents.get(v.Mode + v.Blob); !ok {
			unread = append(unread, v)
		}
	}
	unread, sizes, err := o.smallBlobs(ctx, unread)
	if err != nil || len(unread) == 0 {
		return found, err
	}
	out, err := o.run(ctx, call{args: []string{"cat-file", "--batch=%(objectname)"}, input: idsOf(unread)})
	if err != nil {
		return nil, err
	}
	for i, v := range unread {
		if _, out, _ = strings.Cut(out, "\n"); len(out) <= sizes[i] {
			return nil, fmt.Errorf("git cat-file: the blob %s is cut short", v.Blob)
		}
		found[v], out = contentOf(v.Mode, out[:sizes[i]]), out[sizes[i]+len("\n"):]
		o.contents.put(v.Mode+v.Blob, found[v], len(found[v])/12)
	}
	return found, nil
}

// smallBlobs returns those of some versions that can be read, and their sizes.
func (o *objects) smallBlobs(ctx context.Context, versions []proto.Version) (small []proto.Version, sizes []int, _ error) {
	if len(versions) == 0 {
		return nil, nil, nil
	}
	out, err := o.run(ctx, call{args: []string{"cat-file", "--batch-check=%(objectsize)"}, input: idsOf(versions)})
	// In a partial clone git gives up at the first blob that it may not fetch.
	if err != nil && !exitedWith(err, statusFatal) {
		return nil, nil, err
	}
	room := mostBatchBytes
	for i, line := range strings.Split(out, "\n") {
		if size, err := strconv.Atoi(line); err == nil && size <= min(mostBlobBytes, room) && i < len(versions) {
			small, sizes, room = append(small, versions[i]), append(sizes, size), room-size
		}
	}
	return small, sizes, nil
}

func idsOf(versions []proto.Version) string {
	var lines strings.Builder
	for _, v := range versions {
		lines.WriteString(v.Blob + "\n")
	}
	return lines.String()
}

package roster

import (
	"slices"
	"strings"

	"github.com/meshd/meshd/proto"
)

// Marks is all that one runtime says of the journals, its own too, in order of name.
// Runtimes that say the same share one list, so it must not be changed.
type Marks []*proto.Position

// Of returns the position of a runtime's journal, or nil.
func (ms Marks) Of(runtime string) *proto.Position {
	at, found := slices.BinarySearchFunc(ms, runtime, func(p *proto.Position, name string) int { return strings.Compare(p.Runtime, name) })
	if !found {
		return nil
	}
	return ms[at]
}

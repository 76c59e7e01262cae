package node

import (
	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/proto"
)

// search runs the searches of a new request. If it returns a refusal they were
// cut short, and what they found proves no path free.
func (n *Node) search(field string, paths int, search func()) *proto.Error {
	switch n.table.Rationed(n.now, paths, search) {
	case claims.TooCostly:
		return errTooCostly(field, "nothing was written")
	case claims.Busy:
		return proto.Errorf(proto.Overloaded, "other requests with costly patterns are being answered; nothing was written, "+
			"so ask again shortly, or for fewer patterns")
	default:
		return nil
	}
}

func errTooCostly(field, consequence string) *proto.Error {
	return proto.FieldErrorf(proto.TooLarge, field, "comparing with the live claims takes over the limit of %d steps; %s; "+
		"ask for fewer paths at once, name their directory, or begin each pattern with one, as in src/api/**/*.go", claims.MaxSteps, consequence)
}

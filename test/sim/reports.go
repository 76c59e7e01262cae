package sim

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/proto"
)

// report begins, changes or ends the reports of unlanded work of p's sessions.
func (t *trial) report(p *process) {
	req := new(node.Report)
	for _, session := range sessions {
		if t.chance(0.7) {
			req.Work = append(req.Work, &proto.Work{ID: session, Session: session, Head: strconv.Itoa(t.rand.IntN(3))})
		}
	}
	t.ask(p, req, ignore)
}

// reports lists all that p knows. The digest leaves them out, so they are compared by themselves.
func (p *process) reports() string {
	var list strings.Builder
	p.node.Reports(func(runtime string, _ bool, work *proto.Work) {
		fmt.Fprintf(&list, "%s/%s at %s; ", runtime, work.ID, work.Head)
	})
	return list.String()
}

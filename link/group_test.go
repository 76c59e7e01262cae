package link

import (
	"testing"
	"time"
)

func TestAGroupsIDNamesOnlyTheLinksThatWereTaughtIt(t *testing.T) {
	const silence = 4 * time.Second
	b, c, d := requestID{1, 2}, requestID{3, 4}, requestID{5, 9}
	peerOf := func(id requestID) *peer { return &peer{link: &link{request: id}} }
	taught, deaf, dropped := peerOf(b), peerOf(c), peerOf(d)
	var g group
	now := time.Now()
	send := func(after time.Duration, links ...requestID) []requestID {
		now = now.Add(after)
		return g.address(links, now, silence)
	}

	if list := send(0, b, c, d); !taught.named(list) || !dropped.named(list) || peerOf(requestID{7}).named(list) {
		t.Fatalf("the list %v does not name just its links", list)
	}
	if ids := send(2*silence, b, c, d); len(ids) != 1 || !taught.named(ids) || !dropped.named(ids) || deaf.named(ids) {
		t.Fatalf("%v does not name just those who were taught it", ids)
	}
	joined := peerOf(requestID{8})
	if list := send(0, b, c, d, requestID{8}); len(list) != 3 || !taught.named(list) || !joined.named(list) || deaf.named(list) {
		t.Fatalf("%v does not name just the new link and those who were taught", list)
	}
	g = group{}
	if list := send(silence, b, c); !taught.named(list) || dropped.named(list) {
		t.Fatalf("the list %v does not name just its links", list)
	}
	taught.named([]requestID{b, d})
	ids := send(2*silence, b, c)
	if len(ids) != 1 || !taught.named(ids) || dropped.named(ids) {
		t.Fatalf("%v names a link that has ended, or not one that stands", ids)
	}
	if !deaf.named(send(teachAgainAfter*silence, b, c)) || !deaf.named(ids) {
		t.Error("a peer that missed the list is never taught")
	}
}

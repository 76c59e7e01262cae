package budget

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/meshd/meshd/proto"
)

// clients records whom a budget hangs up on.
type clients struct {
	Budget
	lost []string
}

func (c *clients) add(name string, bytes int) *Unread {
	u := c.NewUnread(func() { c.lost = append(c.lost, name) })
	u.Set(bytes, false)
	return u
}

func (c *clients) wantLost(t *testing.T, names ...string) {
	t.Helper()
	if !slices.Equal(c.lost, names) {
		t.Fatalf("hung up on %q, want %q", c.lost, names)
	}
}

func TestRoomIsMadeAtTheCostOfWhoeverHasNotReadForLongest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c clients
		reader := c.add("reader", waitingAbove/2)
		stalled := c.add("stalled", 1)
		c.add("later", waitingAbove/2-1)
		time.Sleep(time.Hour)
		c.AwaitRoom()
		c.wantLost(t) // nobody needed their room

		reader.Set(waitingAbove/2, true)
		stalled.Set(2, false)
		c.AwaitRoom()
		c.wantLost(t, "stalled")
	})
}

func TestALargeReplyWaitsForAClientThatReadsInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c clients
		began, reader := time.Now(), c.add("reader", waitingAbove+1)
		time.AfterFunc(timeToRead/2, func() { reader.Set(0, true) })
		if c.AwaitRoom(); time.Since(began) < timeToRead/2 {
			t.Error("it did not wait")
		}
		c.wantLost(t)
	})
}

func TestUnreadBytesNeverPassTheirLimit(t *testing.T) {
	var c clients
	c.add("first", mostUnread/2)
	c.add("second", mostUnread/2)
	c.wantLost(t)
	c.add("third", 1)
	c.wantLost(t, "first")
}

func TestAPageOfEventsIsChargedForItsText(t *testing.T) {
	var b Budget
	page := &proto.EventsReply{Events: []proto.LogEvent{{Body: strings.Repeat("b", proto.MaxPageBytes)}}}
	for held := 0; held <= laneLimits[lanePages].bytes; held += proto.MaxPageBytes {
		ticket, err := b.Take(&proto.EventsRequest{Limit: 1}, 0)
		if err != nil {
			t.Fatal(err)
		}
		if ticket.Cover(page) != nil {
			return
		}
	}
	t.Error("none was refused")
}

package sidecar

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/meshd/meshd/catchup"
	"github.com/meshd/meshd/internal/node"
	"github.com/meshd/meshd/proto"
)

func TestARenewalOvertakesABacklogOfLongRequests(t *testing.T) {
	t.Parallel()
	t.Run("of many paths", func(t *testing.T) { renewBehind(t, proto.MaxPaths, "src/") })
	t.Run("of long paths", func(t *testing.T) { renewBehind(t, 32, strings.Repeat("a/", 500)) })
}

// renewBehind queues a renewal behind checks that each name count paths in a directory.
func renewBehind(t *testing.T, count int, directory string) {
	clock := newClock(0)
	config := node.Config{Config: catchup.Config{Name: "a", Signer: proto.NewSigner([32]byte{})}}
	core := node.NewLoader(config, clock.now()).Start(clock.now(), node.Recovery{})
	first := make(chan int, 1)
	l := newLoop(core, clock, func(effects *node.Effects) {
		select {
		case first <- len(effects.Replies):
		default:
		}
	})

	var paths []string
	for i := range count {
		paths = append(paths, fmt.Sprint(directory, i))
	}
	checks, before := 0, make(chan int, 1)
	for range 2 * maxBatch {
		l.submit(submission{request: &proto.CheckRequest{Session: "s", Paths: paths}, answer: func(proto.Reply, *proto.Error) { checks++ }})
	}
	l.submit(submission{request: &proto.RenewRequest{Claim: "c-1"}, answer: func(proto.Reply, *proto.Error) { before <- checks }})
	go l.run()
	defer l.stop()
	select {
	case got := <-before:
		if step := <-first; got > 1 || step > 3 {
			t.Errorf("the renewal was answered after %d checks, and the first step took %d requests; want at most 1 and 3", got, step)
		}
	case <-time.After(time.Minute):
		t.Fatal("the renewal was not answered")
	}
}

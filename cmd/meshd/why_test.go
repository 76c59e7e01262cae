package main

import (
	"strings"
	"testing"
	"time"

	"github.com/meshd/meshd/proto"
)

func TestWhySaysNobodyOnlyIfItKnows(t *testing.T) {
	for want, w := range map[string]why{
		"Nobody had it before":               {},
		"has the older ones":                 {cut: true},
		"b/s had src until its claim lapsed": {Claims: []proto.Claim{{Runtime: "b", Session: "s", Paths: []string{"src"}, State: proto.Lapsed, Fence: 1}}},
	} {
		if got := w.describe(); !strings.Contains(got, want) || strings.Contains(got, "Nobody had") != strings.Contains(want, "Nobody had") {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestARefusalFromAnOlderSidecarHasNoMadeUpTime(t *testing.T) {
	line := describeEvent(&proto.LogEvent{Kind: proto.ClaimRefused, At: time.Now(), Session: "s", Paths: []string{"src"}})
	if !strings.HasSuffix(line, " s src\n") {
		t.Errorf("got %q", line)
	}
}

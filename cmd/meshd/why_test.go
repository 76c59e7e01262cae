package main

import (
	"strings"
	"testing"
)

func TestWhySaysNobodyOnlyIfItKnows(t *testing.T) {
	for want, w := range map[string]why{
		"Nobody had it before": {},
		"has the older ones":   {cut: true},
	} {
		if got := w.describe(); !strings.Contains(got, want) || strings.Contains(got, "Nobody had") != strings.Contains(want, "Nobody had") {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

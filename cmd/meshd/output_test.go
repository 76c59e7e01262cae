package main

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/meshd/meshd/proto"
)

const hostile = "a\x1b[2J\r\u009b\u202e\x07\t\nb"

func TestTextFromOthersCannotDriveTheTerminal(t *testing.T) {
	claim := proto.Claim{ID: hostile, Runtime: hostile, Session: hostile, Paths: []string{hostile}, Note: hostile, Rival: hostile, State: proto.Contested}
	message := proto.Message{ID: hostile, From: hostile, To: hostile, Body: hostile + "\xff"}
	state := &proto.StateReply{
		Runtime:  hostile,
		Runtimes: []proto.Runtime{{Name: hostile, Via: hostile, Version: hostile, Refusal: hostile}},
		Links:    []proto.Link{{Address: hostile, Error: hostile}},
	}
	reply := &proto.ClaimReply{Claim: claim, UnseenBy: []string{hostile}}
	for name, text := range map[string]string{
		"table":    claimTable([]proto.Claim{claim}),
		"holding":  holding(&claim),
		"grant":    describeGrant("Claimed", unseenClaim)(reply),
		"release":  describeRelease(reply, unseenWrite),
		"get":      describeClaim(&proto.GetReply{Claim: claim}),
		"message":  describeMessage(&message, false),
		"sent":     describeSent(&proto.SendReply{Message: message, Note: hostile}),
		"status":   describeStatus(state, hostile, true),
		"findings": describeFindings(&proto.DoctorReply{Findings: []proto.Finding{{Runtime: hostile, Message: hostile, Remedy: hostile}}}),
		"event":    describeEvent(&proto.LogEvent{Kind: hostile, Paths: []string{hostile}, Body: hostile}),
	} {
		if strings.ContainsAny(text, "\x1b\r\u009b\u202e\x07") || !utf8.ValidString(text) || strings.Contains(text, "\nb") || !strings.Contains(text, `a\x1b[2J\r\u009b\u202e\a`) {
			t.Errorf("%s: %q", name, text)
		}
	}
}

func TestSafeJSONKeepsTheValue(t *testing.T) {
	data, _ := json.Marshal(hostile + "é\x7f")
	var back string
	if data = safeJSON(data); json.Unmarshal(data, &back) != nil || back != hostile+"é\x7f" || strings.ContainsFunc(string(data), unprintable) {
		t.Errorf("got %q", data)
	}
}

func TestStatusShowsHowEachMemberStands(t *testing.T) {
	got := describeStatus(&proto.StateReply{Active: true, Runtimes: []proto.Runtime{{
		Name: "gamma", State: proto.StateAway, Via: "relay beta", LastHeard: time.Now().Add(-50 * time.Hour),
		Behind: 7, Seq: 250, Missing: 750, Claims: 2, Version: "v1.2.0", Refusal: "name_taken",
	}}}, "s", true)
	const want = "gamma away relay beta 2d2h ago 7 catching up: 250 of 1000 (25%) 2 v1.2.0 name_taken"
	if !strings.Contains(strings.Join(strings.Fields(got), " "), want) {
		t.Errorf("got\n%s", got)
	}
}

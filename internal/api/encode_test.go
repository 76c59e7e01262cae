package api

import (
	"bytes"
	"strings"
	"testing"

	"github.com/meshd/meshd/internal/wire"
	"github.com/meshd/meshd/proto"
)

func encoded(o wire.Outcome, limit int) string {
	var buf bytes.Buffer
	o.Encode(&buf, limit)
	return buf.String()
}

func TestNoListIsNull(t *testing.T) {
	bare := []proto.Claim{{ID: "c-1"}}
	outcomes := []wire.Outcome{
		{Reply: &proto.StateReply{Claims: bare}},
		{Reply: &proto.CheckReply{Conflicts: bare, Advisories: bare}},
		{Err: &proto.Error{Code: proto.ClaimConflict, Conflicts: bare}},
	}
	for _, op := range operations() {
		outcomes = append(outcomes, <-submit(emptyBackend, op.newRequest()))
	}
	for _, o := range outcomes {
		if text := encoded(o, proto.MaxReplyBytes); strings.Contains(text, "null") {
			t.Errorf("%T is written as %s", o.Reply, text)
		}
	}
	if bare[0].Paths != nil {
		t.Error("encoding changed the backend's reply")
	}
}

func TestTextIsNotEscapedForHTML(t *testing.T) {
	text := encoded(wire.Outcome{Reply: &proto.GetReply{Claim: proto.Claim{Note: "<a> & b"}}}, proto.MaxReplyBytes)
	if !strings.Contains(text, `"note":"<a> & b"`) {
		t.Fatal(text)
	}
}

func TestAnAnswerTooLargeToSendStillHasACode(t *testing.T) {
	large := []proto.Claim{{Note: strings.Repeat("n", 1000)}}
	for want, o := range map[proto.Code]wire.Outcome{
		proto.TooLarge:      {Reply: &proto.StateReply{Claims: large}},
		proto.ClaimConflict: {Err: &proto.Error{Code: proto.ClaimConflict, Conflicts: large}},
	} {
		if text := encoded(o, 500); len(text) > 500 || codeOf(t, []byte(text)) != want {
			t.Errorf("want %s within 500 bytes, got %s", want, text)
		}
	}
}

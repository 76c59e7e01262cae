package agent_test

import (
	"testing"

	"github.com/meshd/meshd/proto"
)

func TestAnAgentAcceptsOffersAndBreaksAClaim(t *testing.T) {
	r := newRig(t)
	theirs := must(r.client.Claim(r.ctx, proto.ClaimRequest{Session: "other", Paths: []string{"src"}, Note: proto.EditNote})).Claim
	r.call("mesh_accept", `{"claim":"`+theirs.ID+`"}`, `"code":"not_offered"`)
	must(r.client.Handover(r.ctx, proto.HandoverRequest{Claim: theirs.ID, To: "agent"}))
	r.call("mesh_accept", `{"claim":"`+theirs.ID+`"}`, `"state":"held"`, `"handed_from":"`+theirs.ID)

	ours := r.get(theirs.ID).HandedTo
	if note := r.get(ours).Note; note != "" {
		t.Errorf("the new claim has the note %q, as if the edit hook had made it", note)
	}
	r.call("mesh_handover", `{"claim":"`+ours+`","to":"other"}`, `"offered_to":"alpha/other"`, "Stop editing")
	back := must(r.client.Accept(r.ctx, proto.AcceptRequest{Claim: ours, Session: "other"})).Claim
	r.call("mesh_handover", `{"claim":"`+back.ID+`","to":"agent"}`, `"code":"not_own"`, "no longer hold claim "+ours+" (handed_over)")

	r.call("mesh_break", `{"claim":"`+back.ID+`"}`, `"field":"reason"`)
	r.call("mesh_break", `{"claim":"`+back.ID+`","reason":"hotfix"}`, `"broken_by":"alpha/agent"`, `"state":"held"`)
	r.call("mesh_break", `{"claim":"`+back.ID+`","reason":"hotfix","now":true}`, `"reason":"broken"`, "may still be changing them")
}

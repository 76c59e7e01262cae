package doctor

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/meshd/meshd/proto"
)

func causesOf(reply *proto.DoctorReply) (shown []string) {
	for _, f := range reply.Findings {
		if f.SymptomOf == "" {
			shown = append(shown, string(f.Code)+" "+f.Runtime)
		}
	}
	return shown
}

func TestACauseHidesOnlyItsOwnSymptoms(t *testing.T) {
	offline := []proto.Finding{NoLink.On("a", ""), MemberAway.On("b", ""), UnseenWhileAway.On("b", ""), HolderAway.On("b", "")}
	for name, test := range map[string]struct {
		findings []proto.Finding
		want     []string
	}{
		"no link":       {offline, []string{"no_link a", "claims_not_replicating b"}},
		"a refused hub": {append(offline[:2:2], LinkRejected(proto.Link{Kind: proto.LinkHub}).On("a", "")), []string{"link_rejected a"}},
		"a stranger at our port": {
			append(offline[:2:2], LinkRejected(proto.Link{Kind: proto.LinkAccepted}).On("x", "")), []string{"no_link a", "link_rejected x"},
		},
		"one member away, and one slow": {
			[]proto.Finding{MemberAway.On("b", ""), UnseenWhileAway.On("b", ""), UnseenWhileHeard.On("c", "")}, []string{"member_away b", "unseen_entries c"},
		},
	} {
		if got := causesOf(Report(slices.Clone(test.findings))); !slices.Equal(got, test.want) {
			t.Errorf("%s: shows %q, want %q", name, got, test.want)
		}
	}
}

func TestLikeFindingsBecomeOne(t *testing.T) {
	var findings []proto.Finding
	for i := range 300 {
		job := fmt.Sprint("job-", i)
		findings = append(findings, MemberAway.On(job, "%s is away", job), UnseenWhileAway.On(job, "%s is behind", job))
	}
	report := Report(findings)
	again := Report(slices.Clone(report.Findings))
	first := report.Findings[0]
	if len(report.Findings) != 2 || first.More != 299 || len(first.Message) > 200 || !strings.Contains(first.Remedy, "forget job-0") || !report.OK {
		t.Errorf("the report is %+v", report)
	}
	if !slices.Equal(again.Findings, report.Findings) {
		t.Errorf("a second pass changes it to %+v", again)
	}
}

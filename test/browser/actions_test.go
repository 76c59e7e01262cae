//go:build unix

package browser

import (
	"slices"
	"strings"
	"testing"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

func wantLogged(t *testing.T, s *harness.Sidecar, kind proto.Kind, match func(proto.LogEvent) bool) {
	t.Helper()
	harness.Eventually(t, s.Name+" has logged "+string(kind), func() error {
		if !slices.ContainsFunc(s.Events(s.Name), func(e proto.LogEvent) bool { return e.Kind == kind && match(e) }) {
			return proto.NotFound
		}
		return nil
	})
}

func anyEvent(proto.LogEvent) bool { return true }

func TestEachActionIsConfirmedAndLogged(t *testing.T) {
	t.Parallel()
	needBrowser(t)
	alpha, beta, _ := harness.Pair(t)
	claim := alpha.Claim("agent", "src/"+markup).Claim.ID
	beta.Do(&proto.TouchRequest{Session: "reviewer"})
	p := open(t, alpha)
	p.visit("sessions")

	// A message that is refused stays in its field, and so does one whose dialog is closed.
	p.click("Message beta/reviewer")
	p.must(p.tab.Type(strings.Repeat("long ", proto.MaxBodyBytes/4)))
	p.click("Send")
	p.see("dialog .failure", "body", "over the limit")
	p.want("the text is kept", `document.querySelector('textarea').value.length > 65536`)
	eval[bool](p, `document.querySelector('textarea').focus(), document.querySelector('textarea').select(), true`)
	p.must(p.tab.Type("stop " + markup))
	p.press("Escape")
	p.click("Message beta/reviewer")
	p.confirm("Send", "Sent a message to beta/reviewer.")
	harness.WaitLevel(t, alpha, beta)
	if got := harness.Ask[*proto.MessagesReply](beta, &proto.PendingRequest{Session: "reviewer"}).Messages; len(got) != 1 || got[0].Body != "stop "+markup || got[0].From != "alpha/ui" {
		t.Errorf("the reviewer is owed %+v", got)
	}

	p.click("Release src/")
	p.see("dialog", "alpha/agent", "src/"+markup)
	p.click("Cancel")
	if got := alpha.Get(claim); got.State != proto.Held {
		t.Fatalf("without a confirmation the claim is %s", got.State)
	}
	p.click("Release src/")
	p.confirm("Release", "Released the claim of alpha/agent on src/"+markup+".")
	wantLogged(t, alpha, proto.ClaimReleased, func(e proto.LogEvent) bool { return e.Claim == claim && e.By == "ui" })

	// A waiter that is granted while the dialog is open stays held.
	gate := alpha.Claim("agent", "lib").Claim.ID
	queue(t, alpha, "next", "lib/next", "")
	p.click("Release lib/next")
	alpha.Release(gate)
	harness.Eventually(t, "the waiter is granted", func() error {
		if harness.Ask[*proto.StateReply](alpha, &proto.StateRequest{Session: "next"}).Claims[0].State != proto.Held {
			return proto.NotHeld
		}
		return nil
	})
	p.click("Release")
	p.see("dialog .failure", "granted meanwhile")
	p.press("Escape")

	foreign := beta.Claim("reviewer", "docs").Claim.ID
	p.click("Break docs")
	p.must(p.tab.Type("hotfix " + markup))
	if got := beta.Get(foreign); got.BrokenBy != "" {
		t.Fatalf("without a confirmation the claim is broken by %s", got.BrokenBy)
	}
	p.confirm("Break", "Broke the claim of beta/reviewer on docs.")
	wantLogged(t, beta, proto.ClaimBroken, func(e proto.LogEvent) bool { return e.By == "alpha/ui" && e.Note == "hotfix "+markup })

	beta.Do(&proto.SendRequest{Session: "reviewer", To: "alpha/ui", Body: "stopped"})
	p.visit("attention")
	p.click("Mark read")
	p.confirm("Mark read", "as read")
	p.seeNo(".need", "stopped")

	p.visit("mesh")
	p.click("Pause links")
	p.confirm("Pause", "Paused the links.")
	p.see("header", "links paused")
	beta.WaitRuntime("alpha", proto.StateAway)
	wantLogged(t, alpha, proto.LinksPaused, anyEvent)
	p.click("Resume links")
	p.confirm("Resume", "Resumed the links.")
	harness.WaitLevel(t, alpha, beta)
	wantLogged(t, alpha, proto.LinksResumed, anyEvent)
	// Until then the page still offers to forget beta, as it did during the pause.
	p.see("tr", "beta", "linked")

	beta.Kill()
	p.click("Forget beta")
	p.confirm("Forget", "Forgot beta.")
	p.see("tr", "beta", "forgotten")
	wantLogged(t, alpha, proto.RuntimeForgotten, func(e proto.LogEvent) bool { return e.Peer == "beta" })

	p.visit("timeline")
	p.see(".events", "alpha/ui wrote to beta/reviewer", "alpha/ui released src/"+markup+" of alpha/agent", "alpha/ui broke docs of beta/reviewer", "alpha paused its links", "alpha forgot beta")
}

//go:build unix

package browser

import (
	"fmt"
	"testing"
	"time"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

// markup has no space or slash, so that a branch and a file can be named with it too.
const markup = `<b>&amp;"<svg>`

func TestEachViewShowsTheMeshAndKeepsMarkupAsText(t *testing.T) {
	t.Parallel()
	needBrowser(t)
	w := startTeam(t, markup)
	router, search, path := "laptop/"+w.router, "laptop/"+w.search, "db/"+markup
	w.claim(w.laptop, w.router, "src/api", "new router")
	w.claim(w.ci, "deploy", path, "\u202ereversed")
	queue(t, w.desk, "billing", "db", "tax"+markup)
	queue(t, w.laptop, "later", "db/**/*.sql", "")
	w.desk.Refused(proto.ClaimConflict, &proto.ClaimRequest{Session: "docs", Paths: []string{"src/api/" + markup}})
	w.laptop.Do(&proto.SendRequest{Session: w.search, To: "desk/docs", Body: "one"})
	w.desk.Do(&proto.SendRequest{Session: "billing", To: "laptop/ui", Body: "<img src=x onerror=alert(1)>" + markup})
	p := openIn(t, w.laptop, w.clone)
	isText := func() {
		p.want("no text has become an element", `!document.querySelector('b, img[src=x], svg:not([class])')`)
	}

	p.see(".need", "desk/billing waits for db", "tax"+markup, "held ci/deploy", path, `\u202ereversed`)
	p.see(".need", "laptop/later waits for db/**/*.sql", "waiting desk/billing")
	p.until(`/^[1-9]\d*[sm]/.test(document.querySelector('.label .waiting').textContent)`)
	p.seeNo(".need", "desk/billing waits for", "laptop/later")
	p.see(".need", router, search, "new-router"+markup, "src/api/routes.go", "Git cannot merge")
	p.see(".need", "From desk/billing", "<img src=x onerror=alert(1)>"+markup)
	isText()

	p.click("Sessions")
	p.see("article", router, "new router"+markup, "Host claude"+markup, "Branch new-router"+markup, "Active", "held src/api",
		"src/api/limits"+markup+".go", "overlaps "+search)
	p.see("article", "desk/docs", "1 unread")
	p.seeNo("article", "desk/billing", "unread")
	isText()

	p.click("Repository")
	p.see(".row", "db/", "waiting desk/billing")
	p.see(".row", markup, "held ci/deploy")
	p.see(".row", "routes.go", "overlap "+router, "overlap "+search, "held by "+router)
	p.see(".row", "limits"+markup+".go", "unlanded "+router, "uncommitted")
	p.seeNo(".row", "auth.go")
	p.click("All files")
	p.see(".row", "auth.go", "held by "+router+", which claims src/api")
	p.click("src/")
	p.see(".row", "src/", "1 held", "2 overlapping", "inside")
	p.seeNo(".row", "auth.go")
	p.press("/")
	p.must(p.tab.Type("DEPLOY " + markup))
	p.seeNo(".row", "src/")
	p.see(".row", "held ci/deploy")
	isText()

	p.click("Timeline")
	p.see(".lane", router, "src/api")
	p.see(".lane", "desk/billing", "waits: db")
	p.until(`document.querySelector('.lane[aria-label="desk/docs"] .refusal')`)
	p.see(".events li", "desk/docs was refused src/api/"+markup, router+" in the way")
	p.see(".events li", "desk/billing wrote to laptop/ui", "<img src=x")
	p.see("tr", "src/api/"+markup+" 1 0")
	p.click("By path")
	p.see(".lane", path, "ci/deploy")
	isText()

	p.click("Mesh")
	p.see("tr", "desk", "linked", "direct")
	p.see("tr", "ci", "linked", "relay desk")
	p.want("the picture has three members and a relay", `document.querySelectorAll('.picture .member').length === 3 && document.querySelector('.picture .relayed')`)
	w.mesh.Isolate(w.ci)
	p.see(".picture .member.away", "ci", "away")
	w.laptop.Do(&proto.ClaimRequest{Session: "later", Paths: []string{"README.md"}, Require: proto.RequireLocal})
	p.see("tr", "ci", "away", "last heard", "behind")

	p.click("Attention")
	finding := w.laptop.WaitFinding(proto.FindingClaimsNotReplicating, "ci")
	p.see(".need", "error", finding.Message, "run meshd forget ci")

	p.must(p.tab.Show(narrow))
	for _, view := range views {
		p.visit(view)
		p.until(`document.documentElement.scrollWidth <= document.documentElement.clientWidth`)
		p.want("each badge of "+view+" has a word", `[...document.querySelectorAll('.badge')].every((badge) => badge.innerText.trim())`)
	}
	const brightness = `((color) => color.match(/\d+/g).slice(0, 3).reduce((sum, part) => sum + Number(part), 0))`
	const darkOnLight = brightness + `(getComputedStyle(document.body).color) + 400 < ` + brightness + `(getComputedStyle(document.documentElement).backgroundColor)`
	const lightOnDark = brightness + `(getComputedStyle(document.body).color) - 400 > ` + brightness + `(getComputedStyle(document.documentElement).backgroundColor)`
	p.until(darkOnLight)
	p.must(p.tab.Show(dark))
	p.until(lightOnDark)
}

func TestAnOfflineStretchShowsItsLateReleaseAndItsContest(t *testing.T) {
	t.Parallel()
	needBrowser(t)
	alpha, beta, link := harness.Pair(t)
	train := beta.Claim("train", "src/api").Claim.ID
	p := open(t, alpha)
	p.visit("timeline")
	p.see(".lane", "beta/train", "src/api")
	p.seeNo(".lane", "offline")

	link.Cut()
	p.see(".lane", "beta/train", "beta offline")
	beta.Release(train)
	alpha.Release(alpha.Claim("desk", "lib").Claim.ID)
	p.click("lib: alpha/desk")
	p.see(".picked", "the others have yet to hear of it")
	p.want("beta's release is not known yet", `!document.querySelector('.lane[aria-label="beta/train"] .mark .late')`)
	link.Heal()
	p.until(`document.querySelector('.lane[aria-label="beta/train"] .mark .late')`)
	p.click("src/api: beta/train")
	p.see(".picked", "released at", "It was offline then, and the others heard of it")

	// A pause is in the journal, so a page that starts later shows it too.
	tunnel := beta.Claim("tunnel", "docs").Claim.ID
	beta.Pause()
	beta.Release(tunnel)
	beta.Resume()
	harness.WaitLevel(t, alpha, beta)
	later := open(t, alpha)
	later.visit("timeline")
	later.until(`document.querySelector('.lane[aria-label="beta/tunnel"] .mark .late')`)

	// Beta cannot store that it has lost, so the contest lasts until it is looked at.
	p.visit("attention")
	link.Cut()
	alpha.WaitRuntime("beta", proto.StateAway)
	local := func(s *harness.Sidecar, session, path string, ttl time.Duration) {
		s.Do(&proto.ClaimRequest{Session: session, Paths: []string{path}, Require: proto.RequireLocal, TTL: new(proto.Duration(ttl))})
	}
	local(alpha, "first", "go.mod", time.Hour)
	local(beta, "second", "go.mod", time.Hour)
	mend := beta.FailWrites("beta")
	link.Heal()
	p.see(".need", "contested alpha/first", "contested beta/second", "go.mod")
	p.want("the contest is listed once", `document.querySelectorAll('.label .contested').length === 1`)
	mend()
	p.seeNo(".need", "contested")
	p.visit("tree")
	p.see(".row", "go.mod", "held alpha/first")
}

func TestAClaimLapsesOnThePageThoughNoEventSaysSo(t *testing.T) {
	t.Parallel()
	needBrowser(t)
	alpha, beta, _ := harness.Pair(t)
	p := open(t, alpha)
	p.visit("sessions")
	// The lease outlasts the time until beta counts as away, which would also have its claims read again.
	id := harness.Ask[*proto.ClaimReply](beta, &proto.ClaimRequest{Session: "job", Paths: []string{"build"}, TTL: new(proto.Duration(3 * proto.AwayAfter))}).Claim.ID
	alpha.WaitClaim(id, proto.Held)
	beta.Kill()
	p.see("article", "beta/job", "away", "lapsed build")
}

func TestTheMeshShowsItsVoters(t *testing.T) {
	t.Parallel()
	needBrowser(t)
	alpha, beta := harness.New(t, "alpha", "--voter"), harness.New(t, "beta", "--voter")
	harness.Connect(t, harness.Line, alpha, beta)
	p := open(t, alpha)
	p.visit("mesh")
	p.see("main", "no voters")
	harness.Eventually(t, "the voters are set", func() error {
		_, err := alpha.Try(&proto.VotersSetRequest{Voters: []string{"alpha", "beta"}, Protect: []string{"db/" + markup}})
		return err
	})
	p.see("section", "locks can be granted", "alpha, beta", "db/"+markup)
	p.want("the picture marks both", `document.querySelectorAll('.picture .seat').length === 2`)
	beta.Kill()
	p.see("tr", "beta", "voter, away")
	p.see("section", "too few voters answer")
}

func TestASidecarOfTheFirstReleaseSaysWhatItLacks(t *testing.T) {
	t.Parallel()
	needBrowser(t)
	old, other := harness.New(t, "old").Use(harness.ReleasedBinary(t)), harness.New(t, "other")
	harness.Connect(t, harness.Line, old, other)
	other.Claim("job", "src")
	queue(t, old, "next", "src/api", "")
	p := open(t, old.Use(harness.Binary(t)))

	p.see(".need", "old/next waits for src/api", "held other/job")
	p.click("Break src")
	p.see("dialog", "cannot break a claim", "Upgrade meshd")
	p.click("Close")
	p.visit("sessions")
	p.see("main", "other/job", "cannot show unlanded work")
	p.visit("mesh")
	p.see("main", "cannot show voters")
	p.visit("timeline")
	p.see(".events li", "other/job claimed")
	p.seeNo("main", "Reading earlier history")
	p.seeNo("main", "could not be read")
}

func TestALargeMeshSaysWhatThePageLeavesOut(t *testing.T) {
	t.Parallel()
	needBrowser(t)
	const sessions, each = 60, 12
	s := harness.Start(t, "alpha")
	s.Release(s.Claim("earliest", "first.txt").Claim.ID)
	// These write more events than fit a page, so the earliest claim is found only by reading back.
	failures := make(chan error, sessions*each)
	for i := range sessions * each {
		go func() {
			_, err := s.Try(&proto.ClaimRequest{Session: fmt.Sprintf("s%02d", i%sessions), Paths: []string{fmt.Sprintf("src/f%03d.go", i)}})
			failures <- err
		}()
	}
	for range sessions * each {
		if err := <-failures; err != nil {
			t.Fatal(err)
		}
	}
	p := open(t, s)
	p.see(".total", "720 claims held")
	p.visit("sessions")
	p.see("main", "and 28 more sessions", "and 6 more claims")
	p.visit("tree")
	p.see(".row", "src/", "720 held")
	p.click("src/")
	p.see(".row", "and 570 more")
	p.visit("timeline?q=first.txt")
	p.see(".events", "alpha/earliest claimed first.txt", "alpha/earliest released first.txt")
	p.seeNo("main", "history")
}

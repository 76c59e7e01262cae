//go:build unix

package browser

import (
	"flag"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/chromium"
	"github.com/meshd/meshd/test/harness"
)

var (
	picture     = flag.Bool("picture", false, "rewrite docs/ui.png, the README's picture")
	screenshots = flag.String("screenshots", "", "write each view, in light, dark and narrow, to `DIR`")
)

// TestPictures plays half a minute in the life of a team, and photographs the page.
func TestPictures(t *testing.T) {
	if !*picture && *screenshots == "" {
		t.Skip("give -picture or -screenshots DIR")
	}
	needBrowser(t)
	w := startTeam(t, "")
	p := openIn(t, w.laptop, w.clone)
	// The pauses only give the timeline's bars their lengths.
	after := func(seconds time.Duration) { time.Sleep(seconds * time.Second) }

	w.claim(w.laptop, w.router, "src/api", "new router")
	migration := w.claim(w.ci, "deploy", "db/migrations", "release 4.2")
	after(2)
	index := w.claim(w.laptop, w.search, "src/search/index.go", "one query")
	queue(t, w.desk, "billing", "db/migrations", "tax column")
	after(2)
	w.desk.Refused(proto.ClaimConflict, &proto.ClaimRequest{Session: "docs", Paths: []string{"src/api/routes.go"}})
	w.ci.Pause()
	after(2)
	w.claim(w.desk, "docs", "docs/**/*.md", "rate limits")
	after(3)
	w.ci.Release(migration)
	after(3)
	w.laptop.Release(index)
	queue(t, w.laptop, w.search, "src/api/routes.go", "search route")
	after(3)
	w.ci.Resume()
	harness.WaitLevel(t, w.laptop, w.desk, w.ci)
	after(2)
	w.claim(w.ci, "nightly", "go.mod", "update modules")
	w.desk.Refused(proto.ClaimConflict, &proto.ClaimRequest{Session: "docs", Paths: []string{"src/api/auth.go"}})
	w.laptop.Do(&proto.SendRequest{Session: w.search, To: w.router, Body: "I need one line in routes.go. Can you let go of it?"})
	w.desk.Do(&proto.SendRequest{Session: "billing", To: "laptop/ui", Body: "Should old invoices get a tax rate too?"})
	after(4)

	if *picture {
		p.visit("timeline")
		p.see(".mark .late", "released")
		p.photograph(chromium.Window{Width: 1200, Height: 720, Scale: 1.5}, filepath.Join(harness.Root(t), "docs", "ui.png"))
	}
	if *screenshots == "" {
		return
	}
	p.must(os.MkdirAll(*screenshots, 0o750))
	w.mesh.Isolate(w.ci)
	w.laptop.WaitRuntime("ci", proto.StateAway)
	p.visit("attention")
	p.see("main", "ci holds claims while it is away")
	for _, view := range views {
		p.visit(view)
		for name, window := range map[string]chromium.Window{"light": wide, "dark": dark, "narrow": narrow} {
			p.must(p.tab.Show(window))
			window.Height = eval[int](p, "document.documentElement.scrollHeight")
			p.photograph(window, filepath.Join(*screenshots, view+"-"+name+".png"))
		}
	}
	p.visit("sessions")
	p.click("Message desk/billing")
	p.photograph(wide, filepath.Join(*screenshots, "dialog.png"))
	p.press("Escape")
	w.laptop.Kill()
	p.see(".outage", "gone")
	p.photograph(dark, filepath.Join(*screenshots, "gone.png"))
	open(t, harness.Start(t, "laptop")).photograph(wide, filepath.Join(*screenshots, "empty.png"))
}

func (p *page) photograph(window chromium.Window, path string) {
	p.t.Helper()
	p.must(p.tab.Show(window))
	eval[float64](p, "new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn)))")
	image, err := p.tab.Screenshot()
	p.must(err)
	p.must(os.WriteFile(path, image, 0o600))
}

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"time"

	// This is a link to test/chromium. To require the product's module for it would
	// raise the versions of libraries that etcd is built with.
	"github.com/meshd/meshd/test/bench/chromium"
)

const (
	pageClaims = 10_000
	// pageIdleFor is long enough for all that `meshd ui` does at intervals.
	pageIdleFor = 30 * time.Second
)

// pageViews says, for each view, what a user must be able to see there. $claims and $members are the mesh's.
var pageViews = []struct{ name, usable string }{
	{"attention", `document.querySelector('.totals')?.textContent.includes('$claims')`},
	{"sessions", `document.querySelector('article .path')`},
	{"tree", `document.querySelector('.row .badge')`},
	{"mesh", `document.querySelectorAll('.picture .member').length === $members`},
	{"timeline", `document.querySelector('.lane .mark') && document.querySelector('.events li')`},
}

// A pageLab is a large mesh, and a browser to look at it through its last sidecar.
type pageLab struct {
	*lab
	// mesh is the members that run, and shown the last of them.
	mesh    mesh
	shown   *sidecar
	members int
	claims  int
	browser *chromium.Browser
}

// pageRow measures `meshd ui` on the largest of the sizes. The members are a star, and
// the page is that of one which is not the centre.
func pageRow(ctx context.Context, l *lab) error {
	browser, err := chromium.Start(l.scratch)
	if err != nil {
		return err
	}
	l.onClear(browser.Close)
	members := l.sizes[len(l.sizes)-1]
	m, err := l.startMesh(ctx, "m", min(l.running, members), aroundFirst("--peer-listen", anyPort))
	if err != nil {
		return err
	}
	p := &pageLab{lab: l, mesh: m, shown: m[len(m)-1], members: members, claims: max(pageClaims/l.shrink, members), browser: browser}
	if err := p.addAbsent(ctx); err != nil {
		return err
	}
	if err := p.fill(ctx); err != nil {
		return err
	}
	without, err := p.idleShare(ctx)
	if err != nil {
		return err
	}
	with := fmt.Sprintf(", with %s claims and %d members", count(p.claims), members)
	for _, view := range pageViews {
		var took samples
		for range l.runs {
			if err := p.visit(ctx, view.name, view.usable, func(_ *chromium.Tab, after time.Duration) error {
				took.add(after.Seconds())
				return nil
			}); err != nil {
				return fmt.Errorf("%s: %w", view.name, err)
			}
		}
		l.report.bound("from starting `meshd ui` to a usable view of "+view.name+with, figure{took, inTime, ""}, under(1, inTime))
	}
	return p.stayOpen(ctx, with, without)
}

// addAbsent has the other members join, claim a path and stop. Real members have machines
// of their own, and here they would take the cores from the browser.
func (p *pageLab) addAbsent(ctx context.Context) error {
	invite, err := p.mesh[0].command(ctx, "invite").Output()
	if err != nil {
		return fmt.Errorf("meshd invite: %w", err)
	}
	for i := len(p.mesh); i < p.members; i++ {
		s, err := p.startSidecar(ctx, fmt.Sprint("m", i), "--join", strings.TrimSpace(string(invite)))
		if err != nil {
			return err
		}
		s.admin.ttl, s.admin.local = "24h", true
		if _, err := s.admin.claim(livePath(p.claims + i)); err != nil {
			return err
		}
		err = s.await(ctx, loosely, func() error {
			seen, err := p.mesh[0].admin.runtime(s.runtime)
			if err == nil && seen.Claims == 0 {
				err = errors.New("its claim has not arrived")
			}
			return err
		})
		if err := errors.Join(err, s.shutDown()); err != nil {
			return err
		}
	}
	return nil
}

// fill has four members make the rest of the claims, many at a time.
func (p *pageLab) fill(ctx context.Context) error {
	writers := p.mesh[max(0, len(p.mesh)-4):]
	clients, err := writers.clients(4*manyClients, client{ttl: "24h", local: true})
	if err != nil {
		return err
	}
	for first := p.members - len(p.mesh); first < p.claims; first += len(clients) {
		n := min(len(clients), p.claims-first)
		errs := make(chan error, n)
		for i, c := range clients[:n] {
			go func() {
				_, err := c.claim(livePath(first + i))
				errs <- err
			}()
		}
		for range n {
			err = errors.Join(err, <-errs)
		}
		if err != nil {
			return err
		}
	}
	return p.mesh.awaitLevel(ctx)
}

// visit starts `meshd ui`, which knows nothing yet, and opens a view in an empty tab. It
// gives use the tab, and the time from that start until the view was drawn.
func (p *pageLab) visit(ctx context.Context, view, usable string, use func(*chromium.Tab, time.Duration) error) error {
	tab, err := p.browser.NewTab()
	if err != nil {
		return err
	}
	defer func() { _ = tab.Close() }()
	// The new tab's own start is not the page's.
	if err := errors.Join(tab.Show(chromium.Window{Width: 1200, Height: 800, Scale: 1}), sleep(ctx, settle)); err != nil {
		return err
	}
	ui, err := p.spawn("ui", p.shown.command(context.WithoutCancel(ctx), "ui", "--no-open"), syscall.SIGTERM)
	if err != nil {
		return err
	}
	var address []byte
	err = ui.await(ctx, closely, func() error {
		output, err := os.ReadFile(ui.log)
		if address = regexp.MustCompile(`^http\S+/\n`).Find(output); err == nil && address == nil {
			err = errors.New("it has printed no address")
		}
		return err
	})
	if err != nil {
		return err
	}
	if err := tab.Open(strings.TrimSpace(string(address)) + "#/" + view); err != nil {
		return err
	}
	usable = strings.NewReplacer("$claims", count(p.claims), "$members", count(p.members)).Replace(usable)
	if err := ui.await(ctx, loosely, func() error { return drawn(tab, usable) }); err != nil {
		return err
	}
	return errors.Join(use(tab, time.Since(ui.began)), ui.shutDown())
}

// drawn returns once a condition holds in the page, and the frame that shows it is done.
func drawn(tab *chromium.Tab, condition string) error {
	_, err := chromium.Eval[bool](tab, `new Promise((done) => {
		const look = () => (`+condition+`) ? requestAnimationFrame(() => setTimeout(done, 0, true)) : setTimeout(look, 10);
		look();
	})`)
	return err
}

// stayOpen measures what an open tab costs the sidecar, and how soon it shows a change.
// The timeline is the view for which the most is read.
func (p *pageLab) stayOpen(ctx context.Context, with string, without float64) error {
	timeline := pageViews[len(pageViews)-1]
	return p.visit(ctx, timeline.name, timeline.usable, func(tab *chromium.Tab, _ time.Duration) error {
		if err := drawn(tab, `!document.body.textContent.includes('Reading earlier history')`); err != nil {
			return err
		}
		beside, err := p.idleShare(ctx)
		if err != nil {
			return err
		}
		p.report.bound("CPU that an idle tab adds to its sidecar"+with, figure{samples{beside - without}, inPercent, ""}, under(0.01, inPercent))
		p.report.compare("all CPU of that sidecar", figure{samples{beside}, inPercent, ""}, figure{samples{without}, inPercent, "with no page"}, target{})

		var took samples
		writer := *p.shown.admin
		writer.local = true
		for i := range 3 * p.runs {
			// The pauses differ, so that changes fall anywhere between two looks of the page's server.
			if err := sleep(ctx, 2*time.Second+time.Duration(i)*137*time.Millisecond); err != nil {
				return err
			}
			path := fmt.Sprintf("new/%d.txt", i)
			if _, err := writer.claim(path); err != nil {
				return err
			}
			answered := time.Now()
			if err := drawn(tab, fmt.Sprintf(`document.querySelector('.events').textContent.includes(%q)`, path)); err != nil {
				return err
			}
			took.add(time.Since(answered).Seconds())
		}
		p.report.bound("from a claim's answer until the page shows it"+with, figure{took, inTime, ""}, under(1, inTime))
		p.report.compare("the slowest of those", figure{samples{took.quantile(1)}, inTime, ""}, figure{}, target{})
		return nil
	})
}

// idleShare first lets the sidecar finish clearing up after earlier work.
func (p *pageLab) idleShare(ctx context.Context) (float64, error) {
	if err := sleep(ctx, 10*settle); err != nil {
		return 0, err
	}
	before, errBefore := cpuSeconds(p.shown.pid())
	began := time.Now()
	errSleep := sleep(ctx, pageIdleFor)
	after, errAfter := cpuSeconds(p.shown.pid())
	return (after - before) / time.Since(began).Seconds(), errors.Join(errBefore, errSleep, errAfter)
}

//go:build unix

package browser

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/meshd/meshd/test/chromium"
	"github.com/meshd/meshd/test/harness"
)

var (
	wide   = chromium.Window{Width: 1200, Height: 800, Scale: 1}
	dark   = chromium.Window{Width: 1200, Height: 800, Scale: 1, Dark: true}
	narrow = chromium.Window{Width: 360, Height: 740, Scale: 1}

	views = []string{"attention", "sessions", "tree", "mesh", "timeline"}
)

// ui is a running `meshd ui`.
type ui struct {
	*harness.Process
	address string
}

func startUI(t *testing.T, cmd *exec.Cmd) ui {
	t.Helper()
	process := harness.Spawn(t, cmd)
	process.WaitOutput("Ctrl-C")
	var address string
	harness.Eventually(t, "the address is printed", func() error {
		var whole bool
		if address, _, whole = strings.Cut(process.Stdout(), "\n"); !whole {
			return fmt.Errorf("the output is %q", address)
		}
		return nil
	})
	return ui{process, address}
}

// page is a tab on a ui, used as a person would. A method that fails ends the test.
type page struct {
	ui
	t   *testing.T
	tab *chromium.Tab
}

func newTab(t *testing.T) *chromium.Tab {
	t.Helper()
	tab, err := needBrowser(t).NewTab()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = tab.Close() })
	return tab
}

// open shows a sidecar's page. The test fails if that ever throws an exception, breaks
// its content policy, or asks for anything but its own files.
func open(t *testing.T, s *harness.Sidecar) *page { return openIn(t, s, s.Home) }

func openIn(t *testing.T, s *harness.Sidecar, dir string) *page {
	t.Helper()
	cmd := s.Command("ui", "--no-open")
	cmd.Dir = dir
	return openUI(t, startUI(t, cmd))
}

func openUI(t *testing.T, u ui) *page {
	t.Helper()
	p := &page{ui: u, t: t, tab: newTab(t)}
	t.Cleanup(func() {
		complaints, requests := p.tab.Record()
		for _, complaint := range complaints {
			t.Errorf("the browser complained: %s", complaint)
		}
		for _, address := range requests {
			if !strings.HasPrefix(address, p.address) {
				t.Errorf("the page asked for %s", address)
			}
		}
	})
	p.must(p.tab.Show(wide))
	p.must(p.tab.Open(p.address))
	p.until(`document.querySelector('main[aria-busy=false]')`)
	return p
}

func (p *page) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

// script puts values into a script, as JSON.
func script(format string, values ...string) string {
	quoted := make([]any, len(values))
	for i, value := range values {
		quoted[i], _ = json.Marshal(value)
	}
	return fmt.Sprintf(format, quoted...)
}

func eval[T any](p *page, expression string) T {
	p.t.Helper()
	value, err := chromium.Eval[T](p.tab, expression)
	p.must(err)
	return value
}

// until waits for an expression to be true.
func (p *page) until(expression string) {
	p.t.Helper()
	harness.Eventually(p.t, expression, func() error {
		if holds, err := chromium.Eval[bool](p.tab, "Boolean("+expression+")"); err != nil || !holds {
			text, _ := p.text("body")
			complaints, _ := p.tab.Record()
			return errors.Join(err, fmt.Errorf("it is not so (complaints: %q), and the page reads: %s", complaints, text))
		}
		return nil
	})
}

// want fails the test unless an expression is true now.
func (p *page) want(what, expression string) {
	p.t.Helper()
	if !eval[bool](p, "Boolean("+expression+")") {
		p.t.Errorf("want that %s, but this is false: %s", what, expression)
	}
}

const textsOf = `[...document.querySelectorAll(%s)].map((e) => (e.innerText ?? e.textContent).replace(/\s+/g, ' '))`

func (p *page) text(selector string) (string, error) {
	return chromium.Eval[string](p.tab, script(textsOf+`.join('\n')`, selector))
}

// reads is true if one element that the selector finds has all the texts.
func reads(selector string, texts ...string) string {
	return script(textsOf+`.some((text) => %s.split('\n').every((part) => text.includes(part)))`, selector, strings.Join(texts, "\n"))
}

func (p *page) see(selector string, texts ...string) {
	p.t.Helper()
	p.until(reads(selector, texts...))
}

func (p *page) seeNo(selector string, texts ...string) {
	p.t.Helper()
	p.until("!" + reads(selector, texts...))
}

// click waits for the button or link with a name, and clicks its middle with the mouse.
func (p *page) click(name string) {
	p.t.Helper()
	find := script(`[...(document.querySelector('dialog[open]') ?? document).querySelectorAll('button, a, label')]
		.find((e) => (e.ariaLabel ?? e.textContent).startsWith(%s))`, name)
	// An update can move the button between aiming and clicking. Such a click is swallowed, and made again.
	harness.Eventually(p.t, "a click lands on "+name, func() error {
		p.until(find)
		at := eval[[2]float64](p, `{
			const target = `+find+`;
			window.landed = false;
			addEventListener('click', (event) => {
				window.landed = target.contains(event.target);
				if (!window.landed) { event.stopPropagation(); event.preventDefault(); }
			}, { capture: true, once: true });
			target.scrollIntoView({ block: 'center' });
			const box = target.getBoundingClientRect();
			[box.x + box.width / 2, box.y + box.height / 2];
		}`)
		if p.must(p.tab.Click(at[0], at[1])); !eval[bool](p, "window.landed") {
			return fmt.Errorf("something else is at %v", at)
		}
		return nil
	})
}

func (p *page) press(keys ...string) {
	p.t.Helper()
	for _, key := range keys {
		p.must(p.tab.Press(key))
	}
}

// visit goes to a view, which may have settings after a question mark.
func (p *page) visit(view string) {
	p.t.Helper()
	p.must(p.tab.Open(p.address + "#/" + view))
	name, _, _ := strings.Cut(view, "?")
	p.until(script(`document.querySelector(%s)`, "main."+name+"[aria-busy=false]"))
}

// confirm presses the button of the open dialog, and waits until the page and the
// terminal say what was done.
func (p *page) confirm(verb, done string) {
	p.t.Helper()
	p.until(`document.querySelector('dialog[open]')`)
	p.click(verb)
	p.see("#outcome", done)
	p.until(`!document.querySelector('dialog[open]')`)
	p.WaitOutput(done)
	p.click("Dismiss")
}

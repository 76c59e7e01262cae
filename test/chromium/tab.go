package chromium

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
)

// Tab is a page in a window of its own, so it is visible whatever other tabs do.
type Tab struct {
	browser         *Browser
	target, session string

	mu         sync.Mutex
	complaints []string
	requests   []string
}

// NewTab opens an empty page.
func (b *Browser) NewTab() (*Tab, error) {
	var ids struct{ TargetID, SessionID string }
	if err := b.call("", "Target.createTarget", params{"url": "about:blank", "newWindow": true}, &ids); err != nil {
		return nil, err
	}
	if err := b.call("", "Target.attachToTarget", params{"targetId": ids.TargetID, "flatten": true}, &ids); err != nil {
		return nil, err
	}
	t := &Tab{browser: b, target: ids.TargetID, session: ids.SessionID}
	b.mu.Lock()
	b.tabs[t.session] = t
	b.mu.Unlock()
	return t, errors.Join(t.do("Runtime.enable", nil), t.do("Log.enable", nil), t.do("Network.enable", nil),
		t.do("Emulation.setFocusEmulationEnabled", params{"enabled": true}))
}

func (t *Tab) do(method string, with params) error {
	return t.browser.call(t.session, method, with, nil)
}

func (t *Tab) note(event message) {
	var about struct {
		Entry   struct{ Source, Text string }
		Request struct{ URL string }
	}
	_ = json.Unmarshal(event.Params, &about) // Events of other shapes are of no interest.
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case event.Method == "Runtime.exceptionThrown":
		t.complaints = append(t.complaints, string(event.Params))
	case event.Method == "Log.entryAdded" && about.Entry.Source == "security":
		t.complaints = append(t.complaints, about.Entry.Text)
	case event.Method == "Network.requestWillBeSent":
		t.requests = append(t.requests, about.Request.URL)
	}
}

// Record returns the page's uncaught exceptions and breaches of its content policy, and
// the addresses that it has asked for.
func (t *Tab) Record() (complaints, requests []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.complaints), slices.Clone(t.requests)
}

// Close closes the tab.
func (t *Tab) Close() error {
	return t.browser.call("", "Target.closeTarget", params{"targetId": t.target}, nil)
}

// Open goes to an address. It does not wait for the page to load.
func (t *Tab) Open(address string) error { return t.do("Page.navigate", params{"url": address}) }

// Reload loads the page again. It does not wait for that.
func (t *Tab) Reload() error { return t.do("Page.reload", nil) }

// Eval returns the value of an expression in the page, or of the promise that it gives.
func Eval[T any](t *Tab, expression string) (T, error) {
	var reply struct {
		Result           struct{ Value T }
		ExceptionDetails *struct{ Exception struct{ Description string } }
	}
	err := t.browser.call(t.session, "Runtime.evaluate", params{"expression": expression, "returnByValue": true, "awaitPromise": true}, &reply)
	if err == nil && reply.ExceptionDetails != nil {
		err = fmt.Errorf("the script failed: %s", reply.ExceptionDetails.Exception.Description)
	}
	return reply.Result.Value, err
}

// Click presses and lets go of the mouse at a point of the window.
func (t *Tab) Click(x, y float64) error {
	mouse := func(kind string) error {
		return t.do("Input.dispatchMouseEvent", params{"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1})
	}
	return errors.Join(mouse("mousePressed"), mouse("mouseReleased"))
}

// Press presses a letter, or Tab, Enter, Escape or ArrowLeft.
func (t *Tab) Press(key string) error {
	code, named := map[string]int{"Tab": 9, "Enter": 13, "Escape": 27, "ArrowLeft": 37}[key]
	down := params{"type": "keyDown", "key": key, "windowsVirtualKeyCode": code}
	if !named || key == "Enter" {
		down["text"] = strings.Replace(key, "Enter", "\r", 1)
	}
	return errors.Join(t.do("Input.dispatchKeyEvent", down), t.do("Input.dispatchKeyEvent", params{"type": "keyUp", "key": key, "windowsVirtualKeyCode": code}))
}

// Type enters text wherever the focus is.
func (t *Tab) Type(text string) error { return t.do("Input.insertText", params{"text": text}) }

// Window is how a page is looked at.
type Window struct {
	Width, Height int
	// Scale is the number of the screen's dots to one of the page's.
	Scale float64
	Dark  bool
}

// Show changes the window.
func (t *Tab) Show(w Window) error {
	scheme := "light"
	if w.Dark {
		scheme = "dark"
	}
	return errors.Join(
		t.do("Emulation.setDeviceMetricsOverride", params{"width": w.Width, "height": w.Height, "deviceScaleFactor": w.Scale, "mobile": false}),
		t.do("Emulation.setEmulatedMedia", params{"features": []params{{"name": "prefers-color-scheme", "value": scheme}}}))
}

// Screenshot returns the window as a PNG.
func (t *Tab) Screenshot() ([]byte, error) {
	var shot struct{ Data []byte }
	err := t.browser.call(t.session, "Page.captureScreenshot", nil, &shot)
	return shot.Data, err
}

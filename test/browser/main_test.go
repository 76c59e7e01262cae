//go:build unix

// Package browser drives the page of `meshd ui` in a real Chromium, against real sidecars.
package browser

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/meshd/meshd/test/chromium"
	"github.com/meshd/meshd/test/harness"
)

// All tests share one browser, which the first to need it starts.
var (
	startBrowser func() (*chromium.Browser, error)
	saySkipped   sync.Once
)

func TestMain(m *testing.M) {
	var dir string
	var started *chromium.Browser
	startBrowser = sync.OnceValues(func() (_ *chromium.Browser, err error) {
		if dir, err = os.MkdirTemp("", "meshd-browser-"); err == nil {
			started, err = chromium.Start(dir)
		}
		return started, err
	})
	harness.Main(m, func() {
		if started != nil {
			started.Close()
		}
		_ = os.RemoveAll(dir)
	})
}

// needBrowser skips the test if there is no browser, or fails it if MESHD_TEST_REQUIRE_BROWSER is 1.
func needBrowser(t *testing.T) *chromium.Browser {
	t.Helper()
	b, err := startBrowser()
	if errors.Is(err, chromium.ErrMissing) && os.Getenv("MESHD_TEST_REQUIRE_BROWSER") != "1" {
		saySkipped.Do(func() { announce(fmt.Sprintf("test/browser: SKIPPING the tests of the page: %v\n", err)) })
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// announce writes to the terminal if there is one, because `go test ./...` hides all
// that a package prints if it passes.
func announce(text string) {
	terminal, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0)
	if err != nil {
		fmt.Print(text)
		return
	}
	_, _ = terminal.WriteString(text)
	_ = terminal.Close()
}

//go:build unix

package browser

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

func TestAnUpdateKeepsFocusScrollAndTypedText(t *testing.T) {
	t.Parallel()
	needBrowser(t)
	s := harness.Start(t, "alpha")
	for i := range 30 {
		s.Claim(fmt.Sprintf("worker-%02d", i), fmt.Sprint("src/file", i))
	}
	p := open(t, s)
	p.visit("sessions")

	p.press("/", "w", "o", "k", "ArrowLeft")
	p.see("main", "Nothing matches")
	s.Claim("woken", "docs")
	p.see("article", "woken")
	p.press("r")
	p.want("typing goes on at the caret", `document.activeElement.id === 'filter' && document.activeElement.value === 'work'`)

	p.see("article", "worker-29")
	const button = `document.querySelector('[aria-label="Message alpha/worker-20"]')`
	eval[bool](p, `window.button = `+button+`, window.button.focus(), true`)
	top := eval[float64](p, `window.button.getBoundingClientRect().top`)
	p.want("the page has scrolled", `scrollY > 500`)
	// Two more cards make one more row above the button.
	s.Claim("worker-00a", "a")
	s.Claim("worker-00b", "b")
	p.see("main", "worker-00a", "worker-00b")
	p.want("the same button has the focus", `document.activeElement === window.button && window.button === `+button)
	p.want("it has not moved in the window", fmt.Sprintf(`Math.abs(window.button.getBoundingClientRect().top - %f) < 2`, top))

	p.press("Enter", "h", "i")
	s.Do(&proto.SessionCloseRequest{Session: "worker-20"})
	p.seeNo("article", "worker-20")
	p.press("!")
	p.want("the message outlasts its card", `document.activeElement.value === 'hi!'`)
	p.press("Tab", "Tab", "Enter")
	p.see("#outcome", "Sent a message to alpha/worker-20.")
}

func TestTheKeyboardReachesAViewWhoseAddressCanBeReloaded(t *testing.T) {
	t.Parallel()
	needBrowser(t)
	s := harness.Start(t, "alpha")
	s.Claim("agent", "src/api/routes.go", "src/api/auth.go", "src/main.go", "docs/api.md", "go.mod")
	p := open(t, s)

	p.press("Tab", "Tab", "Enter")
	p.see("h1", "Sessions")
	p.press("3")
	p.see(".row", "routes.go")
	p.press("/", "s", "r", "c")
	p.seeNo(".row", "go.mod")
	p.press("Tab", "Tab", "Enter")
	p.seeNo(".row", "routes.go")

	eval[bool](p, `window.earlier = true`)
	p.must(p.tab.Reload())
	p.until(`!window.earlier`)
	p.see(".row", "api/", "2 held")
	p.see(".row", "main.go")
	p.want("the filter and the closed directory are as they were", `document.getElementById('filter').value === 'src' && !/routes|go\.mod/.test(document.body.innerText)`)
}

func TestThePageSaysThatTheSidecarIsGoneAndRecovers(t *testing.T) {
	t.Parallel()
	needBrowser(t)
	s := harness.Start(t, "alpha", "--token", "first")
	p := open(t, s)
	for _, view := range []string{"attention", "tree", "timeline", "sessions"} {
		p.visit(view)
		p.see(".empty", "meshd init")
	}
	s.Claim("agent", "src")
	p.click("Message alpha/agent")
	p.must(p.tab.Type("still there?"))
	p.seeNo(".alerts", "gone")

	s.Kill()
	p.see(".alerts", "The sidecar is gone", "meshd serve")
	p.see("article", "alpha/agent")
	p.click("Send")
	p.see("dialog .failure", "nothing was done")

	// It comes back on another port, with another token.
	s.Flags = []string{"--token", "second"}
	s.Start()
	p.seeNo(".alerts", "gone")
	p.confirm("Send", "Sent a message")
	if got := harness.Ask[*proto.MessagesReply](s, &proto.PendingRequest{Session: "agent"}).Messages; len(got) != 1 || got[0].Body != "still there?" {
		t.Errorf("the agent is owed %+v", got)
	}
	s.Claim("newcomer", "docs")
	p.see("article", "alpha/newcomer")

	s.Freeze()
	p.see(".alerts", "The sidecar is gone", "suspended")
	s.Thaw()
	p.seeNo(".alerts", "gone")

	p.Signal(syscall.SIGTERM)
	p.Wait().Want(t, 0)
	p.see(".alerts", "meshd ui does not answer")
}

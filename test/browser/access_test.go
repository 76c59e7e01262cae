//go:build unix

package browser

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/chromium"
	"github.com/meshd/meshd/test/harness"
)

const sendAction = `{"kind": "send", "target": "agent", "text": "hello"}`

type response struct {
	status int
	header http.Header
	body   string
}

// request posts a body if there is one, and follows no redirect. Headers are names and values in turn.
func request(t *testing.T, address, body string, headers ...string) response {
	t.Helper()
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	req, err := http.NewRequestWithContext(t.Context(), method, address, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	req.Host = req.Header.Get("Host")
	reply, err := http.DefaultTransport.RoundTrip(req)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = reply.Body.Close() }()
	text, err := io.ReadAll(reply.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response{reply.StatusCode, reply.Header, string(text)}
}

func owed(s *harness.Sidecar) int {
	return len(harness.Ask[*proto.MessagesReply](s, &proto.PendingRequest{Session: "agent"}).Messages)
}

func TestOnlyThePageItselfWithItsTokenIsServed(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "alpha")
	page, other := startUI(t, s.Command("ui", "--no-open")).address, startUI(t, s.Command("ui", "--no-open")).address
	at, err := url.Parse(page)
	if err != nil || at.Hostname() != "127.0.0.1" {
		t.Fatalf("the address is %q: %v", page, err)
	}
	origin, otherToken := "http://"+at.Host, other[strings.LastIndex(other[:len(other)-1], "/"):]
	if got := request(t, page+"api/attention", ""); got.status != http.StatusOK || !strings.Contains(got.body, `"alpha"`) {
		t.Fatalf("the page's own request is answered %+v", got)
	}

	for name, c := range map[string]struct {
		base    string
		headers []string
		status  int
	}{
		"no token":             {origin + "/", nil, http.StatusUnauthorized},
		"another run's token":  {origin + otherToken, nil, http.StatusUnauthorized},
		"another host's name":  {page, []string{"Host", "example.com:" + at.Port()}, http.StatusForbidden},
		"another origin":       {page, []string{"Origin", "http://127.0.0.1:1"}, http.StatusForbidden},
		"a hidden origin":      {page, []string{"Origin", "null"}, http.StatusForbidden},
		"another port's fetch": {page, []string{"Sec-Fetch-Site", "same-site"}, http.StatusForbidden},
	} {
		for path, body := range map[string]string{"": "", "main.js": "", "api/attention": "", "api/act": sendAction} {
			if got := request(t, c.base+path, body, c.headers...); got.status != c.status || !strings.Contains(got.body, "`meshd ui` printed") {
				t.Errorf("with %s, /%s is answered %d %.80q, want %d and the next step", name, path, got.status, got.body, c.status)
			}
		}
	}
	for body, status := range map[string]int{
		`{"kind": "leave"}`: http.StatusBadRequest, `{`: http.StatusBadRequest, `{"kind": "release", "target": "c-000000000000"}`: http.StatusNotFound,
		`{"text": "` + strings.Repeat("a", proto.MaxRequestBytes) + `"}`: http.StatusRequestEntityTooLarge,
	} {
		if got := request(t, page+"api/act", body); got.status != status {
			t.Errorf("%.40s is answered %d %s, want %d", body, got.status, got.body, status)
		}
	}
	if n := owed(s); n != 0 {
		t.Errorf("%d refused messages were sent", n)
	}
	if got := request(t, page+"api/act", sendAction, "Origin", origin, "Sec-Fetch-Site", "same-origin"); got.status != http.StatusOK || owed(s) != 1 {
		t.Errorf("the page's own action is answered %+v", got)
	}
	s.CLI("ui", "--no-open", "--port", at.Port()).Want(t, 1, "choose another --port")
	s.Stop()
	s.CLI("ui", "--no-open").Want(t, 1, "meshd serve --detach")
}

func TestTheBrowserKeepsOtherPagesAndMarkupOut(t *testing.T) {
	t.Parallel()
	tab := newTab(t)
	s := harness.Start(t, "alpha", "--http", "127.0.0.1:0")
	p := &page{ui: startUI(t, s.Command("ui", "--no-open")), t: t, tab: tab}
	neighbour := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "neighbour") }))
	defer neighbour.Close()

	p.must(tab.Open(p.address))
	p.see("main", "Nobody works here yet")
	for what, attempt := range map[string]string{
		"turn text into markup": `document.body.innerHTML = '<b>bold</b>'`,
		"call another server":   script(`fetch(%s, {mode: 'no-cors'})`, neighbour.URL),
	} {
		if _, err := chromium.Eval[struct{}](tab, `(async () => { await (`+attempt+`); return {}; })()`); err == nil {
			t.Errorf("the content policy lets the page %s", what)
		}
	}

	// Even a page that has learnt the address can neither act nor reach the sidecar.
	p.must(tab.Open(neighbour.URL))
	p.see("body", "neighbour")
	const post = `fetch(%s, {method: 'POST', mode: 'no-cors', body: %s}).then(() => true, () => true)`
	eval[bool](p, script(post, p.address+"api/act", sendAction))
	eval[bool](p, script(post, "http://"+s.Endpoint().HTTP+"/api/v1/mesh/messages", `{"session": "page", "to": "agent", "body": "hello"}`))
	if n := owed(s); n != 0 {
		t.Errorf("another page sent %d messages", n)
	}
}

func TestTheBrowserIsOpenedWithAnAddressThatWorksOnce(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "alpha")
	program := filepath.Join(s.Home, "browser")
	start := func(args ...string) ui {
		cmd := s.Command(args...)
		cmd.Env = append(cmd.Env, "BROWSER="+program)
		return startUI(t, cmd)
	}
	start("ui").WaitOutput("open the address yourself")

	// A shell writes the script. If this process did, another test's child could still hold it open.
	harness.Run(t, harness.Command(s.Home, "sh", "-c", `printf '#!/bin/sh\necho "$1" >> opened\n' > browser; chmod +x browser`)).Want(t, 0)
	start("ui", "--no-open")
	page := start("ui").address
	var opened []byte
	harness.Eventually(t, "the browser is run", func() (err error) {
		if opened, err = os.ReadFile(filepath.Join(s.Home, "opened")); err == nil && len(opened) == 0 {
			err = io.EOF
		}
		return err
	})
	ticket := strings.TrimSpace(string(opened))
	first := request(t, ticket, "")
	token := first.header.Get("Location")
	if first.status != http.StatusSeeOther || !strings.HasSuffix(page, token) || strings.Contains(ticket+"/", token) {
		t.Errorf("the browser was given %q, which is answered %+v; the page is %s", ticket, first, page)
	}
	if again := request(t, ticket, ""); again.status != http.StatusUnauthorized {
		t.Errorf("a second use is answered %+v", again)
	}
}

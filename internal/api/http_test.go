package api

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/meshd/meshd/internal/budget"
	"github.com/meshd/meshd/internal/wire"
	"github.com/meshd/meshd/proto"
)

// fetch passes one request from this machine to a handler, as curl would send it.
func fetch(h http.Handler, method, target, body string, headers ...string) *httptest.ResponseRecorder {
	r := httptest.NewRequestWithContext(context.Background(), method, "http://127.0.0.1:8080"+target, strings.NewReader(body))
	r.RemoteAddr = "127.0.0.1:50000"
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for _, header := range headers {
		switch name, value, _ := strings.Cut(header, ": "); name {
		case "Host":
			r.Host = value
		case "From":
			r.RemoteAddr = value
		case "Transfer-Encoding":
			r.ContentLength = -1
		default:
			r.Header.Set(name, value)
		}
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func TestHTTPRequestsBecomeOperations(t *testing.T) {
	var got proto.Request
	h := newHandler(t.Context(), HTTPConfig{Backend: backendFunc(func(req proto.Request, done func(proto.Reply, *proto.Error)) {
		if got = req; req.Subject() == proto.SubjectRenew {
			done(nil, proto.Errorf(proto.NotHeld, "it has ended"))
			return
		}
		emptyBackend(req, done)
	})})
	for _, c := range []struct {
		method, target, body string
		status               int
		want                 proto.Request
	}{
		{"POST", "/claims/release", `{"claim":"c-1"}`, 200, &proto.ReleaseRequest{Claim: "c-1"}},
		{"POST", "/claims/renew", `{"claim":"c-1"}`, 409, &proto.RenewRequest{Claim: "c-1"}},
		{"GET", "/state?path=a%20b&limit=5&cursor=", "", 200, &proto.StateRequest{Path: "a b", Limit: 5}},
		{"GET", "/events?latest&limit=", "", 200, &proto.EventsRequest{Latest: true}},
		{"GET", "/claims/check?paths=a,b&paths=c", "", 200, &proto.CheckRequest{Paths: []string{"a,b", "c"}}},
		{"POST", "/claims/check", `{"paths":"a"}`, 200, &proto.CheckRequest{Paths: []string{"a"}}},
		{"GET", "/state?limt=5", "", 400, nil},
		{"GET", "/state?limit=NaN", "", 400, nil},
		{"GET", "/state?path=a&path=b", "", 400, nil},
		{"GET", "/state?path=%e9", "", 400, nil},
		{"POST", "/state?limit=1", `{"path":"a"}`, 400, nil},
		{"POST", "/claims?wait=5", `{}`, 400, nil},
		{"POST", "/claims", `session=s1`, 400, nil},
		{"POST", "/claims", strings.Repeat(" ", proto.MaxRequestBytes+1), 413, nil},
		{"GET", "/leave", "", 405, nil},
		{"GET", "/nothing", "", 404, nil},
	} {
		got = nil
		w := fetch(h, c.method, httpPrefix+c.target, c.body)
		if w.Code != c.status || !reflect.DeepEqual(got, c.want) || (codeOf(t, w.Body.Bytes()) == "") != (c.status == 200) {
			t.Errorf("%s %s: submitted %+v, answered %d %s", c.method, c.target, got, w.Code, w.Body)
		}
	}
	endless := strings.Repeat(" ", 2*proto.MaxRequestBytes)
	if w := fetch(h, "POST", httpPrefix+"/claims", endless, "Transfer-Encoding: chunked"); w.Code != 413 {
		t.Errorf("an oversized body of unknown length: %d %s", w.Code, w.Body)
	}
}

func TestWhoMayCall(t *testing.T) {
	const leave, state, bearer, remote = httpPrefix + "/leave", httpPrefix + "/state", "Authorization: Bearer secret", "From: 192.0.2.1:9"
	for _, c := range []struct {
		name, token, target string
		headers             []string
		status              int
	}{
		{"curl", "", leave, nil, 200},
		{"by name", "", leave, []string{"Host: LocalHost:8080"}, 200},
		{"over IPv6", "", leave, []string{"Host: [::1]:8080", "From: [::1]:9"}, 200},
		{"the address bar", "", state, []string{"Sec-Fetch-Site: none"}, 200},
		{"a form on a page", "", leave, []string{"Origin: https://example.com"}, 403},
		{"a sandboxed page", "", leave, []string{"Origin: null"}, 403},
		{"a script tag", "", state, []string{"Sec-Fetch-Site: cross-site"}, 403},
		{"a page on another local port", "", state, []string{"Sec-Fetch-Site: same-site"}, 403},
		{"a rebound name", "", state, []string{"Host: localhost.example.com:8080"}, 403},
		{"another machine", "", leave, []string{remote}, 403},
		{"no token", "secret", leave, nil, 401},
		{"a wrong token", "secret", leave, []string{bearer + "s"}, 401},
		{"another scheme", "secret", leave, []string{"Authorization: Basic secret"}, 401},
		{"the token", "secret", leave, []string{bearer, remote, "Host: mesh.example.com"}, 200},
		{"a page with the token", "secret", leave, []string{bearer, "Origin: https://example.com"}, 403},
		{"metrics without the token", "secret", metricsPath, nil, 401},
		{"the document without the token", "secret", openAPIPath, nil, 401},
		{"a liveness probe", "secret", healthPath, []string{remote}, 200},
		{"a readiness probe", "secret", readyPath, []string{remote}, 200},
	} {
		t.Run(c.name, func(t *testing.T) {
			submitted := false
			h := newHandler(t.Context(), HTTPConfig{Token: c.token, Backend: backendFunc(func(req proto.Request, done func(proto.Reply, *proto.Error)) {
				submitted = true
				emptyBackend(req, done)
			})})
			method := "GET"
			if c.target == leave {
				method = "POST"
			}
			w := fetch(h, method, c.target, "", c.headers...)
			if w.Code != c.status || submitted && c.status != 200 || w.Header().Get("Access-Control-Allow-Origin") != "" {
				t.Fatalf("submitted %v, answered %d %v %s", submitted, w.Code, w.Header(), w.Body)
			}
		})
	}
}

func TestBeyondLoopbackNeedsAToken(t *testing.T) {
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0"} {
		if _, err := ServeHTTP(address, HTTPConfig{Backend: emptyBackend}); err == nil || !strings.Contains(err.Error(), "--token") {
			t.Errorf("%s: %v", address, err)
		}
	}
}

func TestReadinessTellsItsReasonOnlyToThoseWithTheToken(t *testing.T) {
	h := newHandler(t.Context(), HTTPConfig{Backend: emptyBackend, Token: "secret", Ready: func() error { return errors.New("the disk is full") }})
	if w := fetch(h, "GET", readyPath, ""); w.Code != 503 || w.Body.String() != "not ready\n" {
		t.Errorf("without: %d %s", w.Code, w.Body)
	}
	if w := fetch(h, "GET", readyPath, "", "Authorization: bearer secret"); w.Code != 503 || !strings.Contains(w.Body.String(), "disk is full") {
		t.Errorf("with: %d %s", w.Code, w.Body)
	}
}

// postClaim sends a claim to a server, and reports the status, or 0 for none.
func postClaim(ctx context.Context, s *HTTPServer, body string) <-chan int {
	status := make(chan int, 1)
	go func() {
		defer close(status)
		req := must(http.NewRequestWithContext(ctx, http.MethodPost, "http://"+s.Addr().String()+httpPrefix+"/claims", strings.NewReader(body)))
		req.Close = true
		if response, err := http.DefaultClient.Do(req); err == nil {
			_, _ = io.Copy(io.Discard, response.Body)
			_ = response.Body.Close()
			status <- response.StatusCode
		}
	}()
	return status
}

func TestAClientThatGoesAwayWithdrawsOnlyAWaiter(t *testing.T) {
	backend := newHeldBackend()
	s := must(ServeHTTP("127.0.0.1:0", HTTPConfig{Backend: backend}))
	defer s.Close()
	ctx, cancel := context.WithCancel(t.Context())
	postClaim(ctx, s, `{"session":"s1","paths":"a","wait":"1h"}`)
	claim := receive(t, backend)
	id := claim.req.(*proto.ClaimRequest).RequestID
	cancel()

	release := receive(t, backend)
	if want := (&proto.ReleaseRequest{Session: "s1", RequestID: id, Require: proto.RequireLocal, IfWaiting: true}); id == "" || !reflect.DeepEqual(release.req, want) {
		t.Fatalf("got %+v, want %+v", release.req, want)
	}
	release.done(&proto.ClaimReply{}, nil)
	claim.done(nil, proto.Errorf(proto.NotHeld, "withdrawn"))
}

func TestCloseAnswersWhatTheBackendDoesNot(t *testing.T) {
	backend := newHeldBackend()
	s := must(ServeHTTP("127.0.0.1:0", HTTPConfig{Backend: backend}))
	status := postClaim(t.Context(), s, `{"wait":"1h"}`)
	late := receive(t, backend)
	s.Close()
	if got := receive(t, status); got != 503 {
		t.Errorf("status %d", got)
	}
	late.done(nil, proto.Stopping()) // must not block
}

func TestHTTPRefusesWhatItHasNoRoomFor(t *testing.T) {
	backend := newHeldBackend()
	h := newHandler(t.Context(), HTTPConfig{Backend: backend})
	body := `{"wait":60}` + strings.Repeat(" ", proto.MaxRequestBytes-100)
	statuses := make(chan int)
	var held []submission
	for range (16 << 20) / len(body) {
		go func() { statuses <- fetch(h, "POST", httpPrefix+"/claims", body).Code }()
		held = append(held, receive(t, backend))
	}
	if w := fetch(h, "POST", httpPrefix+"/claims", body); w.Code != 429 || w.Header().Get("Retry-After") == "" {
		t.Errorf("one too many: %d %v %s", w.Code, w.Header(), w.Body)
	}
	for _, s := range held {
		s.done(&proto.ClaimReply{}, nil)
		if got := receive(t, statuses); got != 200 {
			t.Errorf("an accepted waiter got %d", got)
		}
	}
	receive(t, h.budget.Close()) // nothing is still reserved
}

func TestOpenAPIDescribesWhatIsServed(t *testing.T) {
	h := newHandler(t.Context(), HTTPConfig{Backend: emptyBackend})
	text := fetch(h, "GET", openAPIPath, "").Body.String()
	document := parse[struct {
		Paths map[string]map[string]struct {
			Responses map[string]struct {
				Content map[string]struct{ Schema *jsonschema.Schema }
			}
		}
		Components struct{ Schemas map[string]*jsonschema.Schema }
	}](t, []byte(strings.ReplaceAll(text, "#/components/schemas/", "#/$defs/")))
	if len(document.Paths) != len(operations()) {
		t.Fatalf("%d paths", len(document.Paths))
	}
	// An empty claim has no mode, which a real one always has.
	document.Components.Schemas["Claim"].Properties["mode"].Enum = nil
	document.Components.Schemas["SessionReply"].Properties["delivery"].Enum = nil
	for path, methods := range document.Paths {
		for method, entry := range methods {
			schema := entry.Responses["200"].Content["application/json"].Schema
			schema.Defs = document.Components.Schemas
			resolved := must(schema.Resolve(nil))
			w := fetch(h, strings.ToUpper(method), path, "")
			if err := resolved.Validate(parse[any](t, w.Body.Bytes())); w.Code != 200 || err != nil {
				t.Errorf("%s %s: %d %s: %v", method, path, w.Code, w.Body, err)
			}
			if resolved.Validate(map[string]any{}) == nil {
				t.Errorf("%s: the schema accepts anything", path)
			}
		}
	}
	for _, op := range operations() {
		for name, property := range wire.RequestSchema(op.request, op.fields).Properties {
			if property.Description == "" || property.Type == "" {
				t.Errorf("%s does not describe %s: %s", op.subject, name, must(json.Marshal(property)))
			}
		}
	}
}

func TestMetricsFollowTheState(t *testing.T) {
	var failing atomic.Bool
	metrics := NewMetrics()
	h := newHandler(t.Context(), HTTPConfig{Metrics: metrics, Backend: backendFunc(func(_ proto.Request, done func(proto.Reply, *proto.Error)) {
		if failing.Load() {
			done(nil, budget.Overloaded("requests"))
			return
		}
		done(&proto.StateReply{
			Runtime: "alpha",
			Runtimes: []proto.Runtime{
				{Name: "alpha", State: proto.StateSelf, Claims: 3, Unacknowledged: 2},
				{Name: "beta", State: proto.StateAway, Behind: 7, Missing: 4},
			},
			Links: []proto.Link{
				{Kind: proto.LinkDialled, Address: "a:1", State: proto.LinkConnecting},
				{Kind: proto.LinkDialled, Address: "b:1", State: proto.LinkConnecting},
			},
		}, nil)
	})})
	expect := func(lines ...string) string {
		t.Helper()
		text := fetch(h, "GET", metricsPath, "").Body.String()
		for _, line := range lines {
			if !strings.Contains(text, "\n"+line+"\n") {
				t.Errorf("no line %s", line)
			}
		}
		return text
	}
	metrics.ObserveRound(time.Second / 2)
	metrics.ObserveSync(time.Second / 4)
	expect("meshd_up 1", "meshd_active 0", "meshd_round_seconds_sum 0.5", "meshd_sync_seconds_sum 0.25",
		`meshd_claims{runtime="alpha"} 3`, `meshd_owed_messages{runtime="alpha"} 2`,
		`meshd_peer_behind_entries{runtime="beta"} 7`, `meshd_peer_missing_entries{runtime="beta"} 4`,
		`meshd_peer_state{runtime="beta",state="away"} 1`, `meshd_peer_state{runtime="beta",state="linked"} 0`,
		`meshd_links{kind="dialled",runtime="",state="connecting"} 2`)
	failing.Store(true)
	if strings.Contains(expect("meshd_up 0"), "meshd_claims") {
		t.Error("a failed scrape shows stale gauges")
	}
}

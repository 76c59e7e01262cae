package api

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/meshd/meshd/internal/budget"
	"github.com/meshd/meshd/internal/wire"
	"github.com/meshd/meshd/proto"
)

// HTTPConfig says what the HTTP API serves, and to whom.
type HTTPConfig struct {
	Backend Backend
	// Token is asked of every request but the probes. Without one, only
	// clients on this machine are served.
	Token   string
	Version string
	// Ready says why /readyz should fail. If it is nil, /readyz never does.
	Ready func() error
	// Metrics may be nil, which leaves the latencies out of /metrics.
	Metrics *Metrics
}

const (
	openAPIPath = "/api/v1/openapi.json"
	healthPath  = "/healthz"
	readyPath   = "/readyz"
	metricsPath = "/metrics"
)

// handler serves the HTTP API.
type handler struct {
	HTTPConfig
	routes map[string]route
	budget *budget.Budget
	// large is held while a large reply waits for room and is encoded.
	large sync.Mutex
	// stopped ends when requests should no longer wait for the backend.
	stopped context.Context
}

type route struct {
	methods []string
	serve   http.HandlerFunc
}

// newHandler returns the HTTP API: the operations, their OpenAPI document, the
// probes and the metrics.
func newHandler(stopped context.Context, config HTTPConfig) *handler {
	h := &handler{HTTPConfig: config, budget: config.Backend.Budget(), stopped: stopped}
	get := []string{http.MethodGet, http.MethodHead}
	h.routes = map[string]route{
		openAPIPath: {get, h.serveOpenAPI},
		healthPath:  {get, serveOK},
		readyPath:   {get, h.serveReady},
		metricsPath: {get, metricsHandler(config).ServeHTTP},
	}
	for _, op := range operations() {
		// A read takes a body too, since its paths may not fit in a URL.
		methods := []string{http.MethodPost}
		if op.effect == read {
			methods = slices.Concat(get, methods)
		}
		h.routes[op.path] = route{methods, func(w http.ResponseWriter, r *http.Request) { h.serveOperation(op, w, r) }}
	}
	return h
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
	if err := h.checkOrigin(r); err != nil {
		h.refuse(w, http.StatusForbidden, err)
		return
	}
	if r.URL.Path != healthPath && r.URL.Path != readyPath && !h.hasToken(r) {
		w.Header().Set("WWW-Authenticate", `Bearer realm="meshd"`)
		h.refuse(w, http.StatusUnauthorized, proto.Errorf(proto.Unauthorized, "the token is missing or wrong; send the sidecar's --token as `Authorization: Bearer TOKEN`"))
		return
	}
	route, ok := h.routes[r.URL.Path]
	switch {
	case !ok:
		h.refuse(w, http.StatusNotFound, proto.Errorf(proto.NotFound, "%.80q is not served; %s lists what is", r.URL.Path, openAPIPath))
	case !slices.Contains(route.methods, r.Method):
		w.Header()["Allow"] = route.methods
		h.refuse(w, http.StatusMethodNotAllowed, proto.Errorf(proto.InvalidRequest, "%s does not take %.10s; use %s", r.URL.Path, r.Method, route.methods[0]))
	default:
		route.serve(w, r)
	}
}

func serveOK(w http.ResponseWriter, _ *http.Request) {
	_, _ = io.WriteString(w, "ok\n") // a client that has gone needs no answer
}

func (h *handler) serveReady(w http.ResponseWriter, r *http.Request) {
	if h.Ready != nil {
		if err := h.Ready(); err != nil {
			text := "not ready"
			if h.hasToken(r) {
				text += ": " + err.Error()
			}
			http.Error(w, text, http.StatusServiceUnavailable)
			return
		}
	}
	serveOK(w, r)
}

func (h *handler) serveOpenAPI(w http.ResponseWriter, _ *http.Request) {
	var buf bytes.Buffer
	if err := wire.Write(&buf, openAPI(h.Version), proto.MaxReplyBytes); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	h.send(w, http.StatusOK, buf.Bytes())
}

func (h *handler) serveOperation(op *operation, w http.ResponseWriter, r *http.Request) {
	var ticket budget.Ticket
	req, size, err := h.read(op, w, r)
	if err == nil {
		ticket, err = h.budget.Take(req, size)
	}
	if err != nil {
		h.refuse(w, statusOf(w, err), err)
		return
	}
	// The time that the backend takes is not the client's slowness.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Time{}) // not every writer has deadlines
	o := h.carryOut(r.Context(), req)
	o = settle(&ticket, o.Reply, o.Err)

	var buf bytes.Buffer
	if ticket.IsUpkeep() {
		o.Encode(&buf, proto.MaxReplyBytes)
	} else if o.EncodeWithin(&buf, smallReply) != nil {
		h.large.Lock()
		h.budget.AwaitRoom()
		o.Encode(&buf, proto.MaxReplyBytes)
		buf = *bytes.NewBuffer(bytes.Clone(buf.Bytes())) // without the room that it grew by
		h.large.Unlock()
	}
	// From here on the reply counts as unread, and keeps no request out.
	ticket.Return()
	h.send(w, statusOf(w, o.Err), buf.Bytes())
}

// carryOut submits a request and returns its outcome. If it is a claim with a
// wait or a request id, and its client goes away, the wait is cancelled.
func (h *handler) carryOut(client context.Context, req proto.Request) wire.Outcome {
	claim, ok := req.(*proto.ClaimRequest)
	if !ok || claim.Wait <= 0 && claim.RequestID == "" {
		return await(h.stopped, submit(h.Backend, req))
	}
	claim.RequestID = cmp.Or(claim.RequestID, rand.Text())
	cancel := &proto.ReleaseRequest{Session: claim.Session, RequestID: claim.RequestID, Require: proto.RequireLocal, IfWaiting: true}
	answered := submit(h.Backend, claim)
	defer context.AfterFunc(client, func() { submit(h.Backend, cancel) })()
	return await(h.stopped, answered)
}

// read decodes a request from the body or, for a read, from the query.
func (h *handler) read(op *operation, w http.ResponseWriter, r *http.Request) (req proto.Request, size int, refusal *proto.Error) {
	if r.ContentLength > proto.MaxRequestBytes {
		return nil, 0, wire.RequestTooLarge()
	}
	if r.URL.RawQuery != "" {
		if op.effect != read || r.ContentLength != 0 {
			return nil, 0, proto.Errorf(proto.InvalidRequest, "only a read without a body takes a query; give all fields in the JSON body")
		}
		req = op.newRequest()
		return req, len(r.URL.RawQuery), wire.DecodeQuery(req, op.fields, r.URL.RawQuery)
	}

	// A body takes memory from its first byte, long before it is a request.
	if size = int(r.ContentLength); size < 0 {
		size = proto.MaxRequestBytes
	}
	reading, refusal := h.budget.Take(op.newRequest(), size)
	if refusal != nil {
		return nil, 0, refusal
	}
	defer reading.Return()
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, proto.MaxRequestBytes))
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, 0, wire.RequestTooLarge()
	}
	if err != nil {
		return nil, 0, proto.Errorf(proto.InvalidRequest, "the body did not arrive whole (%v); send it again", err)
	}
	req, refusal = op.decode(body)
	return req, len(body), refusal
}

func submit(backend Backend, req proto.Request) <-chan wire.Outcome {
	answered := make(chan wire.Outcome, 1)
	backend.Submit(req, func(reply proto.Reply, err *proto.Error) {
		if err != nil {
			reply = nil
		}
		answered <- wire.Outcome{Reply: reply, Err: err}
	})
	return answered
}

func await(stopped context.Context, answered <-chan wire.Outcome) wire.Outcome {
	select {
	case o := <-answered:
		return o
	case <-stopped.Done():
		return wire.Outcome{Err: proto.Stopping()}
	}
}

// statusOf returns the status of an answer, and sets the header that goes with it.
func statusOf(w http.ResponseWriter, err *proto.Error) int {
	if err == nil {
		return http.StatusOK
	}
	if err.Code == proto.Overloaded {
		w.Header().Set("Retry-After", "1")
	}
	return err.Code.Status()
}

func (h *handler) refuse(w http.ResponseWriter, status int, err *proto.Error) {
	var buf bytes.Buffer
	(&wire.Outcome{Err: err}).Encode(&buf, smallReply)
	h.send(w, status, buf.Bytes())
}

func (h *handler) send(w http.ResponseWriter, status int, body []byte) {
	w.Header().Set("Content-Type", "application/json")
	control := http.NewResponseController(w)
	allow := func(d time.Duration) { _ = control.SetWriteDeadline(time.Now().Add(d)) } // not every writer has deadlines
	allow(transferTimeout)
	unread := h.budget.NewUnread(func() { allow(0) })
	unread.Set(len(body), false)
	defer unread.Set(0, true)
	w.WriteHeader(status)
	// A client that has gone needs no answer.
	_, _ = w.Write(body)
	_, _ = io.WriteString(w, "\n")
}

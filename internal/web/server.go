// Package web is the page of `meshd ui`, and the server behind it.
//
// It is a client of one sidecar. A monitor keeps a snapshot of the mesh, each view cuts
// a bounded part out of that, and the scripts in page/ only draw what they are given.
// It decides nothing about claims: which of them overlap is asked of package claims.
package web

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/proto"
)

//go:embed page
var page embed.FS

const (
	// longestPoll is how long a request for a view waits for that view to change.
	longestPoll = 20 * time.Second
	// maxPolls bounds those requests. A tab makes one at a time, and none while it is hidden.
	maxPolls = 64
)

// Config says which sidecar a server shows, and as whom it acts there.
type Config struct {
	// Connect is called at the start, and again for as long as the sidecar is gone.
	Connect func(...client.Option) (*client.Client, error)
	// Explain adds the next step to the error of a sidecar that cannot be reached.
	Explain func(error) string
	// Session is the one in whose name messages are sent and claims are ended.
	Session string
	// Checkout is the root of the worktree whose files the tree shows. It may be empty.
	Checkout string
	// Findings returns what is wrong with the clone, which its sidecar cannot know.
	Findings func(context.Context) []proto.Finding
	// Log is given a line for each action. The line may contain any text.
	Log func(line string)
}

// Server serves the page to whoever has its address.
type Server struct {
	config   Config
	listener net.Listener
	monitor  *monitor
	files    fileList

	// token is the first segment of every path, and ticket a path that leads there once.
	token, ticket string
	ticketUsed    atomic.Bool
	ticketExpires time.Time

	polls chan struct{}
	// drawing lets one view be worked out at a time, which a [claims.Listing] requires.
	drawing sync.Mutex
}

// New returns a server for a listener, which must be on loopback.
func New(config Config, listener net.Listener) *Server {
	return &Server{
		config: config, listener: listener, monitor: newMonitor(config), files: fileList{root: config.Checkout},
		token: rand.Text(), ticket: rand.Text(), ticketExpires: time.Now().Add(time.Minute), polls: make(chan struct{}, maxPolls),
	}
}

// Address returns the page's address, which holds the token.
func (s *Server) Address() string { return s.url(s.token + "/") }

// Ticket returns an address that leads to the page once. It is for a browser's command
// line, which the other users of a machine can read.
func (s *Server) Ticket() string { return s.url(s.ticket) }

func (s *Server) url(path string) string { return "http://" + s.listener.Addr().String() + "/" + path }

// Serve serves until ctx ends.
func (s *Server) Serve(ctx context.Context) error {
	static, err := fs.Sub(page, "page")
	if err != nil {
		return err
	}
	routes := http.NewServeMux()
	routes.Handle("GET /", http.FileServerFS(static))
	routes.HandleFunc("GET /api/{view}", s.serveView)
	routes.HandleFunc("POST /api/act", s.serveAction)
	server := &http.Server{
		Handler: s.guard(routes), MaxHeaderBytes: 64 << 10,
		ReadHeaderTimeout: 5 * time.Second, ReadTimeout: time.Minute, WriteTimeout: time.Minute, IdleTimeout: time.Minute,
	}

	var tasks sync.WaitGroup
	defer tasks.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	tasks.Go(func() { s.monitor.run(ctx) })
	context.AfterFunc(ctx, func() { _ = server.Close() }) // Serve reports what matters of it.
	if err := server.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// serveView answers as soon as a view differs from the one whose tag is in the query as "seen".
func (s *Server) serveView(w http.ResponseWriter, r *http.Request) {
	select {
	case s.polls <- struct{}{}:
		defer func() { <-s.polls }()
	default:
		refuse(w, proto.Errorf(proto.Overloaded, "over %d tabs show this page; close some", maxPolls))
		return
	}
	if r.PathValue("view") == "timeline" {
		s.monitor.wantHistory()
	}
	query, timeout := r.URL.Query(), time.After(longestPoll)
	for {
		now := s.monitor.current()
		if now.ready() {
			body, err := s.draw(r.Context(), now, r.PathValue("view"), query)
			if err != nil {
				refuse(w, err)
				return
			}
			sum := sha256.Sum256(body)
			if tag := hex.EncodeToString(sum[:8]); tag != query.Get("seen") {
				w.Header().Set("Content-Type", "application/json")
				w.Header().Set("Meshd-Tag", tag)
				_, _ = w.Write(body) // A tab that has gone needs no answer.
				return
			}
		}
		select {
		case <-now.replaced:
		case <-timeout:
			w.WriteHeader(http.StatusNoContent)
			return
		case <-r.Context().Done():
			return
		}
	}
}

// screen is all that the page shows at one time: its frame, and one of the views.
type screen struct {
	Frame     frame          `json:"frame"`
	Attention *attentionView `json:"attention,omitempty"`
	Sessions  *sessionsView  `json:"sessions,omitempty"`
	Tree      *treeView      `json:"tree,omitempty"`
	Mesh      *meshView      `json:"mesh,omitempty"`
	Timeline  *timelineView  `json:"timeline,omitempty"`
}

func (s *Server) draw(ctx context.Context, now *snapshot, view string, query url.Values) ([]byte, error) {
	s.drawing.Lock()
	defer s.drawing.Unlock()
	attention := now.attention(time.Now())
	out := screen{Frame: now.frame(s.config.Session, attention)}
	switch view {
	case "attention":
		out.Attention = attention
	case "sessions":
		out.Sessions = now.sessionsView(query)
	case "tree":
		out.Tree = now.treeView(query, func() ([]string, error) { return s.files.list(ctx) })
	case "mesh":
		out.Mesh = now.meshView()
	case "timeline":
		out.Timeline = now.timelineView(query, time.Now())
	default:
		return nil, proto.Errorf(proto.NotFound, "there is no view %.40q; reload the page", view)
	}
	return json.Marshal(out)
}

// refuse answers with an error in the form of the sidecar's own.
func refuse(w http.ResponseWriter, err error) {
	refusal, ok := errors.AsType[*proto.Error](err)
	if !ok {
		refusal = proto.Errorf(proto.ShuttingDown, "%v", err)
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(refusal.Code.Status())
	_ = json.NewEncoder(w).Encode(proto.ErrorReply{Error: refusal}) // A tab that has gone needs no answer.
}

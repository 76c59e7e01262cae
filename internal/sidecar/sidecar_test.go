package sidecar

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/meshd/meshd/internal/datadir"
	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

const anyPort = "127.0.0.1:0"

// Every test closes what it starts, so a goroutine that is left outlived Close.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func configOf(t *testing.T, name string) Config {
	return Config{Data: filepath.Join(t.TempDir(), "data"), Name: name, Listen: anyPort, NoDiscover: true}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, cfg Config) *Sidecar {
	t.Helper()
	s, err := Start(t.Context(), cfg)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func try(s *Sidecar, req proto.Request) (reply proto.Reply, err error) {
	answered := make(chan struct{})
	s.Submit(req, func(body proto.Reply, refusal *proto.Error) {
		if reply = body; refusal != nil {
			err = refusal
		}
		close(answered)
	})
	select {
	case <-answered:
		return reply, err
	case <-time.After(harness.Patience):
		return nil, context.DeadlineExceeded
	}
}

func ask[R proto.Reply](t *testing.T, s *Sidecar, req proto.Request) R {
	t.Helper()
	reply, err := try(s, req)
	must(t, err)
	return reply.(R)
}

func claimOf(session, path string) *proto.ClaimRequest {
	return &proto.ClaimRequest{Session: session, Paths: []string{path}}
}

// busyPort returns an address that is taken until the test ends.
func busyPort(t *testing.T) string {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", anyPort)
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener.Addr().String()
}

func TestAStartThatFailsLetsGoOfEverything(t *testing.T) {
	t.Parallel()
	busy := busyPort(t)
	for want, spoil := range map[string]func(*Config){
		"belongs to runtime alpha": func(c *Config) { c.Name = "beta" },
		"local port":               func(c *Config) { c.Listen = busy },
		"peer port":                func(c *Config) { c.PeerListen = busy },
		"add --peer-listen":        func(c *Config) { c.Advertise = []string{busy} },
		"write host:port":          func(c *Config) { c.Peers = []string{"no port"} },
		"--http":                   func(c *Config) { c.HTTP = busy },
		"missing.creds":            func(c *Config) { c.Hubs, c.HubCreds = []string{"nats://" + busy}, "missing.creds" },
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			good := configOf(t, "alpha")
			s := start(t, good)
			id := ask[*proto.ClaimReply](t, s, claimOf("s1", "src")).Claim.ID
			must(t, s.Close())

			bad := good
			spoil(&bad)
			if s, err := Start(t.Context(), bad); err == nil {
				t.Fatalf("it started, and closed with %v", s.Close())
			} else if !strings.Contains(err.Error(), want) {
				t.Fatalf("want %q in: %v", want, err)
			}
			s = start(t, good)
			if state := ask[*proto.StateReply](t, s, &proto.StateRequest{}); len(state.Links) > 0 || len(state.Claims) != 1 || state.Claims[0].ID != id {
				t.Fatalf("the failed start left %+v", state)
			}
		})
	}
}

func TestClosingAnswersEveryRequestAndKeepsWhatItGranted(t *testing.T) {
	t.Parallel()
	cfg := configOf(t, "alpha")
	s := start(t, cfg)
	ask[*proto.ClaimReply](t, s, claimOf("holder", "queue"))
	var clients sync.WaitGroup
	var granted atomic.Int64
	wantRefused := func(err error) {
		if !errors.Is(err, proto.ShuttingDown) {
			t.Errorf("want shutting_down, got %v", err)
		}
	}
	clients.Go(func() {
		waiter := claimOf("waiter", "queue")
		waiter.Wait = proto.Duration(time.Hour)
		_, err := try(s, waiter)
		wantRefused(err)
	})
	for i := range 8 {
		clients.Go(func() {
			for n := 0; ; n++ {
				if _, err := try(s, claimOf("busy", fmt.Sprint(i, "/", n))); err != nil {
					wantRefused(err)
					return
				}
				granted.Add(1)
			}
		})
	}
	harness.Eventually(t, "one waits and others are granted", func() error {
		if waiting := ask[*proto.StateReply](t, s, &proto.StateRequest{Session: "waiter"}).Claims; len(waiting) == 0 || granted.Load() < 50 {
			return fmt.Errorf("%d wait and %d are granted", len(waiting), granted.Load())
		}
		return nil
	})
	must(t, s.Close())
	clients.Wait()

	state := ask[*proto.StateReply](t, start(t, cfg), &proto.StateRequest{})
	if got, want := state.Runtimes[0].Claims, int(granted.Load())+1; got != want {
		t.Fatalf("%d claims are live, and %d were granted", got, want)
	}
}

func TestReadinessFollowsTheDisk(t *testing.T) {
	t.Parallel()
	var full atomic.Bool
	cfg := configOf(t, "alpha")
	cfg.HTTP = anyPort
	cfg.Faults.Write = func(string, string) error {
		if full.Load() {
			return errors.New("no space left")
		}
		return nil
	}
	s := start(t, cfg)
	web := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: harness.Patience}
	answers := func(path string, want int) error {
		response, err := web.Get("http://" + s.endpoint.HTTP + path)
		if err == nil && response.StatusCode != want {
			err = fmt.Errorf("%s answers %s, want %d", path, response.Status, want)
		}
		if response != nil {
			_ = response.Body.Close()
		}
		return err
	}
	must(t, answers("/readyz", http.StatusOK))

	full.Store(true)
	if _, err := try(s, claimOf("s1", "src")); !errors.Is(err, proto.StorageFailed) {
		t.Fatalf("want storage_failed, got %v", err)
	}
	must(t, answers("/readyz", http.StatusServiceUnavailable))
	must(t, answers("/healthz", http.StatusOK))

	full.Store(false)
	harness.Eventually(t, "it is ready again", func() error { return answers("/readyz", http.StatusOK) })
}

func TestCommandsFindASidecarThatStartedOnAFullDisk(t *testing.T) {
	t.Parallel()
	cfg := configOf(t, "alpha")
	// No file can be written where a directory stands.
	obstacle := filepath.Join(cfg.Data, "endpoint.json.tmp")
	must(t, os.MkdirAll(filepath.Join(obstacle, "inner"), 0o700))
	start(t, cfg)
	if endpoint, err := datadir.ReadEndpoint(cfg.Data); err == nil {
		t.Fatalf("%+v was written in spite of the obstacle", endpoint)
	}
	must(t, os.RemoveAll(obstacle))
	harness.Eventually(t, "the endpoint is written", func() error {
		_, err := datadir.ReadEndpoint(cfg.Data)
		return err
	})
}

func TestWhichLinksARestartRemembers(t *testing.T) {
	t.Parallel()
	nowhere := func() string { return harness.NewProxy(t, func() string { return "" }).Address() }
	invited, added, once, hub := nowhere(), nowhere(), nowhere(), nowhere()
	wantDialled := func(s *Sidecar, want ...string) {
		t.Helper()
		var got []string
		for _, link := range ask[*proto.StateReply](t, s, &proto.StateRequest{}).Links {
			got = append(got, strings.TrimPrefix(link.Address, "nats://"))
		}
		if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
			t.Fatalf("it dials %v, want %v", got, want)
		}
	}
	plain := configOf(t, "beta")
	first := plain
	first.Join = &proto.Invite{Secret: proto.Secret{1}, Inviter: "alpha", Addresses: []string{invited}}
	first.Peers, first.Hubs = []string{once}, []string{"nats://" + hub}
	s := start(t, first)
	ask[*proto.LinksReply](t, s, &proto.LinkAddRequest{Address: added})
	wantDialled(s, invited, added, once, hub)
	must(t, s.Close())

	s = start(t, plain)
	wantDialled(s, invited, added, hub)
	ask[*proto.LinksReply](t, s, &proto.LinkRemoveRequest{Address: invited})
	must(t, s.Close())

	hubless := plain
	hubless.Hubs = []string{None}
	must(t, start(t, hubless).Close())
	wantDialled(start(t, plain), added)
}

func TestAdvertisedAddresses(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ configured, bound, want string }{
		{"", "", ""},
		{"", "127.0.0.1:7422", "127.0.0.1:7422"},
		{"box.example.com", "0.0.0.0:7422", "box.example.com:7422"},
		{"box.example.com:443 2001:db8::1 [2001:db8::2]", "[::]:7422", "box.example.com:443 [2001:db8::1]:7422 [2001:db8::2]:7422"},
	} {
		if got, err := advertised(strings.Fields(c.configured), c.bound); err != nil || strings.Join(got, " ") != c.want {
			t.Errorf("%+v: got %v and error %v", c, got, err)
		}
	}
	got, err := advertised(nil, "0.0.0.0:7422")
	if err != nil || len(got) == 0 || slices.Contains(got, "0.0.0.0:7422") {
		t.Errorf("a port on every interface is advertised as %v, with error %v", got, err)
	}
}

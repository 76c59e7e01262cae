package link_test

import (
	"fmt"
	"io"
	"net"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/meshd/meshd/link"
	"github.com/meshd/meshd/proto"
)

// configured gives a hub the settings of a configuration file.
func configured(t *testing.T, config string) func(*server.Options) {
	return func(o *server.Options) { must(t, o.ProcessConfigString(config)) }
}

func accountWith(limits string) string {
	return fmt.Sprintf("accounts {MESH {users: [{user: mesh, password: x}], limits {%s}}}\nno_auth_user: mesh", limits)
}

func TestFramesFitTheMaxPayloadOfAnAccount(t *testing.T) {
	t.Parallel()
	hub := startHub(t, configured(t, accountWith("max_payload: 4096")))
	all := startAll(t, []string{"a", "b"}, onHub(hub.ClientURL()))
	body := strings.Repeat("x", 20_000)
	all[0].say(body)
	all[1].awaitTexts(body)
}

func TestAHubsLimitIsARejectionThatNamesIt(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		config, names string
		code          proto.Code
	}{
		{accountWith("max_payload: 128"), "max_payload", proto.TooLarge},
		{accountWith("max_subscriptions: 1"), "subscriptions", proto.HubLimit},
		{"max_subscriptions: 1", "subscriptions", proto.HubLimit},
		{accountWith("max_connections: 1"), "connections", proto.HubLimit},
		{"max_connections: 1", "connections", proto.HubLimit},
	} {
		hub := startHub(t, configured(t, c.config))
		startTap(t, hub)
		if row := start(t, "a", onHub(hub.ClientURL())).awaitRow(proto.LinkRejected, c.code); !strings.Contains(row.Error, c.names) {
			t.Errorf("with %s the link is %+v", c.config, row)
		}
	}
}

func TestAHubsReasonIsReadAfterItHasHungUp(t *testing.T) {
	t.Parallel()
	hub := startHub(t, configured(t, "max_connections: 1"))
	startTap(t, hub)
	// This relay has closed each socket before the client can write to it.
	relay, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer func() { _ = relay.Close() }()
	upstream, err := net.Dial("tcp", hub.Addr().String())
	must(t, err)
	defer func() { _ = upstream.Close() }()
	refusal, err := io.ReadAll(upstream)
	must(t, err)
	go func() {
		for client, err := relay.Accept(); err == nil; client, err = relay.Accept() {
			_, _ = client.Write(refusal)
			_ = client.Close()
		}
	}()
	a := start(t, "a", onHub("nats://"+relay.Addr().String()))
	eventually(t, "an attempt has failed", func() bool { return a.Links()[0].Error != "" })
	if row := a.Links()[0]; row.Code != proto.HubLimit {
		t.Errorf("the link is %+v", row)
	}
}

// startLeaf returns a hub that takes a payload, and a leaf node of it that takes far more.
func startLeaf(t *testing.T, payload int32, reconnect time.Duration) (upstream, leaf *server.Server) {
	var port *server.LeafNodeOpts
	upstream = startHub(t, func(o *server.Options) {
		port, o.MaxPayload, o.LeafNode = &o.LeafNode, payload, server.LeafNodeOpts{Host: "127.0.0.1", Port: server.RANDOM_PORT}
	})
	leaf = startHub(t, func(o *server.Options) {
		remote := &url.URL{Scheme: "nats", Host: net.JoinHostPort(port.Host, fmt.Sprint(port.Port))}
		o.LeafNode = server.LeafNodeOpts{ReconnectInterval: reconnect, Remotes: []*server.RemoteLeafOpts{{URLs: []*url.URL{remote}}}}
	})
	return upstream, leaf
}

func TestPiecesShrinkUntilTheyPassALeafNodesUpstream(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		payload   int32
		reconnect time.Duration
	}{
		"the link outlasts each cut":     {4096, 50 * time.Millisecond},
		"a cut ends the link":            {4096, 2 * time.Second},
		"a registration is already over": {256, 50 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			upstream, leaf := startLeaf(t, c.payload, c.reconnect)
			brisk := with(func(c *link.Config) { c.Timing.Gate = 2 * time.Second })
			a, b := start(t, "a", onHub(leaf.ClientURL()), watchful, brisk), start(t, "b", onHub(upstream.ClientURL()), watchful, brisk)
			body := strings.Repeat("x", 20_000)
			// Sending again is up to the Handler, and the core does it at about this pace.
			var sentAt time.Time
			eventually(t, "b has the frame", func() bool {
				if len(a.ids()) > 0 && time.Since(sentAt) > 500*time.Millisecond {
					sentAt = time.Now()
					a.say(body)
				}
				return slices.Contains(b.heard(), body)
			})
			if log := a.logged(); !strings.Contains(log, "sending smaller ones") {
				t.Errorf("the log does not tell of it:\n%s", log)
			}
		})
	}
}

func TestPiecesThatArriveStayLarge(t *testing.T) {
	t.Parallel()
	hub := startHub(t, nil)
	all := startAll(t, []string{"a", "b"}, onHub(hub.ClientURL()), watchful)
	tp, body := startTap(t, hub), strings.Repeat("x", 20_000)
	all[0].say(body)
	since := all[0].beatCount()
	eventually(t, "b has been asked, and has answered", func() bool { return all[0].beatCount() > since+5 })
	all[0].say(body)
	eventually(t, "both frames have crossed whole", func() bool {
		return len(slices.DeleteFunc(tp.seen(), func(m *nats.Msg) bool { return len(m.Data) < len(body) })) == 2
	})
}

func TestALinkThatFallsSilentDoesNotShrinkPieces(t *testing.T) {
	t.Parallel()
	hub := startHub(t, nil)
	all := startAll(t, []string{"a", "b"}, onHub(hub.ClientURL()), watchful)
	a, b := all[0], all[1]
	// While its Handler is stuck, b neither beats nor says what has arrived.
	func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		a.say(strings.Repeat("x", 20_000))
		eventually(t, "the link has ended", func() bool { return len(a.ended()) > 0 })
	}()
	eventually(t, "a has a new link", func() bool { return len(a.ids()) == 1 })
	if log := a.logged(); strings.Contains(log, "sending smaller ones") {
		t.Errorf("a piece that arrived is taken for lost:\n%s", log)
	}
}

package harness

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
)

// HubNode is a nats-server process of the release that go.mod pins.
type HubNode struct {
	*Process
	// URL is where its clients connect.
	URL string

	route string
}

var hubOnce = sync.OnceValues(func() (string, error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	path := filepath.Join(scratch, executable("nats-server"))
	_, err = goTool(root, "build", "-buildvcs=false", "-ldflags=-w", "-o", path, "github.com/nats-io/nats-server/v2")
	return path, err
})

// StartHub starts a cluster of core NATS, whose nodes have the given lines in
// their configuration, and waits until messages cross between all of them.
func StartHub(t testing.TB, size int, config string) []*HubNode {
	t.Helper()
	var nodes []*HubNode
	for range size {
		routes := ""
		for _, earlier := range nodes {
			routes += fmt.Sprintf("%q\n", earlier.route)
		}
		node := startHubNode(t, fmt.Sprintf("%s\ncluster {name: hub, listen: \"127.0.0.1:-1\", routes: [%s]}", config, routes))
		for _, earlier := range nodes {
			node.waitRouted(t, earlier)
		}
		nodes = append(nodes, node)
	}
	return nodes
}

// StartLeaf starts a server with the given lines in its configuration, and a leaf
// node of it with none, and waits until messages cross between the two.
func StartLeaf(t testing.TB, config string) (upstream, leaf *HubNode) {
	t.Helper()
	const listening = "Listening for leafnode connections on "
	upstream = startHubNode(t, config+"\nleafnodes {listen: \"127.0.0.1:-1\"}")
	upstream.WaitOutput("Server is ready")
	_, rest, _ := strings.Cut(upstream.Stderr(), listening)
	address, _, _ := strings.Cut(rest, "\n")
	leaf = startHubNode(t, fmt.Sprintf("leafnodes {remotes: [{url: %q}]}", "nats://"+strings.TrimSpace(address)))
	leaf.waitRouted(t, upstream)
	return upstream, leaf
}

func startHubNode(t testing.TB, config string) *HubNode {
	t.Helper()
	binary, err := hubOnce()
	if err != nil {
		t.Fatal(err)
	}
	home := t.TempDir()
	if err := os.WriteFile(filepath.Join(home, "hub.conf"), []byte("listen: \"127.0.0.1:-1\"\n"+config), 0o600); err != nil {
		t.Fatal(err)
	}
	node := &HubNode{Process: Spawn(t, Command(home, binary, "--config", "hub.conf", "--ports_file_dir", home))}
	Eventually(t, "the hub listens", func() error {
		if node.Exited() {
			t.Fatalf("the hub did not start:\n%s", node.Wait())
		}
		var ports struct{ NATS, Cluster []string }
		data, err := os.ReadFile(filepath.Join(home, fmt.Sprintf("%s_%d.ports", filepath.Base(binary), node.PID())))
		if err := errors.Join(err, json.Unmarshal(data, &ports)); err != nil {
			return err
		}
		if node.URL = ports.NATS[0]; len(ports.Cluster) > 0 {
			node.route = ports.Cluster[0]
		}
		return nil
	})
	return node
}

// Connect returns a client that stays with this node.
func (n *HubNode) Connect(t testing.TB) *nats.Conn {
	t.Helper()
	conn, err := nats.Connect(n.URL, nats.NoReconnect(), nats.Timeout(Patience))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	return conn
}

func (n *HubNode) waitRouted(t testing.TB, other *HubNode) {
	t.Helper()
	here, there, subject := n.Connect(t), other.Connect(t), nats.NewInbox()
	defer here.Close()
	defer there.Close()
	if _, err := there.Subscribe(subject, func(msg *nats.Msg) { _ = msg.Respond(nil) }); err != nil {
		t.Fatal(err)
	}
	Eventually(t, "the hub's nodes are routed", func() error {
		_, err := here.Request(subject, nil, time.Second)
		return err
	})
}

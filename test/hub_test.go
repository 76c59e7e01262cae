package test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

// startOnHub starts a sidecar that has no peer port.
func startOnHub(t *testing.T, name string, flags ...string) *harness.Sidecar {
	t.Helper()
	s := harness.New(t, name, flags...)
	s.PeerListen = ""
	s.Start()
	return s
}

// recordHub subscribes to everything on a hub. Its result returns what came since it was last called.
func recordHub(t *testing.T, node *harness.HubNode) (recorded func() []*nats.Msg) {
	t.Helper()
	conn := node.Connect(t)
	sub, err := conn.SubscribeSync(">")
	if err != nil {
		t.Fatal(err)
	}
	recorded = func() (msgs []*nats.Msg) {
		t.Helper()
		err := conn.FlushTimeout(harness.Patience)
		for pending, _, _ := sub.Pending(); pending > 0 && err == nil; pending-- {
			var msg *nats.Msg
			msg, err = sub.NextMsg(harness.Patience)
			msgs = append(msgs, msg)
		}
		if err != nil {
			t.Fatal(err)
		}
		return msgs
	}
	recorded()
	return recorded
}

func TestAClusterCarriesTheMeshThroughTheLossOfANode(t *testing.T) {
	t.Parallel()
	nodes := harness.StartHub(t, 3, "")
	recorded := recordHub(t, nodes[2])
	// Each is told of one node, and learns of the others from the cluster.
	first := startOnHub(t, "runtime-one", "--hub", nodes[0].URL)
	sidecars := []*harness.Sidecar{
		first,
		startOnHub(t, "runtime-two", "--join", first.Invite(), "--hub", nodes[1].URL),
		startOnHub(t, "runtime-three", "--join", first.Invite(), "--hub", nodes[2].URL),
	}
	harness.WaitLevel(t, sidecars...)
	waitReached(t, first, "runtime-three", "hub")

	var load workload
	for _, s := range sidecars {
		load.run(s)
	}
	load.waitFor(t, 100)
	nodes[0].Kill()
	load.waitFor(t, 100)
	load.stop(t)
	harness.WaitLevel(t, sidecars...)
	load.wantStored(t, sidecars...)
	wantUnseenBy(t, first.Claim("s1", "src"))

	msgs := recorded()
	if len(msgs) == 0 {
		t.Fatal("the subscriber saw nothing")
	}
	for _, msg := range msgs {
		seen := fmt.Appendf(nil, "%s %s %v %s", msg.Subject, msg.Reply, msg.Header, msg.Data)
		for _, text := range []string{workloadPath, workloadText, "runtime-", "worker-"} {
			if bytes.Contains(seen, []byte(text)) {
				t.Fatalf("the hub saw %q in %q", text, seen)
			}
		}
	}
}

func TestHubAndDirectLinksWorkTogether(t *testing.T) {
	t.Parallel()
	hub := harness.StartHub(t, 1, "max_payload: 1024")[0]
	bridge := harness.Start(t, "bridge")
	direct := harness.New(t, "direct")
	direct.Join(bridge)
	bridge.Restart("--hub", hub.URL)
	far := startOnHub(t, "far", "--join", bridge.InviteVia())
	harness.WaitLevel(t, direct, bridge, far)
	waitReached(t, far, "bridge", "hub")
	waitReached(t, far, "direct", "relay bridge")
	raceForOnePath(t, []*harness.Sidecar{direct, far}, 2, 5)

	body := strings.Repeat("0123456789abcdef", proto.MaxBodyBytes/16)
	waitOwed(t, far, "reader", mail(direct, "far/reader", body)...)
	if got := owedTo(far, "reader")[0].Body; got != body {
		t.Fatalf("a message above the hub's max_payload arrived as %d other bytes", len(got))
	}

	far.Dial(direct)
	waitReached(t, far, "direct", "direct")
	hub.Kill()
	waitReached(t, far, "bridge", "relay direct")
	harness.WaitLevel(t, direct, bridge, far)
	wantUnseenBy(t, far.Claim("s1", "docs"))
}

func TestTwoMeshesOnOneHubNeverMixAndAReplayChangesNothing(t *testing.T) {
	t.Parallel()
	hub := harness.StartHub(t, 1, "")[0]
	recorded := recordHub(t, hub)
	var meshes [2][]*harness.Sidecar
	for i := range meshes {
		alpha := startOnHub(t, "alpha", "--hub", hub.URL)
		meshes[i] = []*harness.Sidecar{alpha, startOnHub(t, "beta", "--join", alpha.Invite())}
		harness.WaitLevel(t, meshes[i]...)
	}
	ours, theirs := meshes[0][0].Claim("s1", "src").Claim.ID, meshes[1][1].Claim("s1", "src").Claim.ID
	harness.WaitLevel(t, meshes[0]...)
	meshes[0][1].Refused(proto.NotFound, &proto.GetRequest{Claim: theirs})
	meshes[1][0].Refused(proto.NotFound, &proto.GetRequest{Claim: ours})

	alpha, beta := meshes[0][0], meshes[0][1]
	past := recorded()
	alpha.Release(ours)
	harness.WaitLevel(t, alpha, beta)
	digest, conn := alpha.State().Digest, hub.Connect(t)
	for _, msg := range past {
		if err := conn.Publish(msg.Subject, msg.Data); err != nil {
			t.Fatal(err)
		}
	}
	if err := conn.FlushTimeout(harness.Patience); err != nil {
		t.Fatal(err)
	}
	waitHeardAgain(t, beta, "alpha")
	harness.WaitLevel(t, alpha, beta)
	wantReads(t, ours, proto.Released, proto.ReasonReleased, alpha, beta)
	if now := beta.State().Digest; now != digest {
		t.Fatalf("the digest went from %s to %s", digest, now)
	}
}

func TestALargeMessageCrossesALeafNodeWhoseUpstreamTakesLess(t *testing.T) {
	t.Parallel()
	upstream, leaf := harness.StartLeaf(t, "max_payload: 4096")
	alpha := startOnHub(t, "alpha", "--hub", leaf.URL)
	beta := startOnHub(t, "beta", "--join", alpha.InviteVia(), "--hub", upstream.URL)
	harness.WaitLevel(t, alpha, beta)
	waitOwed(t, beta, "reader", mail(alpha, "beta/reader", strings.Repeat("x", 20_000))...)
	harness.WaitLevel(t, alpha, beta)
}

func TestDoctorNamesAHubsLimit(t *testing.T) {
	t.Parallel()
	alpha := startOnHub(t, "alpha", "--hub", harness.StartHub(t, 1, "max_subscriptions: 1")[0].URL)
	if f := alpha.WaitFinding(proto.FindingLinkRejected, "alpha"); !strings.Contains(f.Message, "subscriptions") || !strings.Contains(f.Remedy, "Raise the limit") {
		t.Fatalf("doctor finds %+v", f)
	}
}

func TestDoctorNamesAHubThatRefusesTheCredentials(t *testing.T) {
	t.Parallel()
	hub := harness.StartHub(t, 1, `authorization {user: mesh, password: right}`)[0]
	as := func(password string) string { return strings.Replace(hub.URL, "://", "://mesh:"+password+"@", 1) }
	alpha := startOnHub(t, "alpha", "--hub", as("right"))
	beta := harness.New(t, "beta")
	beta.Start("--join", alpha.InviteVia(), "--hub", as("wr0ng"))
	if f := beta.WaitFinding(proto.FindingLinkRejected, "beta"); f.Severity != proto.SeverityError || !strings.Contains(f.Message, "unauthorized") {
		t.Fatalf("doctor finds %+v", f)
	}
	shown := []string{beta.CLI("doctor").Want(t, 10).Stdout, beta.CLI("status").Want(t, 0).Stdout, beta.Log()}
	if i := slices.IndexFunc(shown, func(text string) bool { return strings.Contains(text, "wr0ng") }); i >= 0 {
		t.Fatalf("the password is shown in:\n%s", shown[i])
	}
	beta.Restart("--hub", as("right"))
	harness.WaitLevel(t, alpha, beta)
}

package link_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/meshd/meshd/internal/linktest"
	"github.com/meshd/meshd/link"
	"github.com/meshd/meshd/proto"
)

// credentialed is a runtime of a restricted mesh that lets everyone in.
type credentialed struct{ link.Handler }

func (c credentialed) Greeting() proto.Greeting {
	g := c.Handler.Greeting()
	g.Access = new(proto.Credentials)
	return g
}

var restricted = with(func(c *link.Config) { c.Handler = credentialed{c.Handler} })

func TestTheSecretOpensNoFrameOfARestrictedMesh(t *testing.T) {
	for readable, options := range map[bool][]option{true: nil, false: {restricted}} {
		hub := startHub(t, nil)
		tp := startTap(t, hub)
		all := startAll(t, []string{"a", "b", "c"}, append(options, onHub(hub.ClientURL()))...)
		forAll, forOne := strings.Repeat("for all ", 400), strings.Repeat("for one ", 400)
		all[0].say(forAll)
		all[0].say(forOne, "b")
		all[1].awaitTexts(forAll, forOne)
		all[2].awaitTexts(forAll)
		must(t, tp.Flush())
		var frames []*nats.Msg
		eventually(t, "the tap has each frame once", func() bool {
			frames = slices.DeleteFunc(tp.seen(), func(m *nats.Msg) bool { return len(m.Data) < len(forAll) })
			return len(frames) == 2
		})
		for _, msg := range frames {
			if piece := link.OpenEnvelope(secret, msg.Subject, msg.Data); piece == nil || bytes.Contains(piece, []byte("for ")) != readable {
				t.Fatalf("with the secret a frame reads %.60q; want it readable only if the mesh is not restricted", piece)
			}
		}
	}
}

func TestAReplayedRegistrationMakesNoLinkInARestrictedMesh(t *testing.T) {
	hub := startHub(t, nil)
	tp := startTap(t, hub)
	all := startAll(t, []string{"a", "b"}, restricted, onHub(hub.ClientURL()))
	var session string
	eventually(t, "the tap has a registration to send again", func() bool {
		for _, msg := range tp.seen() {
			if piece := link.OpenEnvelope(secret, msg.Subject, msg.Data); link.IsRegistration(piece) {
				var envelope []byte
				envelope, session = link.Reseal(secret, msg.Subject, piece)
				must(t, tp.Publish(msg.Subject, envelope))
				return true
			}
		}
		return false
	})
	eventually(t, "it is answered", func() bool {
		return slices.ContainsFunc(tp.seen(), func(m *nats.Msg) bool { return strings.HasSuffix(m.Subject, session) })
	})
	for i, r := range all {
		all[1-i].say("still here")
		r.awaitTexts("still here")
		r.wantUps(1)
	}
}

func TestARefusalOfAnotherRuntimeIsNotTakenForOurs(t *testing.T) {
	peer := linktest.Listen(t, secret, "peer")
	a := start(t, "a", dialling(peer.Address), restricted)
	registration := peer.Expect(linktest.Register)
	peer.Statement.Greeting.Access, peer.Statement.For = new(proto.Credentials), &proto.Key{1}
	peer.Reject(registration, proto.Expelled, "the other is out")
	peer.Statement.For = &registration.Statement.Greeting.Key
	peer.Reject(registration, proto.NameTaken, "this is ours")
	a.awaitRow(proto.LinkRejected, proto.NameTaken)
}

func TestAnEndWithKeysDoesNotLinkWithOneWithout(t *testing.T) {
	keyed := start(t, "keyed", listening, restricted)
	plain := start(t, "plain", dialling(keyed.address))
	plain.awaitRow(proto.LinkConnecting, proto.Reconfiguring)
	keyed.wantUps(0)
	plain.wantUps(0)
}

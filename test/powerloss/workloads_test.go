//go:build linux

package powerloss

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

// All messages go from a session called writer to one called reader.
const writer, reader = "writer", "reader"

func claimFact(c proto.Claim) string {
	return fmt.Sprintf("%s with fence %d %s", c.State, c.Fence, c.Reason)
}

func messageFact(m proto.Message) string {
	return fmt.Sprintf("owed, with body %.4x", sha256.Sum256([]byte(m.Body)))
}

func claimOf(path string, require proto.Require) *proto.ClaimRequest {
	return &proto.ClaimRequest{Session: writer, Paths: []string{path}, Require: require, TTL: new(proto.Duration(24 * time.Hour))}
}

func (r *recording) claim(path string, require proto.Require) (id string) {
	reply, promised := ask[proto.ClaimReply](r, claimOf(path, require))
	promised[reply.Claim.ID] = claimFact(reply.Claim)
	return reply.Claim.ID
}

func (r *recording) release(id string) {
	reply, promised := ask[proto.ClaimReply](r, &proto.ReleaseRequest{Claim: id})
	promised[id] = claimFact(reply.Claim)
}

func (r *recording) send(runtime, body string) (id string) {
	reply, promised := ask[proto.SendReply](r, &proto.SendRequest{Session: writer, To: runtime + "/" + reader, Body: body})
	promised[reply.Message.ID] = messageFact(proto.Message{Body: body})
	return reply.Message.ID
}

func (r *recording) acknowledge(ids ...string) {
	_, promised := ask[proto.AckReply](r, &proto.AckRequest{Session: reader, IDs: ids})
	for _, id := range ids {
		promised[id] = ""
	}
}

// invite returns a peer that dials alpha and has no port, so that a restarted alpha dials nobody.
func (r *recording) invite() (beta *harness.Sidecar, link *harness.Proxy) {
	beta = harness.New(r.t, "beta")
	beta.PeerListen = ""
	return beta, harness.Connect(r.t, harness.Line, r.alpha, beta).Link(r.alpha, beta)
}

// appendAndTrim has the first start, early grants, checkpoints with trimming, and a start after a kill.
func appendAndTrim(r *recording) {
	r.claim("alone", proto.RequireLinked)
	beta, _ := r.invite()
	for i := range 3 {
		path := fmt.Sprint("src/", i)
		r.release(r.claim(path, proto.RequireLinked))
		r.claim(path, []proto.Require{proto.RequireLinked, proto.RequireAll, proto.RequireLocal}[i])
		r.send("beta", strings.Repeat(path, 300))
	}
	sent := harness.Ask[*proto.SendReply](beta, &proto.SendRequest{Session: writer, To: "alpha/" + reader, Body: "hello", Require: proto.RequireAll})
	r.confirmed(facts{sent.Message.ID: messageFact(proto.Message{Body: "hello"})})
	r.acknowledge(sent.Message.ID)
	harness.Eventually(r.t, "alpha has trimmed its journal", func() error {
		if page := harness.Ask[*proto.EventsReply](r.alpha, &proto.EventsRequest{Runtime: "alpha", Limit: 1}); len(page.Events) > 0 && page.Events[0].Seq <= 2 {
			return fmt.Errorf("it begins with %+v", page.Events[0])
		}
		return nil
	})
	beta.Stop()
	r.kill()
	r.start()
	r.claim("after", proto.RequireLocal)
}

// replicate has a new replica, a backlog that is stored as one batch, and a replica's replacement.
func replicate(r *recording) {
	r.claim("own", proto.RequireLinked)
	r.uncut = len(r.answers)
	beta, link := r.invite()
	held := harness.Ask[*proto.ClaimReply](beta, claimOf("theirs", proto.RequireAll)).Claim
	beta.Release(held.ID)
	harness.WaitLevel(r.t, r.alpha, beta)
	r.confirmed(facts{held.ID: claimFact(beta.Get(held.ID))})

	link.Cut()
	backlog := facts{}
	// These are enough for a batch, and fit the first frame of a new link.
	for i := range 10 {
		body := strings.Repeat(fmt.Sprint(i), 100)
		sent := harness.Ask[*proto.SendReply](beta, &proto.SendRequest{Session: writer, To: "alpha/" + reader, Body: body, Require: proto.RequireLocal})
		backlog[sent.Message.ID] = messageFact(proto.Message{Body: body})
	}
	link.Heal()
	harness.WaitLevel(r.t, r.alpha, beta)
	r.confirmed(backlog)

	beta.Stop()
	beta.Repair().Want(r.t, 0)
	beta.Start()
	harness.WaitLevel(r.t, r.alpha, beta)
	r.release(r.claim("last", proto.RequireLinked))
	beta.Stop()
}

// changeBlocks fills the first block file and goes on into the second. After a clean
// stop it trims the first away.
func changeBlocks(r *recording) {
	const blockBytes = 8 << 20
	blocks, body := filepath.Join(r.alpha.StreamDir("alpha"), "msgs"), strings.Repeat("x", proto.MaxBodyBytes)
	r.claim("first", proto.RequireLinked)
	var read []string
	for i := range blockBytes/len(body) - 3 {
		if read = append(read, r.send("alpha", body)); i%8 == 0 {
			r.acknowledge(read...)
			read = nil
		}
	}
	r.uncut = len(r.answers)
	for i := range 4 {
		r.acknowledge(append(read, r.send("alpha", body))...)
		read = nil
		r.claim(fmt.Sprint("src/", i), proto.RequireLinked)
	}
	r.alpha.Stop()
	r.alpha.Flags = []string{"--checkpoint-events", "1", "--retain-age", "0"}
	r.start()
	r.send("alpha", "last")
	harness.Eventually(r.t, "the first block is trimmed away", func() error {
		if _, err := os.Stat(filepath.Join(blocks, "1.blk")); err == nil {
			return errors.New("it is there")
		}
		return nil
	})
}

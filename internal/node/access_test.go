package node

import (
	"testing"

	"github.com/meshd/meshd/internal/access"
	"github.com/meshd/meshd/proto"
)

// admit links the peer under an invite, and returns a function that hands the node its frames.
func (r *rig) admit(req proto.InviteRequest) func(*proto.Frame) {
	r.t.Helper()
	key, token := signerOf("invite"), proto.Invite{Secret: proto.Secret{1}, Inviter: self, Addresses: []string{"self:1"}, Seed: make([]byte, 32)}
	invite, err := proto.ParseInvite(replyTo[*proto.InviteReply](r, &access.Issue{InviteRequest: req, Token: token, Key: key.Key()}).Token)
	if err != nil {
		r.t.Fatal(err)
	}
	joined, err := access.Prepare(proto.Access{}, access.Start{Mesh: testMesh, Name: peer, Signer: signerOf(peer), Invite: invite.Certificates, InviteKey: key})
	if err != nil {
		r.t.Fatal(err)
	}
	greeting := &proto.Greeting{
		Runtime: peer, Key: opening.Key, Clock: dawn, Marks: proto.List[proto.Position]{positionOf(opening)},
		Features: proto.KnownFeatures, Access: &proto.Credentials{Certificates: joined.Certificates, Pass: joined.Pass},
	}
	if first := r.node.Access().Knock(greeting, proto.LinkAccepted); (first == nil) != req.CI {
		r.t.Fatalf("the first knock is answered %v; only a job may link before anything is stored", first)
	}
	r.step()
	if refusal := r.node.Access().Knock(greeting, proto.LinkAccepted); refusal != nil {
		r.t.Fatal(refusal)
	}
	r.step(LinkUp{Link: peerLink, Kind: proto.LinkAccepted, Peer: greeting})
	return func(f *proto.Frame) {
		f.Access = &proto.AccessNote{Sum: r.node.Greeting().Access.Sum}
		r.step(Received{peerLink, f})
	}
}

func TestOnlyAMembersJournalBreaksAClaim(t *testing.T) {
	t.Parallel()
	for _, kind := range []proto.Kind{proto.MessageSent, proto.ClaimVoided} {
		for ci, want := range map[bool]proto.Reason{false: proto.ReasonBroken, true: ""} {
			r := newRig(t, 1<<30)
			r.ask(&proto.RestrictRequest{})
			held, holder := r.granted(&proto.ClaimRequest{Session: "s", Paths: []string{"src"}}), proto.Address{Runtime: self, Session: "s"}
			receive := r.admit(proto.InviteRequest{CI: ci})
			e := &proto.Event{Kind: kind, Stamp: proto.Stamp(dawn) + 1, At: dawn, ID: held.ID}
			if kind == proto.MessageSent {
				e.Letter = &proto.Letter{From: "s", To: holder, Body: "mine", Break: &proto.Break{Claim: held.ID, Now: true}}
			} else {
				e.Void = &proto.Void{Claim: held.ID, Holder: holder, Until: dawn.Add(proto.DefaultTTL), By: proto.Address{Runtime: peer, Session: "s"}}
			}
			receive(runOf(opening))
			receive(runOf(sealAsPeer(proto.Entry{Events: proto.List[proto.Event]{e}})))
			if got := replyTo[*proto.GetReply](r, &proto.GetRequest{Claim: held.ID}).Claim; got.Reason != want || r.heads[peer].Seq != 2 {
				t.Errorf("after %s from a peer with ci %t, the claim is %+v, and the peer's journal is at %d", kind, ci, got, r.heads[peer].Seq)
			}
		}
	}
}

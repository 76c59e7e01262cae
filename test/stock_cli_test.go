package test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"reflect"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/meshd/meshd/internal/linktest"
	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

// stockCLI prepares the nats CLI to run against a sidecar, with no credentials.
func stockCLI(t *testing.T, s *harness.Sidecar, args ...string) *exec.Cmd {
	t.Helper()
	cmd := harness.Command(s.Home, harness.NATSBinary(t), args...)
	cmd.Env = append(cmd.Env, "NATS_URL="+s.Endpoint().URL, "NATS_TIMEOUT="+harness.Patience.String(), harness.PathWith(t, harness.Binary(t)))
	return cmd
}

// storedStreams returns the extent and the configuration of each stream.
func storedStreams(t *testing.T, s *harness.Sidecar) map[string]string {
	t.Helper()
	js, err := s.Client().Conn().JetStream(nats.MaxWait(harness.Patience))
	if err != nil {
		t.Fatal(err)
	}
	streams := make(map[string]string)
	for info := range js.Streams() {
		streams[info.Config.Name] = fmt.Sprintf("%d entries, %d to %d, on %v", info.State.Msgs, info.State.FirstSeq, info.State.LastSeq, info.Config.Subjects)
	}
	return streams
}

// wantStreamsUntouched fails the test if do changes a stream of beta's.
func wantStreamsUntouched(t *testing.T, alpha, beta *harness.Sidecar, do func()) {
	t.Helper()
	harness.WaitLevel(t, alpha, beta)
	before := storedStreams(t, beta)
	do()
	if after := storedStreams(t, beta); len(before) != 2 || !reflect.DeepEqual(after, before) {
		t.Fatalf("the streams were %v, and are %v", before, after)
	}
	// An append expects the sequence before it, so it would notice a late intruder.
	wantUnseenBy(t, alpha.Claim("s9", "after/alpha"))
	wantUnseenBy(t, beta.Claim("s9", "after/beta"))
}

func TestTheStockNATSCLIClaimsAndReadsButCannotWriteAJournal(t *testing.T) {
	t.Parallel()
	harness.NATSBinary(t)
	alpha, beta, _ := harness.Pair(t)
	cli := func(args ...string) harness.Result {
		t.Helper()
		return harness.Run(t, stockCLI(t, beta, args...))
	}
	cli("--version").Want(t, 0, "v0.5.0")

	var reply proto.ClaimReply
	claimed := cli("req", "--raw", "mesh.claim", `{"session":"s1","paths":["src/api"],"note":"new router"}`).Want(t, 0)
	if err := json.Unmarshal([]byte(claimed.Stdout), &reply); err != nil {
		t.Fatalf("%v:\n%s", err, claimed)
	}
	alpha.WaitClaim(reply.Claim.ID, proto.Held)
	cli("req", "mesh.claim", `{"session":"s2","paths":"src"}`).Want(t, 0, "claim_conflict", "Nats-Service-Error-Code: 409")
	summaries := map[string]string{"beta": "claim_refused s2 src", "alpha": "claim_held " + alpha.Claim("s2", "docs").Claim.ID}
	harness.WaitLevel(t, alpha, beta)

	cli("micro", "ls").Want(t, 0, "meshd")
	cli("micro", "info", "meshd").Want(t, 0, "mesh.claim", "mesh.link.pause")
	cli("micro", "stats", "meshd").Want(t, 0, "claim")
	cli("stream", "ls").Want(t, 0, "MESH_alpha", "MESH_beta")

	for _, s := range []*harness.Sidecar{alpha, beta} {
		stream, head := proto.StreamPrefix+s.Name, s.Head()
		cli("stream", "info", stream).Want(t, 0, "File", fmt.Sprint("Last Sequence: ", head))
		cli("stream", "get", stream, fmt.Sprint(head)).Want(t, 0, "Meshd-Summary: "+summaries[s.Name])

		var decoded []proto.LogEvent
		for seq := uint64(1); seq <= head; seq++ {
			got := cli("stream", "get", stream, fmt.Sprint(seq), "--translate", "meshd decode").Want(t, 0)
			decoded = append(decoded, decodedEvents(t, got)...)
		}
		if want := s.Events(s.Name); !reflect.DeepEqual(standingAlone(decoded), want) {
			t.Fatalf("%s decodes to\n%+v\nwant\n%+v", stream, decoded, want)
		}
	}

	wantStreamsUntouched(t, alpha, beta, func() {
		for _, runtime := range []string{"alpha", "beta"} {
			stream, subject := proto.StreamPrefix+runtime, "journal."+runtime
			cli("pub", "--jetstream", subject, "forged").Want(t, 1, "no responders")
			cli("stream", "purge", "--force", stream).Want(t, 1, "read-only")
			cli("stream", "rmm", "--force", stream, "2").Want(t, 1, "read-only")
			cli("stream", "rm", "--force", stream).Want(t, 1, "read-only")
			cli("consumer", "add", stream, "loop", "--target", subject, "--defaults").Want(t, 1, "only pull consumers")
			// These are accepted, and go nowhere.
			cli("pub", subject, "forged").Want(t, 0)
			cli("pub", "--reply", subject, "$JS.API.STREAM.INFO."+stream, "").Want(t, 0)
			cli("pub", "--reply", subject, "mesh.state", "").Want(t, 0)
		}
	})
}

// standingAlone has the later events of each claim and message say what that was, as the log
// does. Some claims may have begun before the events.
func standingAlone(events []proto.LogEvent, earlier ...proto.Claim) []proto.LogEvent {
	first := map[string]proto.LogEvent{}
	for _, c := range earlier {
		first[c.ID] = proto.LogEvent{Paths: c.Paths, Mode: c.Mode}
	}
	for i := range events {
		switch e := &events[i]; {
		case e.Kind == proto.ClaimAcquired || e.Kind == proto.MessageSent:
			first[e.Claim+e.Message] = *e
		case e.Claim != "":
			e.Paths, e.Mode = first[e.Claim].Paths, first[e.Claim].Mode
		case e.Kind == proto.MessageDelivered || e.Kind == proto.MessageReturned:
			e.Session, e.To = first[e.Message].Session, first[e.Message].To
		}
	}
	return events
}

// decodedEvents returns the events of the entries that `meshd decode` printed
// among the nats CLI's own lines.
func decodedEvents(t *testing.T, printed harness.Result) (events []proto.LogEvent) {
	t.Helper()
	for line := range strings.Lines(printed.Stdout) {
		if !strings.HasPrefix(line, "{") {
			continue
		}
		var entry struct {
			Verified bool
			Events   []proto.LogEvent
		}
		if err := json.Unmarshal([]byte(line), &entry); err != nil || !entry.Verified {
			t.Fatalf("want a verified entry (%v):\n%s", err, printed)
		}
		events = append(events, entry.Events...)
	}
	return events
}

func TestAMemberCannotWriteAJournalThroughThePeerPort(t *testing.T) {
	t.Parallel()
	alpha, beta, _ := harness.Pair(t)
	conn, err := nats.Connect(beta.PeerAddress(), nats.Secure(tlsOfMesh(t, secretOfMesh(t, beta))), nats.TLSHandshakeFirst(),
		nats.NoReconnect(), nats.Timeout(harness.Patience), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()

	wantStreamsUntouched(t, alpha, beta, func() {
		for subject, body := range map[string]string{
			"journal.alpha":                     "forged",
			"journal.beta":                      "forged",
			"$JS.API.STREAM.PURGE.MESH_beta":    "",
			"$JS.API.STREAM.DELETE.MESH_alpha":  "",
			"$JS.API.CONSUMER.CREATE.MESH_beta": `{"stream_name":"MESH_beta","config":{"deliver_subject":"journal.alpha"}}`,
			proto.SubjectClaim:                  `{"session":"s1","paths":"src"}`,
		} {
			if err := errors.Join(conn.Publish(subject, []byte(body)), conn.FlushTimeout(harness.Patience)); err != nil {
				t.Fatal(err)
			}
			if err := conn.LastError(); !errors.Is(err, nats.ErrPermissionViolation) || !strings.Contains(err.Error(), subject) {
				t.Fatalf("publishing to %s: %v, want it denied", subject, err)
			}
		}
		// The one subject that it may publish to, with a journal's for the reply.
		own := "link.from." + linktest.DialerName + "." + strings.Repeat("0", 32)
		if err := errors.Join(conn.PublishRequest(own, "journal.beta", []byte("forged")), conn.FlushTimeout(harness.Patience)); err != nil {
			t.Fatal(err)
		}
	})
}

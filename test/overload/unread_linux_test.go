package overload

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

// withLargePage returns a sidecar on which the page of messages for "inbox" is as
// large as a reply gets: JSON spends six bytes on each of their letters.
func withLargePage(t *testing.T) subject {
	s := start(t)
	for range proto.MaxPageBytes / proto.MaxBodyBytes {
		s.Do(&proto.SendRequest{Session: "holder", To: "inbox", Body: strings.Repeat("\x01", proto.MaxBodyBytes)})
	}
	return s
}

// sendAndNeverRead opens a connection that stays open until the test ends.
func (s subject) sendAndNeverRead(address, text string) {
	s.t.Helper()
	conn, err := net.Dial("tcp", address)
	if err == nil {
		s.t.Cleanup(func() { _ = conn.Close() })
		_, err = io.WriteString(conn, text)
	}
	if err != nil {
		s.t.Fatal(err)
	}
}

// othersAreServed reads the large page over both transports, behind the requests
// of those who do not, and meanwhile renews, claims and releases.
func (s subject) othersAreServed() {
	s.t.Helper()
	read := make(chan error, 2)
	reader, ctx := s.NewClient(), patiently(s.t)
	go func() {
		_, err := reader.Pending(ctx, proto.PendingRequest{Session: "inbox"})
		read <- err
	}()
	go func() {
		web := http.Client{Timeout: 2 * harness.Patience}
		response, err := web.Get("http://" + s.Endpoint().HTTP + "/api/v1/mesh/messages/pending?session=inbox")
		if err == nil {
			var size int64
			size, err = io.Copy(io.Discard, response.Body)
			if err = errors.Join(err, response.Body.Close()); size < 4*mib {
				err = errors.Join(err, fmt.Errorf("got %s and %d bytes", response.Status, size))
			}
		}
		read <- err
	}()
	for readers := cap(read); readers > 0; {
		s.Do(&proto.RenewRequest{Claim: s.held})
		s.Release(s.Claim("other", "elsewhere").Claim.ID)
		select {
		case err := <-read:
			if readers--; err != nil {
				s.t.Errorf("a client that reads: %v", err)
			}
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func TestRepliesThatNobodyReadsAreBoundedTogether(t *testing.T) {
	t.Parallel()
	const boundMiB = 400
	overNATS := func(s subject, clients, each int) {
		for i := range clients {
			const request = `{"session":"inbox"}`
			ask := fmt.Sprintf("PUB %s unread.%d %d\r\n%s\r\n", proto.SubjectPending, i, len(request), request)
			s.sendAndNeverRead(strings.TrimPrefix(s.Endpoint().URL, "nats://"),
				fmt.Sprintf("CONNECT {\"verbose\":false}\r\nSUB unread.%d 1\r\n", i)+strings.Repeat(ask, each))
		}
	}
	overHTTP := func(s subject, clients int) {
		for range clients {
			s.sendAndNeverRead(s.Endpoint().HTTP, "GET /api/v1/mesh/messages/pending?session=inbox HTTP/1.1\r\nHost: localhost\r\n\r\n")
		}
	}
	// Each case asks for far more than the bound.
	for name, ask := range map[string]func(subject){
		"NATS": func(s subject) { overNATS(s, 16, 10) },
		"HTTP": func(s subject) { overHTTP(s, 250) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := withLargePage(t)
			ask(s)
			// The first readers may overtake some of the others, and the second cannot.
			s.othersAreServed()
			s.othersAreServed()
			s.survived(boundMiB)
		})
	}
}

// Package linktest lets a test play the other end of a direct link, well or
// badly. It does nothing unasked, and it has its own copy of the wire format,
// so a change to that format breaks the tests that use it.
package linktest

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/meshd/meshd/link"
	"github.com/meshd/meshd/proto"
)

const patience = 20 * time.Second

// Kind says what a [Message] is.
type Kind byte

// The kinds of message on a direct link.
const (
	Register Kind = 'R'
	Reply    Kind = 'A'
	Frame    Kind = 'F'
)

// Message is what the runtime under test sent. The methods of [Peer] answer on
// its connection and with its request id, which a test may change first.
type Message struct {
	Kind    Kind
	Request [8]byte
	// Statement is set in a registration and in a reply.
	Statement Statement
	answerOn  string
}

// Statement is what one end signs at the gate.
type Statement struct {
	Mesh       proto.MeshID   `msgpack:"me"`
	Request    [8]byte        `msgpack:"id"`
	Process    [16]byte       `msgpack:"pr"`
	MinVersion int            `msgpack:"lo"`
	MaxVersion int            `msgpack:"hi"`
	Greeting   proto.Greeting `msgpack:"gr"`
	For        *proto.Key     `msgpack:"fo,omitempty"`
	Refusal    *Refusal       `msgpack:"no,omitempty"`
}

// Refusal makes a reply a rejection.
type Refusal struct {
	Code    proto.Code `msgpack:"c"`
	Message string     `msgpack:"m"`
}

// Peer is a scripted runtime. It stops with the test.
type Peer struct {
	// Address is the peer port of a Peer that listens.
	Address string
	// Statement and Signer make its registrations and replies. They begin
	// valid, and a test may spoil them.
	Statement Statement
	Signer    proto.Signer

	t       testing.TB
	nc      *nats.Conn
	sub     *nats.Subscription
	dialsOn string
}

// Listen opens a peer port on loopback, as the runtime name.
func Listen(t testing.TB, secret proto.Secret, name string) *Peer {
	t.Helper()
	config, err := link.ServerTLS(secret)
	must(t, err)
	srv, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoLog: true, NoSigs: true,
		TLSConfig: config, TLSHandshakeFirst: true, TLSTimeout: patience.Seconds(),
	})
	must(t, err)
	srv.Start()
	t.Cleanup(func() { srv.Shutdown(); srv.WaitForShutdown() })
	if !srv.ReadyForConnections(patience) {
		t.Fatal("the scripted peer's server did not start")
	}
	p := connect(t, secret, name, srv.Addr().String(), "link.from.>")
	p.Address = srv.Addr().String()
	return p
}

// DialerName is the runtime that [Dial] connects as.
const DialerName = "meshd"

// Dial connects to a peer port with a certificate of the mesh, and says nothing.
func Dial(t testing.TB, secret proto.Secret, address string) *Peer {
	t.Helper()
	var session [16]byte
	_, _ = rand.Read(session[:])
	suffix := DialerName + "." + hex.EncodeToString(session[:])
	p := connect(t, secret, DialerName, address, "link.to."+suffix)
	p.dialsOn = "link.from." + suffix
	return p
}

func connect(t testing.TB, secret proto.Secret, name, address, subject string) *Peer {
	t.Helper()
	config, err := link.ServerTLS(secret) // It serves a client as well.
	must(t, err)
	p := &Peer{t: t, Signer: proto.NewSigner(sha256.Sum256([]byte(name)))}
	p.Statement = Statement{
		Mesh: secret.Mesh(), MinVersion: proto.MinLinkVersion, MaxVersion: proto.LinkVersion,
		Greeting: proto.Greeting{Runtime: name, Key: p.Signer.Key(), Clock: proto.Micros(time.Now().UnixMicro())},
	}
	p.nc, err = nats.Connect(address, nats.Secure(config), nats.TLSHandshakeFirst(), nats.NoReconnect(), nats.Timeout(patience))
	must(t, err)
	t.Cleanup(p.nc.Close)
	p.sub, err = p.nc.SubscribeSync(subject)
	must(t, err)
	must(t, p.nc.Flush())
	return p
}

// Expect returns the next message, and fails the test unless it is of that kind.
// So expecting one registration after another shows that nothing came between.
func (p *Peer) Expect(kind Kind) Message {
	p.t.Helper()
	const pieceHeader, messageHeader = 13, 11
	for {
		msg, err := p.sub.NextMsg(patience)
		must(p.t, err)
		if binary.BigEndian.Uint32(msg.Data[9:]) != 0 {
			continue // The rest of a long frame.
		}
		data := msg.Data[pieceHeader:]
		m := Message{Kind: Kind(data[0]), Request: [8]byte(data[3:]), answerOn: p.dialsOn}
		if m.Kind != kind {
			p.t.Fatalf("the peer was sent a message of kind %c, want %c", m.Kind, kind)
		}
		if suffix, ok := strings.CutPrefix(msg.Subject, "link.from."); ok {
			m.answerOn = "link.to." + suffix
		}
		if kind == Register || kind == Reply {
			_, err := proto.Unmarshal(data[messageHeader+len(proto.Signature{}):], &m.Statement)
			must(p.t, err)
		}
		return m
	}
}

// NewRequest returns a fresh request id on the connection that [Dial] made.
func (p *Peer) NewRequest() Message {
	m := Message{answerOn: p.dialsOn}
	_, _ = rand.Read(m.Request[:])
	return m
}

// Register sends a registration.
func (p *Peer) Register(request Message) { p.sign(Register, request, nil) }

// Accept sends an accepting reply.
func (p *Peer) Accept(registration Message) { p.sign(Reply, registration, nil) }

// Reject sends a rejection.
func (p *Peer) Reject(registration Message, code proto.Code, message string) {
	p.sign(Reply, registration, &Refusal{Code: code, Message: message})
}

// Send sends a frame on the link that a registration asks for, ready or not.
func (p *Peer) Send(registration Message, f *proto.Frame) { p.publish(Frame, registration, f.Encode()) }

func (p *Peer) sign(kind Kind, to Message, refusal *Refusal) {
	s := p.Statement
	s.Request, s.Refusal = to.Request, refusal
	body := proto.Marshal(&s)
	signature := p.Signer.Sign(append(append([]byte("meshd/1/link/"), byte(kind)), body...))
	p.publish(kind, to, append(signature[:], body...))
}

func (p *Peer) publish(kind Kind, to Message, body []byte) {
	p.t.Helper()
	message := append(append([]byte{byte(kind), 0, 1}, to.Request[:]...), body...)
	piece := binary.BigEndian.AppendUint32([]byte{1, 0, 0, 0, 0}, uint32(len(message))) // NATS refuses more.
	must(p.t, p.nc.Publish(to.answerOn, append(append(piece, 0, 0, 0, 0), message...)))
	must(p.t, p.nc.Flush())
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("scripted peer: %v", err)
	}
}

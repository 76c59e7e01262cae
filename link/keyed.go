package link

import (
	"crypto/cipher"
	"crypto/ecdh"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/meshd/meshd/proto"
)

// In a restricted mesh the secret is no protection, since whoever was expelled still has it. So
// each link has keys of its own, from an X25519 exchange in the two signed statements, and its
// frames are sealed under those before TLS or the hub's envelope carries them.
//
// A frame for one link is its box. One for several links on a hub is published once, under a
// key that is made for that frame alone:
//
//	box:    counter (8) | bytes under AES-256-GCM
//	shared: a box with the frame's key for each link | frame under that key
//
// Each of those boxes also vouches for the hash of the sealed frame, so one recipient cannot put
// another frame behind the others' boxes. No key is ever shared beyond the recipients of one
// frame, and so none has to be replaced when a runtime is expelled.
const (
	counterBytes  = 8
	frameKeyBytes = 32
	keyBoxBytes   = counterBytes + frameKeyBytes + 16
)

// Doorkeeper lets runtimes into a restricted mesh. It is called as the [Handler] is. A link has
// keys of its own if both greetings have credentials.
type Doorkeeper interface {
	// Knock returns why a peer may not link, or nil. It is asked before [Handler.Admit].
	Knock(peer *proto.Greeting, kind proto.LinkKind) *proto.Error
	// Explain returns the credentials that go with our refusal of a peer, if any.
	Explain(peer *proto.Greeting) *proto.Credentials
	// TurnedAway reports a peer's signed refusal.
	TurnedAway(peer *proto.Greeting, refusal *proto.Error)
}

var errUnkeyed = proto.Errorf(proto.Reconfiguring, "only one end has keys for the link, so it is made again")

// keys are one end's keys of a link. Only the goroutine that writes uses out, and only the one that reads in.
type keys struct{ out, in direction }

type direction struct {
	aead cipher.AEAD
	// counter is that of the last box.
	counter uint64
}

func newExchange() *ecdh.PrivateKey {
	private, err := ecdh.X25519().GenerateKey(rand.Reader)
	if err != nil {
		panic(err) // The reader never fails.
	}
	return private
}

// agree returns our keys, or nil if the peer's half of the exchange is not valid. They depend
// on all that both statements say.
func agree(ours *ecdh.PrivateKey, theirs []byte, registration, reply message, registered bool) *keys {
	public, err := ecdh.X25519().NewPublicKey(theirs)
	if err != nil {
		return nil
	}
	shared, err := ours.ECDH(public)
	if err != nil {
		return nil
	}
	first, second := sha256.Sum256(registration.body), sha256.Sum256(reply.body)
	both, err := hkdf.Key(sha256.New, shared, slices.Concat(first[:], second[:]), "meshd/1/link keys", 2*frameKeyBytes)
	if err != nil {
		return nil
	}
	k := &keys{out: direction{aead: newAEAD(both[:frameKeyBytes])}, in: direction{aead: newAEAD(both[frameKeyBytes:])}}
	if !registered {
		k.out, k.in = k.in, k.out
	}
	return k
}

func gcmNonce(counter uint64) []byte {
	return binary.BigEndian.AppendUint64(make([]byte, 4, 12), counter)
}

func (d *direction) seal(to, plain, vouched []byte) []byte {
	d.counter++
	return d.aead.Seal(binary.BigEndian.AppendUint64(to, d.counter), gcmNonce(d.counter), plain, vouched)
}

// open opens each box at most once, and overwrites it.
func (d *direction) open(box, vouched []byte) ([]byte, bool) {
	if len(box) < counterBytes || binary.BigEndian.Uint64(box) <= d.counter {
		return nil, false
	}
	counter, sealed := binary.BigEndian.Uint64(box), box[counterBytes:]
	plain, err := d.aead.Open(sealed[:0], gcmNonce(counter), sealed, vouched)
	if err == nil {
		d.counter = counter
	}
	return plain, err == nil
}

// appendSealed appends a frame, sealed for links whose keys are in the order of the message's ids.
func appendSealed(data, frame []byte, to []*keys) []byte {
	if len(to) == 1 {
		return to[0].out.seal(data, frame, nil)
	}
	key := make([]byte, frameKeyBytes)
	_, _ = rand.Read(key) // It never fails.
	boxes, end := len(data), len(data)+len(to)*keyBoxBytes
	data = newAEAD(key).Seal(append(data, make([]byte, end-boxes)...), gcmNonce(0), frame, nil)
	sum := sha256.Sum256(data[end:])
	for i, k := range to {
		k.out.seal(data[:boxes+i*keyBoxBytes], key, sum[:])
	}
	return data
}

// openFrame returns the frame in a message for the link with an id.
func (k *keys) openFrame(m message, id requestID) ([]byte, bool) {
	at, end := slices.Index(m.ids, id), len(m.ids)*keyBoxBytes
	switch {
	case at < 0:
		return nil, false
	case len(m.ids) == 1:
		return k.in.open(m.body, nil)
	case len(m.body) < end:
		return nil, false
	}
	sealed := m.body[end:]
	sum := sha256.Sum256(sealed)
	key, ok := k.in.open(m.body[at*keyBoxBytes:][:keyBoxBytes], sum[:])
	if !ok {
		return nil, false
	}
	frame, err := newAEAD(key).Open(sealed[:0], gcmNonce(0), sealed, nil)
	return frame, err == nil
}

// Unlink ends a link, and tells the other side why. Frames given to Send earlier still leave;
// later ones do not. Whoever dialled the link goes on trying.
func (m *Manager) Unlink(id proto.LinkID, why *proto.Error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if l := m.ready[id]; l != nil {
		l.unlinked.Store(why)
		signal(l.carrier.unlinking)
	}
}

func (c *carrier) endUnlinked() {
	for _, p := range c.peers {
		if p.link != nil && p.link.unlinked.Load() != nil {
			why := p.link.unlinked.Load()
			c.sayGoodbye(p, why)
			c.end(p, why)
		}
	}
}

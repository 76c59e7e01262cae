package link

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
	"encoding/hex"
	"errors"

	"github.com/meshd/meshd/proto"
)

// On a hub each piece travels in an envelope:
//
//	format (1) | sender's session (16) | counter (8) | piece under AES-256-GCM
//
// Each session has its own key, and its counter is the GCM nonce. The header
// and the subject are authenticated, so an envelope opens only where it was sent.
const (
	envelopeFormat      = 1
	envelopeHeaderBytes = 1 + len(nonce{}) + 8
	envelopeBytes       = envelopeHeaderBytes + 16
)

// maxSenders bounds the sessions whose counters one session of ours remembers.
const maxSenders = 16 << 10

var (
	errNotOpened      = errors.New("the envelope is forged or repeated")
	errTooManySenders = errors.New("too many sessions have come and gone on the hub")
)

// hubPrefix begins every subject of one mesh, and tells nothing about it.
func hubPrefix(secret proto.Secret) string {
	token := secret.Derive("hub subject")
	return "meshd." + hex.EncodeToString(token[:8]) + "."
}

func sessionCipher(secret proto.Secret, session nonce) cipher.AEAD {
	key := secret.Derive("hub session " + session.String())
	return newAEAD(key[:])
}

func newAEAD(key []byte) cipher.AEAD {
	block, err := aes.NewCipher(key)
	if err != nil {
		panic(err) // The key has a valid size.
	}
	aead, err := cipher.NewGCM(block)
	if err != nil {
		panic(err) // So has the block.
	}
	return aead
}

// bindings returns the GCM nonce and additional data of an envelope.
func bindings(header []byte, subject string) (iv, additional []byte) {
	additional = append(append(make([]byte, 0, len(header)+len(subject)), header...), subject...)
	return append(make([]byte, 4, 12), header[1+len(nonce{}):]...), additional
}

// sealer seals what one session sends.
type sealer struct {
	session nonce
	aead    cipher.AEAD
	counter uint64
	buf     []byte
}

func newSealer(secret proto.Secret, session nonce) *sealer {
	return &sealer{session: session, aead: sessionCipher(secret, session)}
}

// seal returns an envelope, which is valid until the next call.
func (s *sealer) seal(subject string, piece []byte) []byte {
	s.counter++
	header := append(append(s.buf[:0], envelopeFormat), s.session[:]...)
	header = binary.BigEndian.AppendUint64(header, s.counter)
	iv, additional := bindings(header, subject)
	s.buf = s.aead.Seal(header, iv, piece, additional)
	return s.buf
}

// opener opens what one session receives, each envelope at most once.
//
// It never forgets a counter: when there are too many, the session has to end.
// What was sent to an earlier session is harmless to a later one, because a
// registration was sealed for the earlier one's subject, and all else but a
// hello names a request that the later one does not have.
type opener struct {
	secret   proto.Secret
	counters map[nonce]uint64
	ciphers  map[nonce]cipher.AEAD // a cache
}

func newOpener(secret proto.Secret) *opener {
	return &opener{secret: secret, counters: map[nonce]uint64{}, ciphers: map[nonce]cipher.AEAD{}}
}

// open returns the sender and the piece. It overwrites the envelope.
func (o *opener) open(subject string, envelope []byte) (nonce, []byte, error) {
	if len(envelope) <= envelopeBytes || envelope[0] != envelopeFormat {
		return nonce{}, nil, errNotOpened
	}
	header, sealed := envelope[:envelopeHeaderBytes], envelope[envelopeHeaderBytes:]
	session, counter := nonce(header[1:]), binary.BigEndian.Uint64(header[1+len(nonce{}):])
	last, known := o.counters[session]
	if counter <= last {
		return nonce{}, nil, errNotOpened
	}
	aead := o.ciphers[session]
	if aead == nil {
		aead = sessionCipher(o.secret, session)
	}
	iv, additional := bindings(header, subject)
	piece, err := aead.Open(sealed[:0], iv, sealed, additional)
	switch {
	case err != nil:
		return nonce{}, nil, errNotOpened
	case !known && len(o.counters) == maxSenders:
		return nonce{}, nil, errTooManySenders
	case len(o.ciphers) > maxPeers:
		clear(o.ciphers)
	}
	o.counters[session], o.ciphers[session] = counter, aead
	return session, piece, nil
}

package link

import (
	"slices"

	"github.com/meshd/meshd/proto"
)

// DialledAddresses returns the addresses of every route.
func (m *Manager) DialledAddresses() (addresses []string) {
	m.update(func() {
		for _, r := range m.routes {
			addresses = append(addresses, r.addresses...)
		}
	})
	return addresses
}

// OpenEnvelope returns the piece in a hub's envelope, as whoever has the secret can.
func OpenEnvelope(secret proto.Secret, subject string, envelope []byte) []byte {
	_, piece, _ := newOpener(secret).open(subject, slices.Clone(envelope))
	return piece
}

// Reseal returns a piece in an envelope from a new session, and that session.
func Reseal(secret proto.Secret, subject string, piece []byte) (envelope []byte, session string) {
	from := newNonce()
	return newSealer(secret, from).seal(subject, piece), from.String()
}

// IsRegistration reports whether a piece begins one.
func IsRegistration(piece []byte) bool {
	return len(piece) > pieceHeaderBytes && messageKind(piece[pieceHeaderBytes]) == kindRegister
}

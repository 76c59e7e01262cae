package access

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/meshd/meshd/proto"
)

// kind says what a certificate does. One of an unknown kind must be an admin's. It is kept
// and passed on, and does nothing here.
type kind string

// The kinds, each with the fields of [terms] that it sets besides Signer, Under and At.
const (
	// charter begins a restricted mesh, and makes its signer an admin.
	charter kind = "charter" // Name, Key, Count: the members that it begins with
	// appointment makes a key an admin. It and the charter are the offices.
	appointment kind = "appointment" // Name, Key
	// invite lets whoever holds the private half of Key sign a pass.
	invite kind = "invite" // Key, Expires, Count: its uses, CI
	// pass asks for a runtime to be let in. It is never in a ledger by itself.
	pass kind = "pass" // Name, Key
	// admission makes a key a member. A member signs it for a pass, or an admin without one.
	admission kind = "admission" // Name, Key, Pass

	// The cuts. Each ends an authority, and keeps only the listed certificates of those that
	// were made with it. So nothing can be signed later under an earlier date.
	expulsion  kind = "expulsion"  // Name, Key, Keep
	revocation kind = "revocation" // Key: the invite's, Keep, Name: whose expulsion it goes with, if any
	dismissal  kind = "dismissal"  // Name, Office, Keep
)

// terms is what a certificate says. Fields may be added; none changes its meaning.
type terms struct {
	Kind   kind      `msgpack:"k"`
	Signer proto.Key `msgpack:"s"`
	// Under is the id of the certificate that entitles the signer. In a charter it is
	// a hash of the mesh's id.
	Under proto.Hash   `msgpack:"u"`
	At    proto.Micros `msgpack:"t"`

	Name    string       `msgpack:"n,omitempty"`
	Key     proto.Key    `msgpack:"y"`
	Expires proto.Micros `msgpack:"x,omitempty"`
	Count   int          `msgpack:"c,omitempty"`
	CI      bool         `msgpack:"ci,omitempty"`
	Pass    []byte       `msgpack:"p,omitempty"`
	Office  *proto.Hash  `msgpack:"o,omitempty"`
	// Keep holds ids, one after the other.
	Keep []byte `msgpack:"e,omitempty"`
}

// certificate is signed terms. Once it is in a ledger it is not modified.
type certificate struct {
	terms
	// raw is the signature and then the terms as msgpack, and id the hash of those terms.
	raw  []byte
	id   proto.Hash
	kept map[proto.Hash]bool

	// under is what Under names. Invite is set in a pass, and in an admission that has one.
	under, invite *certificate
	// pass is what Pass holds.
	pass *certificate
}

const (
	signatureBytes = len(proto.Signature{})
	idBytes        = len(proto.Hash{})
)

func signedBytes(id proto.Hash) []byte { return append([]byte("meshd certificate\x00"), id[:]...) }

func anchor(mesh proto.MeshID) proto.Hash { return sha256.Sum256(mesh[:]) }

func idOf(raw []byte) proto.Hash { return sha256.Sum256(raw[min(len(raw), signatureBytes):]) }

func sign(t terms, signer proto.Signer) []byte {
	t.Signer = signer.Key()
	body := proto.Marshal(&t)
	signature := signer.Sign(signedBytes(sha256.Sum256(body)))
	return append(signature[:], body...)
}

// parse reads a certificate, and checks its form and its signature.
func parse(raw []byte, verifier proto.Signer) (*certificate, error) {
	if len(raw) <= signatureBytes || len(raw) > maxLedgerBytes {
		return nil, fmt.Errorf("a certificate cannot have %d bytes", len(raw))
	}
	c := &certificate{raw: slices.Clone(raw), id: idOf(raw)}
	if _, err := proto.Unmarshal(c.raw[signatureBytes:], &c.terms); err != nil {
		return nil, err
	}
	named := slices.Contains([]kind{charter, appointment, pass, admission, expulsion, dismissal}, c.Kind) || c.Kind == revocation && c.Name != ""
	switch {
	case named && !proto.ValidRuntime(c.Name), c.Count < 0, len(c.Keep)%idBytes != 0, c.Kind == dismissal && c.Office == nil:
		return nil, errors.New("a certificate lacks what its kind needs")
	case c.Kind == invite && (c.At < 0 || c.Expires < c.At || c.Expires.Sub(c.At) > proto.MaxInviteLife):
		return nil, errors.New("an invite's life is out of range")
	case !verifier.Verify(c.Signer, signedBytes(c.id), proto.Signature(raw)):
		return nil, errors.New("a certificate's signature is wrong")
	}
	if len(c.Keep) > 0 {
		c.kept = map[proto.Hash]bool{}
		for id := range slices.Chunk(c.Keep, idBytes) {
			c.kept[proto.Hash(id)] = true
		}
	}
	return c, nil
}

func (c *certificate) isOffice() bool { return c.Kind == charter || c.Kind == appointment }

func (c *certificate) isCut() bool {
	return c.Kind == expulsion || c.Kind == revocation || c.Kind == dismissal
}

// covers reports whether c was made with the authority that a cut ends.
func (cut *terms) covers(c *certificate) bool {
	switch cut.Kind {
	case expulsion:
		return c.Kind != charter && c.Signer == cut.Key
	case revocation:
		return c.invite != nil && c.invite.Key == cut.Key
	default:
		return c.Under == *cut.Office
	}
}

// disowns reports whether a cut covers c, and does not keep it.
func (cut *certificate) disowns(c *certificate) bool {
	return c != cut && cut.covers(c) && !cut.kept[c.id]
}

// undermines reports whether a cut disowns c, or an office that c rests on.
func (cut *certificate) undermines(c *certificate) bool {
	for ; c != nil; c = c.under {
		if cut.disowns(c) {
			return true
		}
	}
	return false
}

// by returns the name of the signer.
func (c *certificate) by() string {
	if c.under == nil {
		return c.Name
	}
	return c.under.Name
}

// shortID is what people call an invite.
func (c *certificate) shortID() string { return "i-" + hex.EncodeToString(c.id[:6]) }

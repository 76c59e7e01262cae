package access

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"maps"
	"slices"

	"github.com/meshd/meshd/proto"
)

// A whole ledger crosses a link in one frame. A runtime stops signing well before that
// limit, since others sign at the same time, and it can still expel when it can no longer invite or admit.
const (
	maxLedgerBytes    = proto.MaxFrameBytes * 7 / 8
	roomForCuts       = proto.MaxFrameBytes * 5 / 8
	roomForAdmissions = proto.MaxFrameBytes * 4 / 8
	roomForOthers     = proto.MaxFrameBytes * 3 / 8
	// maxPassBytes bounds what a newcomer can have members hold, and copy into an admission.
	maxPassBytes = 1024
	// maxShown bounds the certificates that one greeting has checked.
	maxShown = 1024
)

var errOtherCharter = errors.New("the charter is another")

// ledger is the certificates that a runtime has. It only grows, and what it means does not
// depend on the order in which it did. It is empty in a mesh that is not restricted.
type ledger struct {
	mesh     proto.MeshID
	verifier proto.Signer

	// all begins with the charter, and has each certificate after those that it rests on.
	all   []*certificate
	byID  map[proto.Hash]*certificate
	bytes int
	sum   proto.LedgerSum
	standing
}

func newLedger(mesh proto.MeshID, verifier proto.Signer) *ledger {
	return &ledger{mesh: mesh, verifier: verifier, byID: map[proto.Hash]*certificate{}}
}

func (l *ledger) empty() bool { return len(l.all) == 0 }

func (l *ledger) has(raw []byte) bool { return l.byID[idOf(raw)] != nil }

// with returns a ledger that also has some certificates, up to the first that is not valid.
// It returns l itself if none is new.
func (l *ledger) with(raws [][]byte) (grown *ledger, err error) {
	grown = l
	for _, raw := range raws {
		if grown.has(raw) {
			continue
		}
		var c *certificate
		if c, err = grown.check(raw); err != nil {
			break
		}
		if grown == l {
			grown = &ledger{mesh: l.mesh, verifier: l.verifier, all: slices.Clone(l.all), byID: maps.Clone(l.byID), bytes: l.bytes}
		}
		grown.all, grown.byID[c.id], grown.bytes = append(grown.all, c), c, grown.bytes+len(raw)
	}
	if grown != l {
		grown.sum, grown.standing = sumOf(rawOf(grown.all)), reckon(grown.all)
	}
	return grown, err
}

// check returns a certificate if its signer was entitled by the one that it names. Whether
// that one still stands is for [reckon] to say.
func (l *ledger) check(raw []byte) (*certificate, error) {
	if l.bytes+len(raw) > maxLedgerBytes {
		return nil, errors.New("there is no room for more certificates")
	}
	c, err := parse(raw, l.verifier)
	switch {
	case err != nil:
		return nil, err
	case c.Kind == charter && (!l.empty() || c.Under != anchor(l.mesh) || c.Key != c.Signer):
		return nil, errOtherCharter
	case c.Kind == charter:
		return c, nil
	}
	switch c.under = l.byID[c.Under]; {
	case c.under == nil || c.under.Key != c.Signer || c.Kind == pass:
		return nil, errors.New("nothing entitles a certificate's signer")
	case c.Kind == admission && c.Pass != nil:
		return c, l.checkRedemption(c)
	case !c.under.isOffice():
		return nil, errors.New("a certificate's signer is no admin")
	case c.isCut() && c.undermines(c):
		return nil, errors.New("a certificate disowns the office under which it was signed")
	}
	return c, nil
}

func (l *ledger) checkRedemption(c *certificate) error {
	p, err := l.readPass(c.Pass)
	switch {
	case err != nil:
		return err
	case p.Name != c.Name || p.Key != c.Key:
		return errors.New("an admission has the pass of another runtime")
	case c.under.Kind != admission || p.invite.CI || p.invite.Count > 0 && p.invite.Signer != c.Signer:
		return errors.New("an admission's signer may not redeem that invite")
	case c.At >= p.invite.Expires:
		return errors.New("an admission was signed after its invite had expired")
	}
	c.invite, c.pass = p.invite, p
	return nil
}

// readPass returns a pass that was signed with the key of one of the ledger's invites.
func (l *ledger) readPass(raw []byte) (*certificate, error) {
	if len(raw) > maxPassBytes {
		return nil, errors.New("a pass is too long")
	}
	// A member shows its pass at every gate, and checking a signature takes time.
	if admission := find(l.all, func(c *certificate) bool { return c.pass != nil && bytes.Equal(c.Pass, raw) }); admission != nil {
		return admission.pass, nil
	}
	p, err := parse(raw, l.verifier)
	if err != nil {
		return nil, err
	}
	if p.invite = l.byID[p.Under]; p.Kind != pass || p.invite == nil || p.invite.Kind != invite || p.invite.Key != p.Signer {
		return nil, errors.New("a pass is not signed with the key of an invite")
	}
	return p, nil
}

// chain returns the charter, some certificates, and all that those rest on, in order.
// It skips any that is nil, and of a pass it takes the invite.
func (l *ledger) chain(ends ...*certificate) [][]byte {
	needed := map[*certificate]bool{l.all[0]: true}
	var need func(*certificate)
	need = func(c *certificate) {
		if c != nil && !needed[c] {
			needed[c] = true
			need(c.under)
			need(c.invite)
		}
	}
	for _, c := range ends {
		need(c)
	}
	return rawOf(slices.DeleteFunc(slices.Clone(l.all), func(c *certificate) bool { return !needed[c] }))
}

func rawOf(certificates []*certificate) [][]byte {
	raws := make([][]byte, len(certificates))
	for i, c := range certificates {
		raws[i] = c.raw
	}
	return raws
}

func sumOf(raws [][]byte) proto.LedgerSum {
	ids := make([][]byte, len(raws))
	for i, raw := range raws {
		id := idOf(raw)
		ids[i] = id[:]
	}
	slices.SortFunc(ids, bytes.Compare)
	sum := sha256.Sum256(slices.Concat(ids...))
	return proto.LedgerSum(sum[:])
}

package proto

import (
	"crypto/sha256"
	"fmt"
)

// entryVersion is the format of the entries that this release writes.
const entryVersion = 1

// Entry is one commit to a journal: some events, or one part of a checkpoint.
// Every epoch begins with a whole checkpoint.
type Entry struct {
	Mesh    MeshID `msgpack:"m"`
	Runtime string `msgpack:"r"`
	Key     Key    `msgpack:"k"`
	Epoch   uint64 `msgpack:"e"`
	Seq     uint64 `msgpack:"q"`
	// Prev is the hash of the entry before, and zero at sequence 1.
	Prev Hash `msgpack:"p"`
	// Base is where the last checkpoint that is whole as of this entry begins:
	// folding from there gives the writer's state. It is zero until an epoch's
	// first checkpoint is whole.
	Base uint64 `msgpack:"b"`

	Events List[Event] `msgpack:"ev,omitempty"`
	Part   *Part       `msgpack:"cp,omitempty"`
}

// envelope is an entry as stored. The body stays bytes, so that what is
// verified is what was signed, whatever fields a reader knows.
type envelope struct {
	Version   int       `msgpack:"v"`
	Body      []byte    `msgpack:"b"`
	Signature Signature `msgpack:"s"`
}

// Sealed is an entry with its stored bytes. Only those are ever hashed, stored
// or relayed.
type Sealed struct {
	Entry
	Raw  []byte
	Hash Hash
	// Newer is set if the entry has a kind or field that this release does not know.
	Newer bool

	body      []byte
	signature Signature
	skimmed   bool
	// unread counts the events that skimming left out.
	unread int
}

// Seal signs e as signer, whose key it fills in.
func Seal(e Entry, signer Signer) *Sealed {
	e.Key = signer.Key()
	body := Marshal(&e)
	signature := signer.Sign(signedBytes(body))
	raw := Marshal(&envelope{Version: entryVersion, Body: body, Signature: signature})
	return &Sealed{Entry: e, Raw: raw, Hash: sha256.Sum256(raw), body: body, signature: signature}
}

func signedBytes(body []byte) []byte {
	sum := sha256.Sum256(body)
	return append([]byte("meshd entry\x00"), sum[:]...)
}

// Open decodes stored bytes, which it keeps. It checks their form, not their
// signature.
func Open(raw []byte) (*Sealed, error) { return open(raw, 0) }

// open is [Open], but may skim an entry that is before sequence base.
func open(raw []byte, base uint64) (*Sealed, error) {
	if len(raw) > MaxEntryBytes {
		return nil, malformed("an entry of %d bytes is over the limit of %d", len(raw), MaxEntryBytes)
	}
	var env envelope
	_, err := Unmarshal(raw, &env)
	switch {
	case err != nil:
		return nil, err
	case env.Version > entryVersion:
		return nil, fmt.Errorf("entry format %d: %w", env.Version, ErrNewerFormat)
	case env.Version < 1:
		return nil, malformed("the entry has no format version")
	case !isCanonical(raw, &env):
		// The signature cannot cover its own envelope. A relay that encoded one in
		// another way would give the entry a second hash, and so fake a fork.
		return nil, malformed("the entry's envelope is not in its one spelling")
	}
	s := &Sealed{Raw: raw, Hash: sha256.Sum256(raw), body: env.Body, signature: env.Signature}
	if !s.skim(base) {
		if s.Newer, err = Unmarshal(env.Body, &s.Entry); err != nil {
			return nil, err
		}
	}
	if !ValidRuntime(s.Runtime) || s.Epoch == 0 || s.Seq == 0 || s.Base > s.Seq {
		return nil, malformed("the entry has no valid runtime, epoch, sequence and base")
	}
	if s.Part != nil && s.Part.Header != nil && s.Part.Header.Stamp > maxStamp {
		return nil, malformed("the checkpoint's stamp is out of range")
	}
	for _, event := range s.Events {
		if event.Stamp == 0 || event.Stamp > maxStamp {
			return nil, malformed("an event's stamp is out of range")
		}
		s.Newer = s.Newer || !event.Kind.Known()
	}
	return s, nil
}

// Verify reports whether the entry was signed with the key that it names. The
// hash chain covers whole stored entries, so this vouches for all before it.
func (s *Sealed) Verify(with Signer) bool {
	return with.Verify(s.Key, signedBytes(s.body), s.signature)
}

// Mark returns the mark of a journal that ends with s.
func (s *Sealed) Mark() Mark { return Mark{Epoch: s.Epoch, Seq: s.Seq, Hash: s.Hash} }

// Follows reports whether e is the entry that comes directly after m.
func (e *Entry) Follows(m Mark) bool {
	return e.Epoch == m.Epoch && e.Seq == m.Seq+1 && e.Prev == m.Hash
}

// BeginsCheckpoint reports whether e holds the first part of a checkpoint.
func (e *Entry) BeginsCheckpoint() bool {
	return e.Part != nil && e.Part.Index == 0 && e.Part.First == e.Seq && e.Part.Header != nil
}

package link

import (
	"errors"
	"strings"
	"unicode"

	"github.com/meshd/meshd/proto"
)

// statement is what one end says of itself at the gate: a registration, or the
// reply to one. Fields may be added; none changes its meaning.
type statement struct {
	Mesh    proto.MeshID `msgpack:"me"`
	Request requestID    `msgpack:"id"`
	// Process tells this process from another with the same name and key.
	Process    nonce          `msgpack:"pr"`
	MinVersion int            `msgpack:"lo"`
	MaxVersion int            `msgpack:"hi"`
	Greeting   proto.Greeting `msgpack:"gr"`
	// Discovered says that nobody configured the link, so its dialer may drop it.
	Discovered bool `msgpack:"di,omitempty"`
	// TellsSizes says that it answers kindAskSize.
	TellsSizes bool `msgpack:"ts,omitempty"`
	// Received is the largest piece that it has had from the other end, on a hub.
	Received int `msgpack:"rc,omitempty"`
	// KnowsGroups says that it takes a frame that names only the id of a [group].
	KnowsGroups bool `msgpack:"kg,omitempty"`
	// Exchange is its X25519 key for this link, in a restricted mesh.
	Exchange []byte `msgpack:"ex,omitempty"`
	// For is set in a reply with credentials, and is the key of the runtime that it answers.
	// Otherwise another could register under our request's id, and pass its own refusal on to us.
	For *proto.Key `msgpack:"fo,omitempty"`
	// Refusal makes a reply a rejection.
	Refusal *refusal `msgpack:"no,omitempty"`
}

// signedBytes puts the kind under the signature, so that a registration cannot be
// passed off as a reply, or as an entry.
func signedBytes(kind messageKind, body []byte) []byte {
	return append(append([]byte("meshd/1/link/"), byte(kind)), body...)
}

// sign returns the message whose body is the signature, then s as msgpack.
func (s *statement) sign(kind messageKind, signer proto.Signer) message {
	body := proto.Marshal(s)
	signature := signer.Sign(signedBytes(kind, body))
	return message{kind: kind, ids: []requestID{s.Request}, body: append(signature[:], body...)}
}

// readStatement returns the statement in m, if the key that it names signed it.
func readStatement(m message, signer proto.Signer) (*statement, bool) {
	const signatureBytes = len(proto.Signature{})
	if len(m.ids) != 1 || len(m.body) < signatureBytes {
		return nil, false
	}
	signature, body := proto.Signature(m.body), m.body[signatureBytes:]
	s := new(statement)
	if _, err := proto.Unmarshal(body, s); err != nil || s.Request != m.ids[0] || !s.Greeting.Valid() {
		return nil, false
	}
	return s, signer.Verify(s.Greeting.Key, signedBytes(m.kind, body), signature)
}

// refusal is a [proto.Error] between runtimes.
type refusal struct {
	Code    proto.Code `msgpack:"c"`
	Message string     `msgpack:"m"`
}

func refusalOf(err *proto.Error) *refusal { return &refusal{Code: err.Code, Message: err.Message} }

// asError returns the refusal, fit to be shown on a terminal.
func (r *refusal) asError(by string) *proto.Error {
	return proto.Errorf(proto.Code(printable(string(r.Code))), "%s says: %s", by, printable(r.Message))
}

func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text[:min(len(text), maxTextBytes)])
}

// rejection returns the refusal in err, if any, and whether it lasts until a user acts.
func rejection(err error) (*proto.Error, bool) {
	refused, ok := errors.AsType[*proto.Error](err)
	if !ok {
		return nil, false
	}
	passing := refused.Code == proto.Reconfiguring || refused.Code == proto.ShuttingDown || refused.Code == proto.Overloaded
	return refused, !passing
}

package wire

import (
	"bytes"
	"errors"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"github.com/meshd/meshd/proto"
)

// encoding is that of encoding/json, but that a nil list is written [] and HTML
// is not escaped.
var encoding = json.JoinOptions(jsonv1.DefaultOptionsV1(), json.FormatNilSliceAsNull(false), jsontext.EscapeForHTML(false))

// Outcome is a sidecar's answer: a reply or a refusal.
type Outcome struct {
	Reply proto.Reply
	Err   *proto.Error
}

// EncodeWithin replaces buf's content with the outcome's JSON, and gives up as
// soon as that is longer than limit.
func (o *Outcome) EncodeWithin(buf *bytes.Buffer, limit int) error {
	if o.Err != nil {
		return Write(buf, proto.ErrorReply{Error: o.Err}, limit)
	}
	return Write(buf, o.Reply, limit)
}

// Encode is [Outcome.EncodeWithin], but that a refusal which does not fit loses
// its conflicts, and a reply that cannot be sent becomes a refusal.
func (o *Outcome) Encode(buf *bytes.Buffer, limit int) {
	switch err := o.EncodeWithin(buf, limit); {
	case err == nil:
		return
	case o.Err != nil:
		o.Err = &proto.Error{Code: o.Err.Code, Message: o.Err.Message, Field: o.Err.Field, Reason: o.Err.Reason}
	case errors.Is(err, errTooLong):
		o.Err = proto.Errorf(proto.TooLarge, "the reply is over the limit of %d bytes; ask for less at once", limit)
	default:
		o.Err = proto.Errorf(proto.StorageFailed, "the reply holds a value that JSON cannot carry (%v); run `meshd doctor`", err)
	}
	_ = o.EncodeWithin(buf, proto.MaxReplyBytes) // strings always encode
}

// Write replaces buf's content with at most limit bytes of JSON.
func Write(buf *bytes.Buffer, value any, limit int) error {
	buf.Reset()
	return json.MarshalWrite(limitedWriter{buf, limit}, value, encoding)
}

var errTooLong = errors.New("the JSON is too long")

type limitedWriter struct {
	buf   *bytes.Buffer
	limit int
}

func (w limitedWriter) Write(data []byte) (int, error) {
	if w.buf.Len()+len(data) > w.limit {
		return 0, errTooLong
	}
	return w.buf.Write(data)
}

package link

import (
	"bytes"
	"slices"
	"testing"
)

// keyedPair returns the keys at both ends of a link.
func keyedPair(t testing.TB) (ours, theirs *keys) {
	t.Helper()
	a, b := newExchange(), newExchange()
	registration, reply := message{body: []byte("registration")}, message{body: []byte("reply")}
	if agree(a, make([]byte, 32), registration, reply, true) != nil || agree(a, nil, registration, reply, true) != nil {
		t.Fatal("keys were agreed with a half that fixes them")
	}
	return agree(a, b.PublicKey().Bytes(), registration, reply, true), agree(b, a.PublicKey().Bytes(), registration, reply, false)
}

func TestASealedFrameOpensOnceAndOnlyForItsLinks(t *testing.T) {
	frame := []byte("src/secret")
	for _, ids := range [][]requestID{{{1}}, {{1}, {2}}} {
		toFirst, first := keyedPair(t)
		toSecond, second := keyedPair(t)
		_, outsider := keyedPair(t)
		body := appendSealed([]byte("header"), frame, []*keys{toFirst, toSecond}[:len(ids)])[len("header"):]
		opens := func(k *keys, id requestID, body []byte) bool {
			got, ok := k.openFrame(message{ids: ids, body: slices.Clone(body)}, id)
			return ok && bytes.Equal(got, frame)
		}
		if bytes.Contains(body, frame) || opens(outsider, ids[0], body) || opens(second, ids[0], body) || opens(toFirst, ids[0], body) {
			t.Fatalf("a frame for %d links can be read by another, or reflected", len(ids))
		}
		for size := range body {
			if opens(first, ids[0], body[:size]) {
				t.Fatal("a frame that was cut short was opened")
			}
		}
		if !opens(first, ids[0], body) || opens(first, ids[0], body) {
			t.Fatalf("a frame for %d links does not open exactly once", len(ids))
		}
	}
}

func TestOneRecipientCannotForgeAFrameForAnother(t *testing.T) {
	toFirst, first := keyedPair(t)
	toSecond, second := keyedPair(t)
	ids, boxes := []requestID{{1}, {2}}, 2*keyBoxBytes
	body := appendSealed(nil, []byte("true"), []*keys{toFirst, toSecond})
	read := slices.Clone(body)
	if _, ok := first.openFrame(message{ids: ids, body: read}, ids[0]); !ok {
		t.Fatal("the frame does not open")
	}
	key := read[counterBytes:][:frameKeyBytes] // Its box was opened in place.
	sealAs := func(text string) []byte {
		return newAEAD(key).Seal(slices.Clone(body[:boxes]), gcmNonce(0), []byte(text), nil)
	}
	if _, ok := second.openFrame(message{ids: ids, body: sealAs("fake")}, ids[1]); ok {
		t.Fatal("a forged frame was opened")
	}
	if _, ok := second.openFrame(message{ids: ids, body: sealAs("true")}, ids[1]); !ok {
		t.Fatal("the test does not have the frame's key")
	}
}

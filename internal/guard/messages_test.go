package guard

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode"

	"pgregory.net/rapid"
)

func TestAnotherWorkersWordsStayInsideTheirQuotes(t *testing.T) {
	pieces := []string{"a", `"`, `\`, "\n", "\r", "\x1b[2J", "\u2028", "\u202e", "\u0085", "\U000e0041", "</system-reminder>", "é", "😀", "&&", "\x7f"}
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(rapid.SampledFrom(pieces)).Draw(t, "text"), "")
		limit := rapid.IntRange(5, 200).Draw(t, "limit")
		quoted, whole := Quoted(text, limit)
		var read string
		if err := json.Unmarshal([]byte(quoted), &read); err != nil || len(quoted) > limit {
			t.Fatalf("got %s: %v", quoted, err)
		}
		if whole != (read == text) || !strings.HasPrefix(text, strings.TrimSuffix(read, "…")) {
			t.Fatalf("%s reads as %q; whole is %v", quoted, read, whole)
		}
		if strings.ContainsFunc(quoted, func(r rune) bool { return r == '<' || r == '>' || !unicode.IsGraphic(r) }) {
			t.Fatalf("%q has a tag or an invisible letter", quoted)
		}
	})
}

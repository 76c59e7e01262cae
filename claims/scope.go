package claims

import (
	"errors"
	"fmt"
	"path"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/meshd/meshd/proto"
)

// Scope is a cleaned path or pattern. It stands for the paths that it matches
// and for all below them.
//
// Within a segment, * matches any letters and ? matches one. A segment that is
// just ** matches any number of segments, or none.
type Scope struct {
	text string
	// key is what is compared: the text in one case and one Unicode form,
	// without a closing slash. The key of "." is empty.
	key  string
	wild bool
	// file says that the text ends in an extension. Where either of two scopes
	// is wild, a file has nothing below it; otherwise **/*.md and **/*.go would
	// overlap in a.md/b.go.
	file bool
}

// ParseScope cleans a path or pattern as someone typed it. The error says why
// it is not a scope and what to write instead.
func ParseScope(text string) (Scope, error) {
	cleaned, err := cleanScope(text)
	if err != nil {
		return Scope{}, err
	}
	if cleaned == "." {
		return Scope{text: cleaned}, nil
	}
	name, directory := strings.CutSuffix(cleaned, "/")
	key := foldScope(name)
	return Scope{text: cleaned, key: key, wild: hasWildcard(key), file: !directory && hasExtension(key)}, nil
}

// String returns the cleaned scope, in the caller's letters.
func (s Scope) String() string { return s.text }

// Overlaps reports whether some path is covered by both scopes.
func (s Scope) Overlaps(o Scope) bool { return s.overlaps(o, nil) }

// sameAs reports whether s and o are one scope, however each was spelled.
func (s Scope) sameAs(o Scope) bool { return s.key == o.key && s.file == o.file }

func cleanScope(text string) (string, error) {
	cleaned := trimScope(text)
	switch {
	case cleaned == "":
		return "", errors.New(`a path is empty; give one such as "src/api", or "." for everything`)
	case len(text) > proto.MaxPathBytes:
		return "", fmt.Errorf("a path of %d bytes is over the limit of %d; name a directory above it", len(text), proto.MaxPathBytes)
	case !utf8.ValidString(cleaned):
		return "", fmt.Errorf("%.80q is not UTF-8 text; convert it first", text)
	case strings.ContainsFunc(cleaned, unicode.IsControl):
		return "", fmt.Errorf("%.80q has a control character; remove it, and give each path on its own", text)
	}
	cleaned = strings.ReplaceAll(cleaned, `\`, "/")
	// Cleaning can uncover more, as in "./ a" and "./C:/a". Other runtimes parse
	// the result again, and must find the same scope.
	for previous := ""; cleaned != previous; {
		if isAbsoluteScope(cleaned) {
			return "", fmt.Errorf("%.80q is absolute; give it relative to the repository's root", text)
		}
		previous, cleaned = cleaned, trimScope(cleanSegments(cleaned))
	}
	switch {
	case cleaned == "":
		return "", fmt.Errorf(`%.80q names only spaces; give a path such as "src/api", or "." for everything`, text)
	case cleaned == ".." || strings.HasPrefix(cleaned, "../"):
		return "", fmt.Errorf("%.80q leads out of the repository; give it relative to the repository's root", text)
	}
	return cleaned, nil
}

func trimScope(text string) string {
	const byteOrderMark = '\ufeff'
	return strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || r == byteOrderMark })
}

// isAbsoluteScope knows drive letters on every system, since all runtimes of a
// mesh must agree on what a scope is.
func isAbsoluteScope(text string) bool {
	first, _, rooted := strings.Cut(text, "/")
	if len(first) == 2 && first[1] == ':' {
		drive := unicode.ToLower(rune(first[0]))
		return 'a' <= drive && drive <= 'z'
	}
	return rooted && first == ""
}

// cleanSegments resolves dots and doubled slashes, and keeps what marks the
// result as a directory.
func cleanSegments(text string) string {
	if text == "" {
		return ""
	}
	cleaned, last := path.Clean(text), lastSegment(text)
	directory := last == "" || (last == "." || last == "..") && hasExtension(cleaned)
	switch {
	case !directory || cleaned == ".":
		return cleaned
	case len(text) == len(cleaned)+1:
		return text // already clean, and not worth a copy
	}
	return cleaned + "/"
}

// foldScope returns text itself if it is already folded. Letters fold one to
// one, so that ? matches ß as it does any other.
func foldScope(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return strings.ToLower(text)
	}
	foldLetter := func(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }
	if folded := norm.NFC.String(strings.Map(foldLetter, norm.NFD.String(text))); folded != text {
		return folded
	}
	return text
}

func hasWildcard(text string) bool {
	return strings.IndexByte(text, '*') >= 0 || strings.IndexByte(text, '?') >= 0
}

// hasExtension is true of main.go and *.md, but not of .github.
func hasExtension(text string) bool {
	name := lastSegment(text)
	dot := strings.LastIndexByte(name, '.')
	return dot > 0 && dot < len(name)-1
}

func lastSegment(text string) string { return text[strings.LastIndexByte(text, '/')+1:] }

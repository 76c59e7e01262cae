package setup

import (
	"errors"
	"regexp"
	"strings"
)

// markers are the comment lines around a block. Installed hooks have guardMarkers, so those never change.
type markers struct{ begin, end string }

var (
	guardMarkers = markers{"# >>> meshd guard: `meshd guard uninstall` removes this block\n", "# <<< meshd guard\n"}
	initMarkers  = markers{"# >>> meshd: `meshd init --undo` removes this block\n", "# <<< meshd\n"}
)

// lines returns a pattern for text with either kind of line end.
func lines(text string) string { return strings.ReplaceAll(regexp.QuoteMeta(text), "\n", `\r?\n`) }

// cut returns what is before, between and after the markers.
func (m markers) cut(text string) (before, inside, after string, found bool) {
	at := regexp.MustCompile(lines(m.begin) + `((?s:.*?))` + lines(strings.TrimSuffix(m.end, "\n")) + `(?:\r?\n|\z)`).FindStringSubmatchIndex(text)
	if at == nil {
		return text, "", "", false
	}
	return text[:at[0]], text[at[2]:at[3]], text[at[1]:], true
}

func (m markers) in(text string) bool {
	_, _, _, found := m.cut(text)
	return found
}

func (m markers) remove(text, _ string) (string, error) {
	before, _, after, found := m.cut(text)
	if !found && strings.Contains(text, strings.TrimSuffix(m.begin, "\n")) {
		return "", errors.New("it has the beginning of meshd's block and not its end; delete what is left of the block")
	}
	return before + after, nil
}

// withLineEndsOf returns added with the line ends that text has.
func withLineEndsOf(text, added string) string {
	if first, _, _ := strings.Cut(text, "\n"); strings.HasSuffix(first, "\r") {
		return strings.ReplaceAll(added, "\n", "\r\n")
	}
	return added
}

func appendLines(text, added string) string {
	if strings.TrimPrefix(text, bom) != "" && !strings.HasSuffix(text, "\n") {
		added = "\n" + added
	}
	return text + withLineEndsOf(text, added)
}

// block is some lines between markers, at the end of a file.
type block struct {
	markers
	body string
}

func (b block) text() string { return b.begin + b.body + b.end }

func (b block) add(text string) (string, error) {
	if before, _, after, found := b.cut(text); found {
		return before + withLineEndsOf(text, b.text()) + after, nil
	}
	text, err := b.remove(text, "")
	return appendLines(text, b.text()), err
}

// whole is a file that is all meshd's.
type whole string

func (w whole) in(text string) bool {
	// Another tool's git hook may well name meshd, if only in a path.
	if strings.Contains(string(w), signature) {
		return strings.Contains(text, signature)
	}
	return strings.Contains(text, "meshd")
}

// signature marks the git hooks that meshd writes whole.
const signature = "# Written by meshd."

// foreign reports whether someone has put a file of their own in its place.
func (w whole) foreign(text string) bool { return strings.TrimSpace(text) != "" && !w.in(text) }

func (w whole) add(text string) (string, error) {
	if w.foreign(text) {
		return "", errors.New("it is not meshd's, which needs that name; move it away (a git hook, to where your other hooks are), and try again")
	}
	return string(w), nil
}

func (w whole) remove(text, before string) (string, error) {
	if w.foreign(text) {
		return text, nil
	}
	return before, nil
}

// table is a TOML table, whose header is its first line.
type table string

// pattern matches the table and its subtables. A program that rewrites the file
// may put other tables between our markers, or move ours out.
func (t table) pattern() *regexp.Regexp {
	header, _, _ := strings.Cut(string(t), "]")
	keys := strings.Split(regexp.QuoteMeta(header[1:]), `\.`)
	return regexp.MustCompile(`(?m)(?:^|\A` + bom + `)[ \t]*\[\s*["']?` + strings.Join(keys, `["']?\s*\.\s*["']?`) + `["']?\s*[.\]].*\n?(?:[ \t]*[^\[#\s].*\n?)*`)
}

func (t table) in(text string) bool { return t.pattern().MatchString(text) }

func (t table) add(text string) (string, error) {
	parent, name, _ := strings.Cut(string(t[1:strings.Index(string(t), "]")]), ".")
	marked := strings.Contains(text, strings.TrimSuffix(initMarkers.begin, "\n"))
	switch {
	case strings.Contains(text, withLineEndsOf(text, string(t))), t.in(text) && !marked:
		return text, nil // It is up to date, or the user's own.
	case regexp.MustCompile(`(?m)^\s*(?:` + parent + `\s*=|(?:` + parent + `\.)?` + name + `\s*(?:=\s*\{|\.))`).MatchString(text):
		return "", errors.New("it sets " + parent + " in a form that a table cannot add to; write that as tables, like [" + parent + ".NAME]")
	}
	text, err := t.remove(text, "")
	return appendLines(text, block{initMarkers, string(t)}.text()), err
}

func (t table) remove(text, _ string) (string, error) {
	marks := regexp.MustCompile(lines(initMarkers.begin) + "|" + lines(initMarkers.end))
	if !marks.MatchString(text) {
		return text, nil
	}
	return marks.ReplaceAllString(t.pattern().ReplaceAllString(text, ""), ""), nil
}

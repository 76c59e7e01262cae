package checkout

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/meshd/meshd/proto"
)

const (
	// FromRoot begins a path that is taken from the checkout's root, as in git.
	FromRoot = ":/"
	// literal begins a path that is one name however it looks, as in git.
	literal = ":(literal)"
	// separators are what people join several paths with.
	separators = ",; \t\r\n"
)

// pattern compiles on first use, which a hook's process never comes to.
func pattern(expr string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expr) })
}

var (
	shellEscaped = pattern(`\\[\]) ]`) // no name on Windows begins with one of these
	shellEscape  = pattern(`\\(.)`)
	driveInURL   = pattern(`^/[A-Za-z]:/`)
	alternatives = pattern(`\{[^{}]*,[^{}]*\}`)
	position     = pattern(`(:\d+([-:,]\d+)*:?|#L\d+(C\d+)?(-L?\d+(C\d+)?)?|\(\d+,\d+\)|::[\w:]+)$`)
	extension    = pattern(`[^/.]\.[A-Za-z]\w*$`)
	variable     = pattern(`^(\$[A-Z{(]|%\w+%|~\w+/)`)
	gluedStars   = pattern(`[^/*]\*\*|\*\*[^/*]`)
)

// unsupported is the syntax of other tools that a scope cannot express. whole says that
// a rule looks at all of a path; the others look at the part that is not on disk.
var unsupported = []struct {
	whole bool
	form  func() *regexp.Regexp
	why   string
}{
	{true, pattern("^(\".*\"|'.*'|`.*`)$"), "has quotes around it; leave them out, and if git wrote it, use git's -z with `xargs -0`"},
	{true, pattern(`^\[\s*["'\]]`), "looks like a list, but is not a JSON list of strings; give each path on its own"},
	{true, pattern(`^[A-Za-z][\w+.-]+://`), "is a URL; give the file's path in the checkout"},
	{true, pattern(`^(!|:[!^]|:\([\w,]*exclude)|!\(`), "leaves paths out, which a claim cannot do; name the paths that you want"},
	{true, pattern(`^:\(`), "has git's pathspec magic, of which only :/ and " + literal + " are known; leave it out"},
	{false, pattern(`\||[@+*?]\(`), "is a regular expression or an extended pattern; write alternatives as {a,b}"},
	{false, pattern(`\{\w+\.\.\w+\}`), "has a range in braces; list its values, as in {1,2,3}, or use *"},
	{false, pattern(`\[([!^][^/]*|(\w-\w)+[_-]?|\d\d+)\]|\.\[\w+\]$|\*\.?\[\w+\]|\[\w+\]\*`), "has a character class; write ? for any one letter, or alternatives as {a,b}"},
}

// read adds the scopes that one typed path stands for.
func (r *reader) read(typed string) error {
	text := strings.TrimSpace(strings.TrimPrefix(typed, "\ufeff"))
	if list, ok := List(text); ok {
		for _, item := range list {
			if err := r.read(item); err != nil {
				return err
			}
		}
		return nil
	}
	text, isLiteral := strings.CutPrefix(text, literal)
	base, name, err := r.spell(text)
	switch {
	case err != nil:
		return err
	case len(name) > proto.MaxPathBytes:
		return fmt.Errorf("a path of %d bytes is over the limit of %d; name a directory above it", len(name), proto.MaxPathBytes)
	case isLiteral || exists(join(base, name)):
		return r.place(base, name)
	}
	names, ok := expand(base, name)
	if !ok {
		return fmt.Errorf("%.200q stands for more than %d paths; use a wildcard, or name their directory", text, proto.MaxPaths)
	}
	for _, name := range names {
		meant, why := r.interpret(base, name)
		if why != "" {
			return fmt.Errorf("%.200q %s. If it is one file's name, put %s before it", text, why, literal)
		}
		if err := r.place(base, meant); err != nil {
			return err
		}
	}
	return nil
}

// List returns the items of a JSON list of strings, which models often send as one string.
func List(text string) (items []string, ok bool) {
	ok = strings.HasPrefix(text, "[") && json.Unmarshal([]byte(text), &items) == nil
	return items, ok && len(items) > 0
}

// spell returns a path with slashes, and the directory that it is taken from.
func (r *reader) spell(text string) (base, name string, err error) {
	if shellEscaped().MatchString(text) {
		text = shellEscape().ReplaceAllString(text, "$1")
	}
	name = strings.ReplaceAll(text, `\`, "/")
	switch {
	case strings.HasPrefix(name, FromRoot):
		base = r.dir
		if r.home != nil {
			base = r.home.Root
		}
		return base, cmp.Or(name[len(FromRoot):], "."), nil
	case name == "~" || strings.HasPrefix(name, "~/"): // no shell expands it in --to-holder=~/shop, or between quotes
		home, err := os.UserHomeDir()
		if err != nil {
			return "", "", fmt.Errorf("~ cannot be expanded: %w; write the path in full", err)
		}
		name = filepath.ToSlash(home) + name[1:]
	case strings.HasPrefix(name, "file:/"):
		var ok bool
		if name, ok = FromURL(name); !ok {
			return "", "", fmt.Errorf("%.200q is not the URL of a file on this machine; give the file's path", text)
		}
	}
	return r.dir, name, nil
}

// FromURL returns the path that a file: URL names, unless that is on another machine.
func FromURL(text string) (string, bool) {
	address, err := url.Parse(text)
	if err != nil || address.Scheme != "file" || address.Host != "" && address.Host != "localhost" || address.RawQuery != "" {
		return "", false
	}
	if driveInURL().MatchString(address.Path) {
		return address.Path[1:], true
	}
	return address.Path, true
}

// split cuts name after its longest run of directories that exist. Whatever those are
// called, they are meant literally.
func split(base, name string) (onDisk, rest string) {
	for i := len(name) - 1; i >= 0; i-- {
		if name[i] == '/' && exists(join(base, name[:i+1])) {
			return name[:i+1], name[i+1:]
		}
	}
	return "", name
}

// expand writes out braces, as in *.{ts,tsx}, unless they give too many names.
func expand(base, name string) (names []string, ok bool) {
	onDisk, rest := split(base, name)
	for queue := []string{rest}; len(queue) > 0; queue = queue[1:] {
		text := queue[0]
		at := alternatives().FindStringIndex(text)
		if at == nil {
			names = append(names, onDisk+text)
			continue
		}
		for choice := range strings.SplitSeq(text[at[0]+1:at[1]-1], ",") {
			queue = append(queue, text[:at[0]]+strings.TrimSpace(choice)+text[at[1]:])
		}
		if len(names)+len(queue)-1 > proto.MaxPaths {
			return nil, false
		}
	}
	return names, true
}

// interpret returns what was meant by a name that may not be on disk, or why it is refused.
func (r *reader) interpret(base, name string) (meant, why string) {
	there := func(name string) bool { return name != "" && exists(join(base, name)) }
	if there(name) {
		return name, ""
	}
	_, rest := split(base, name)
	for _, rule := range unsupported {
		if rule.whole && rule.form().MatchString(name) || !rule.whole && rule.form().MatchString(rest) {
			return "", rule.why
		}
	}
	file := position().ReplaceAllString(name, "")
	if strings.ContainsAny(rest, separators) && !there(file) {
		switch parts, paths := listed(file, there); {
		case len(parts) > 1 && paths == len(parts):
			return "", "looks like several paths; give each on its own"
		case strings.ContainsAny(rest, ",;") || slices.ContainsFunc(parts, there) || paths > 1 || len(parts) > 1 && strings.Contains(parts[len(parts)-1], "/"):
			r.warnf("%q is taken as one name; if it is several paths, give each on its own", name)
		}
	}
	switch {
	case file != name && (there(file) || extension().MatchString(file)):
		r.warnf("%q is taken as the whole file %q", name, file)
		return file, ""
	case path.Base(name) == "...": // as Go names a directory and all below it
		return cmp.Or(strings.TrimSuffix(name, "..."), "."), ""
	case gluedStars().MatchString(rest):
		r.warnf("in %q, ** matches within one name only; for any depth, give it a segment of its own, as in **/*.go", name)
	case variable().MatchString(name):
		r.warnf("%q is taken as it is written: no shell has expanded it", name)
	case strings.Contains(rest, "[") && matchesAsClass(base, name):
		r.warnf("the brackets in %q are taken as part of a name; for a choice of letters, write {a,b}", name)
	default:
		r.warnOfNearMiss(base, name, there)
	}
	return name, ""
}

// listed splits name as a list, and counts the parts that look like whole paths.
func listed(name string, there func(string) bool) (parts []string, paths int) {
	parts = strings.FieldsFunc(name, func(r rune) bool { return strings.ContainsRune(separators, r) })
	for _, part := range parts {
		if there(part) || extension().MatchString(part) || strings.HasSuffix(part, "/") || strings.Contains(part, "*") {
			paths++
		}
	}
	return parts, paths
}

// matchesAsClass reports whether a shell would find files for name.
func matchesAsClass(base, name string) bool {
	onDisk, rest := split(base, name)
	matches, _ := fs.Glob(os.DirFS(join(base, onDisk)), rest)
	return len(matches) > 0
}

// warnOfNearMiss warns of a name that is not on disk if it is a common slip for one that is.
func (r *reader) warnOfNearMiss(base, name string, there func(string) bool) {
	onDisk, _ := split(base, name)
	others := []string{strings.TrimRight(name, ".:")}
	if onDisk == "" {
		// A mention of a file in a prompt, and the two sides of a diff.
		others = append(others, strings.TrimPrefix(name, "@"), strings.TrimPrefix(name, "a/"), strings.TrimPrefix(name, "b/"))
	}
	if i := slices.IndexFunc(others, there); i >= 0 {
		r.warnf("%q does not exist, and is taken as a file yet to be made; did you mean %q?", name, others[i])
	} else if dir := path.Dir(name); r.home != nil && onDisk == "" && dir != "." && exists(join(r.home.Root, name)) {
		r.warnf("%q is taken from the current directory, where it does not exist; from the checkout's root it is %q", name, FromRoot+name)
	}
}

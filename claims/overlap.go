package claims

import (
	"slices"
	"strings"
)

// anySegments is the segment that matches any number of segments.
const anySegments = "**"

// usualSegments sizes the buffers that keep a comparison off the heap.
const usualSegments = 16

// overlaps reports whether some path is covered by both scopes. It takes time
// in proportion to the product of their lengths at worst, and says no once work
// has run out.
func (s Scope) overlaps(o Scope, work *meter) bool {
	if !work.spend(2 + min(len(s.key), len(o.key))/32) {
		return false
	}
	if !s.wild && !o.wild {
		return keyWithin(s.key, o.key) || keyWithin(o.key, s.key)
	}
	if s.file && o.file && !work.segmentsMeet(lastSegment(s.key), lastSegment(o.key)) {
		return false // the usual answer, without splitting either
	}
	if name, anywhere := strings.CutPrefix(s.key, anySegments+"/"); anywhere && o.file && !o.wild && !strings.Contains(name, "/") {
		// The usual pattern, as in **/*.go or **/testdata.
		return s.file || work.meetsAnyIn(o.key, name)
	}
	var a, b [usualSegments]string
	return globsMeet(s.appendGlob(a[:0], work), o.appendGlob(b[:0], work), anySegments, work.segmentsMeet)
}

func (m *meter) meetsAnyIn(key, name string) bool {
	for segment := range strings.SplitSeq(key, "/") {
		if m.segmentsMeet(segment, name) {
			return true
		}
	}
	return false
}

// covers reports whether whatever overlaps part also overlaps s. It may say no
// to an unusual pair of which that is true, but never errs the other way.
func (s Scope) covers(part Scope, work *meter) bool {
	if !work.spend(2 + min(len(s.key), len(part.key))/32) {
		return false
	}
	if s.sameAs(part) {
		return true
	}
	if !s.wild && !part.wild {
		return !s.file && keyWithin(part.key, s.key)
	}
	if !part.wild {
		work.spend(len(part.key) / 2)
		// Between scopes without wildcards nothing is a file: v1.2/a.go overlaps
		// both v1.2 and v1.2/a.go/b, and so s must.
		part = Scope{key: upToFirstExtension(part.key)}
	}
	var a, b [usualSegments]string
	return globMatches(s.appendGlob(a[:0], work), part.appendGlob(b[:0], work), anySegments, work.segmentCovers)
}

// keyWithin reports whether key is outer or lies below it.
func keyWithin(key, outer string) bool {
	rest, ok := strings.CutPrefix(key, outer)
	return ok && (outer == "" || rest == "" || rest[0] == '/')
}

func upToFirstExtension(key string) string {
	for i := range len(key) {
		if key[i] == '/' && hasExtension(key[:i]) {
			return key[:i]
		}
	}
	return key
}

// appendGlob appends the segments of a pattern for all that s covers when a
// wildcard is involved.
func (s Scope) appendGlob(glob []string, work *meter) []string {
	for rest := s.key; rest != ""; {
		var segment string
		segment, rest, _ = strings.Cut(rest, "/")
		glob = append(glob, segment)
	}
	if !s.file {
		glob = append(glob, anySegments)
	}
	// A glob that outgrows its buffer costs an allocation too.
	work.spend(5*len(glob) + 5*max(0, len(glob)-usualSegments))
	return glob
}

// segmentsMeet reports whether some name matches both a and b.
func (m *meter) segmentsMeet(a, b string) bool {
	if !m.spend(3 + min(len(a), len(b))/4) {
		return false
	}
	if a == b {
		return true
	}
	// Most pairs differ before the first wildcard or after the last.
	isWild := func(c byte) bool { return c == '*' || c == '?' }
	for i := 0; i < min(len(a), len(b)) && !isWild(a[i]) && !isWild(b[i]); i++ {
		if a[i] != b[i] {
			return false
		}
	}
	for i, j := len(a)-1, len(b)-1; min(i, j) >= 0 && !isWild(a[i]) && !isWild(b[j]); i, j = i-1, j-1 {
		if a[i] != b[j] {
			return false
		}
	}
	if suffix, ok := strings.CutPrefix(a, "*"); ok && !hasWildcard(suffix) && !hasWildcard(b) {
		return strings.HasSuffix(b, suffix)
	}
	m.spend(12 + len(a) + len(b))
	return globsMeet([]rune(a), []rune(b), '*', func(x, y rune) bool { return m.spend(2) && (x == y || x == '?' || y == '?') })
}

// segmentCovers reports whether outer matches every name that inner does.
func (m *meter) segmentCovers(outer, inner string) bool {
	return inner != anySegments && m.spend(6+len(outer)+len(inner)) &&
		globMatches([]rune(outer), []rune(inner), '*', func(x, y rune) bool { return m.spend(2) && (x == y || x == '?' && y != '*') })
}

// globsMeet reports whether some sequence matches both a and b. It serves for
// the letters of a segment and for the segments of a path: star matches any run
// of elements, and meet says whether two others can match the same one.
func globsMeet[E comparable](a, b []E, star E, meet func(E, E) bool) bool {
	switch {
	case !slices.Contains(b, star):
		return globMatches(a, b, star, meet)
	case !slices.Contains(a, star):
		return globMatches(b, a, star, meet)
	}
	// Each side's stars can swallow the other's middle, so only the ends matter.
	for i := 0; a[i] != star && b[i] != star; i++ {
		if !meet(a[i], b[i]) {
			return false
		}
	}
	for i, j := len(a)-1, len(b)-1; a[i] != star && b[j] != star; i, j = i-1, j-1 {
		if !meet(a[i], b[j]) {
			return false
		}
	}
	return true
}

// globMatches reports whether glob matches all of subject. After a mismatch it
// lengthens only the latest star's run, which can absorb whatever an earlier
// star could; that keeps it quadratic.
func globMatches[E comparable](glob, subject []E, star E, accepts func(E, E) bool) bool {
	// What follows the last star has only one place to match.
	for len(glob) > 0 && len(subject) > 0 && glob[len(glob)-1] != star {
		if !accepts(glob[len(glob)-1], subject[len(subject)-1]) {
			return false
		}
		glob, subject = glob[:len(glob)-1], subject[:len(subject)-1]
	}
	g, afterStar, runEnd := 0, -1, 0
	for s := 0; s < len(subject); {
		switch {
		case g == len(glob)-1 && glob[g] == star:
			return true
		case g < len(glob) && glob[g] == star:
			g++
			afterStar, runEnd = g, s
		case g < len(glob) && accepts(glob[g], subject[s]):
			g, s = g+1, s+1
		case afterStar >= 0:
			runEnd++
			g, s = afterStar, runEnd
		default:
			return false
		}
	}
	for g < len(glob) && glob[g] == star {
		g++
	}
	return g == len(glob)
}

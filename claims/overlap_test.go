package claims

import (
	"math/big"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"
)

// Any two of scopeSegments that match one name match one of scopeNames, and two
// scopes of three segments that share a path share one of five at most. So a
// search of those paths decides whether two random scopes overlap.
var (
	scopeSegments = []string{"a", "b", "ab", "a.x", "b.y", "a", "a.x", "*", "?", "a*", "*b", "a?", "*.x", "*.y", "**", "**"}
	scopeNames    = []string{"a", "b", "ab", "a.x", "a.y", "b.y"}
)

func randomScope(t testing.TB, random *rand.Rand, from []string, depth int) Scope {
	segments := []string{"."}
	for range max(random.IntN(depth+1), random.IntN(depth+1)) {
		segments = append(segments, from[random.IntN(len(from))])
	}
	if random.IntN(5) == 0 {
		segments = append(segments, "")
	}
	return mustParseScope(t, strings.Join(segments, "/"))
}

// sequencesOf returns every sequence of 1 to longest elements.
func sequencesOf(elements []string, longest int) (all [][]string) {
	level := [][]string{nil}
	for range longest {
		var next [][]string
		for _, sequence := range level {
			for _, element := range elements {
				next = append(next, append(slices.Clone(sequence), element))
			}
		}
		all, level = append(all, next...), next
	}
	return all
}

// coversPathByDefinition shares no code with what it checks.
func coversPathByDefinition(glob, names []string, below bool) bool {
	switch {
	case len(glob) == 0:
		return below || len(names) == 0
	case glob[0] == "**":
		return coversPathByDefinition(glob[1:], names, below) || len(names) > 0 && coversPathByDefinition(glob, names[1:], below)
	case len(names) == 0:
		return false
	}
	matches, _ := path.Match(glob[0], names[0])
	return matches && coversPathByDefinition(glob[1:], names[1:], below)
}

func setOfCovered(glob []string, paths [][]string, below bool) *big.Int {
	set := new(big.Int)
	for i, names := range slices.Backward(paths) {
		if coversPathByDefinition(glob, names, below) {
			set.SetBit(set, i, 1)
		}
	}
	return set
}

func TestOverlapAgreesWithASearchOfAllPaths(t *testing.T) {
	type subject struct {
		Scope
		// The paths covered if neither scope of a pair has a wildcard, and otherwise.
		plain, withWildcard *big.Int
	}
	random, paths := rand.New(rand.NewPCG(1, 2)), sequencesOf(scopeNames, 5)
	var subjects []subject
	for range 250 {
		s := randomScope(t, random, scopeSegments, 3)
		glob := slices.DeleteFunc(strings.Split(s.String(), "/"), func(name string) bool { return name == "" || name == "." })
		file := len(path.Ext(s.String())) > 1
		subjects = append(subjects, subject{s, setOfCovered(glob, paths, true), setOfCovered(glob, paths, !file)})
	}
	outcomes := map[bool]int{}
	for _, a := range subjects {
		for _, b := range subjects {
			shared := new(big.Int).And(a.plain, b.plain)
			if strings.ContainsAny(a.String()+b.String(), "*?") {
				shared.And(a.withWildcard, b.withWildcard)
			}
			want := shared.Sign() != 0
			if outcomes[want]++; a.overlaps(b.Scope, nil) != want {
				t.Fatalf("%q overlaps %q = %t", a, b, !want)
			}
		}
	}
	if min(outcomes[true], outcomes[false]) < 10_000 {
		t.Errorf("the pairs are lopsided: %v", outcomes)
	}
}

func TestEveryShortSegmentAgreesWithASearchOfAllNames(t *testing.T) {
	var names [][]string
	for _, letters := range sequencesOf([]string{"a", "é"}, 6) {
		names = append(names, []string{strings.Join(letters, "")})
	}
	var segments []string
	var matched []*big.Int
	for _, letters := range sequencesOf([]string{"a", "é", "*", "?"}, 4) {
		if segment := strings.Join(letters, ""); segment != "**" {
			segments, matched = append(segments, segment), append(matched, setOfCovered([]string{segment}, names, false))
		}
	}
	for i, a := range segments {
		for j, b := range segments {
			shared := new(big.Int).And(matched[i], matched[j])
			if want := shared.Sign() != 0; (*meter)(nil).segmentsMeet(a, b) != want {
				t.Fatalf("%q meets %q = %t", a, b, !want)
			}
			if (*meter)(nil).segmentCovers(a, b) && shared.Cmp(matched[j]) != 0 {
				t.Fatalf("%q is said to cover %q", a, b)
			}
		}
	}
}

// A matcher that backtracks into every star would not finish these.
func TestHostilePatternsAreDecided(t *testing.T) {
	for _, c := range [][2]string{
		{strings.Repeat("*a", 500) + "*b*", strings.Repeat("a", 1024)},
		{"*" + strings.Repeat("?", 500) + "b*", strings.Repeat("a", 1024)},
		{strings.Repeat("**/a/", 200) + "b/**/*.x", strings.Repeat("a/", 500) + "a.x"},
		{"**/" + strings.Repeat("*/", 250) + "b/**/*.x", strings.Repeat("?a/", 340) + "a.x"},
	} {
		a, b := mustParseScope(t, c[0]), mustParseScope(t, c[1])
		var x index[int]
		x.add(a, 0)
		x.add(mustParseScope(t, c[0]+"y"), 1)
		if a.overlaps(b, nil) || b.overlaps(a, nil) || a.covers(b, nil) || len(slices.Collect(x.overlapping(b, noValue, nil))) > 0 {
			t.Errorf("%.20q… is said to overlap %.20q…", a, b)
		}
	}
}

func TestAScopeCoversItsParts(t *testing.T) {
	for _, c := range []struct {
		whole, part string
		covers      bool
	}{
		{"src/*.go", "SRC/*.go", true},
		{"a.go", "a.go", true},
		{".", "**/*.md", true},
		{"**", "a.go", true},
		{"src", "src/api/user.go", true},
		{"src", "src/**/*.go", true},
		{"src/**", "src/a.go", true},
		{"src/**", "src", true},
		{"src/*", "src/api/user.go", true},
		{"**/*.go", "src/*_test.go", true},
		{"api/v1.2/", "api/v1.2/x.go", true},
		{"src/api", "src", false},
		{"app", "apps", false},
		{"src/*", "src/**/a.go", false},
		{"src/?.go", "src/*.go", false},
		// The part overlaps **/*.go, and the whole does not.
		{"api/v1.2", "api/v1.2/x.go", false},
		// The part overlaps src/a.go/b, and the whole does not.
		{"src/*.go", "src/a.go", false},
	} {
		if got := mustParseScope(t, c.whole).covers(mustParseScope(t, c.part), nil); got != c.covers {
			t.Errorf("%q covers %q = %t", c.whole, c.part, got)
		}
	}
}

func TestWhatOverlapsAPartOverlapsTheWhole(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	covered := 0
	for range 10 {
		scopes := make([]Scope, 120)
		for i := range scopes {
			scopes[i] = randomScope(t, random, scopeSegments, 3)
		}
		covered += checkScopeLaws(t, scopes)
	}
	if covered < 10_000 {
		t.Errorf("only %d pairs had one scope cover the other", covered)
	}
}

// checkScopeLaws returns in how many pairs one scope covers the other.
func checkScopeLaws(t *testing.T, scopes []Scope) (covered int) {
	t.Helper()
	overlap := make([][]bool, len(scopes))
	for i, a := range scopes {
		for _, b := range scopes {
			overlap[i] = append(overlap[i], a.overlaps(b, nil))
		}
		if !overlap[i][i] || !a.covers(a, nil) {
			t.Fatalf("%q does not overlap and cover itself", a)
		}
	}
	for i, whole := range scopes {
		for j, part := range scopes {
			if overlap[i][j] != overlap[j][i] {
				t.Fatalf("%q and %q overlap one way only", whole, part)
			}
			if !whole.covers(part, nil) {
				continue
			}
			covered++
			for k, other := range scopes {
				if overlap[j][k] && !overlap[i][k] {
					t.Fatalf("%q is said to cover %q, but only the part overlaps %q", whole, part, other)
				}
			}
		}
	}
	return covered
}

package claims

import (
	"os"
	"strings"
	"testing"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/meshd/meshd/proto"
)

func mustParseScope(t testing.TB, text string) Scope {
	t.Helper()
	s, err := ParseScope(text)
	if err != nil {
		t.Fatalf("ParseScope(%q): %v", text, err)
	}
	return s
}

type scopeCase struct{ first, second, result string }

func readScopeCases(t testing.TB) (cases []scopeCase) {
	t.Helper()
	data, err := os.ReadFile("testdata/scopes.tsv")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(data)) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		fields := strings.Split(strings.TrimRight(line, "\r\n"), "\t")
		if len(fields) != 3 {
			t.Fatalf("the case %q does not have three fields", line)
		}
		cases = append(cases, scopeCase{fields[0], fields[1], fields[2]})
	}
	if len(cases) == 0 {
		t.Fatal("there are no cases")
	}
	return cases
}

func TestScopeCases(t *testing.T) {
	for _, c := range readScopeCases(t) {
		got := "refused"
		if first, err := ParseScope(c.first); err == nil {
			second := mustParseScope(t, c.second)
			if first.overlaps(second, nil) != second.overlaps(first, nil) {
				t.Errorf("%q and %q overlap one way only", c.first, c.second)
			}
			if got = "apart"; first.overlaps(second, nil) {
				got = "overlap"
			}
		}
		if got != c.result {
			t.Errorf("%q and %q: %s, want %s", c.first, c.second, got, c.result)
		}
	}
}

func TestAScopeIsCleanedAndKeepsItsLetters(t *testing.T) {
	for typed, want := range map[string]string{
		"./src//api/":        "src/api/",
		`src\Api\`:           "src/Api/",
		"src/x/../api":       "src/api",
		"\ufeff src/api\r\n": "src/api",
		"my docs/ plan.md":   "my docs/ plan.md",
		"Cafe\u0301":         "Cafe\u0301",
		"./":                 ".",
		"src/../":            ".",
		"src/.":              "src",
		"api/v1.2/.":         "api/v1.2/",
		"api/v1.2/x/..":      "api/v1.2/",
		"./ src /.":          "src",
		"src/**/*.go":        "src/**/*.go",
	} {
		if got := mustParseScope(t, typed); got.String() != want || got != mustParseScope(t, want) {
			t.Errorf("%q is cleaned to %#v, want %q", typed, got, want)
		}
	}
}

func TestARefusedScopeIsToldTheCause(t *testing.T) {
	longest := strings.Repeat("a", proto.MaxPathBytes)
	mustParseScope(t, longest)
	for typed, cause := range map[string]string{
		" ":           "is empty",
		"./ /.":       "only spaces",
		longest + "a": "over the limit",
		"a\xff":       "not UTF-8",
		"a\nb":        "control character",
		"a\x00":       "control character",
		"a\x1b[2J":    "control character",
		"a\u009b2J":   "control character",
		"/":           "is absolute",
		`\a`:          "is absolute",
		"d:":          "is absolute",
		"../":         "leads out",
		"./ ../a":     "leads out",
	} {
		_, err := ParseScope(typed)
		if err == nil || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), "; ") {
			t.Errorf("ParseScope(%.20q) = %v, want %q and a next step", typed, err, cause)
		} else if strings.ContainsFunc(err.Error(), unicode.IsControl) {
			t.Errorf("the error %q is not safe on a terminal", err)
		}
	}
}

func TestScopesAreTheSameWhenTheyMeanTheSame(t *testing.T) {
	for _, c := range []struct {
		a, b string
		same bool
	}{
		{"src/api", "./SRC/api/", true},
		{"caf\u00e9", "CAFE\u0301", true},
		{".", "a/..", true},
		{"src/*", "src/*/", true},
		{"api/v1.2", "api/v1.2/", false},
		{"src", "src/api", false},
		{"src/*.go", "src/a.go", false},
	} {
		if got := mustParseScope(t, c.a).sameAs(mustParseScope(t, c.b)); got != c.same {
			t.Errorf("%q sameAs %q = %t", c.a, c.b, got)
		}
	}
}

func TestACleanScopeSharesItsText(t *testing.T) {
	for _, text := range []string{"src/api/user.go", "src/api/", "**/*.md", "."} {
		if allocs := testing.AllocsPerRun(10, func() { mustParseScope(t, text) }); allocs > 0 {
			t.Errorf("parsing %q allocates %v times", text, allocs)
		}
	}
}

func FuzzScope(f *testing.F) {
	for _, c := range readScopeCases(f) {
		f.Add(c.first, c.second, "**/*.md")
	}
	f.Add("src/**", "src/a.go", "src/a.go/b")
	f.Add(strings.Repeat("./ ", 340)+"a", strings.Repeat("\ufb2c", 341), strings.Repeat("a/", 512))
	f.Add("*"+strings.Repeat("a", 500)+"b", strings.Repeat("a", 1024), strings.Repeat("**/", 341))
	f.Fuzz(func(t *testing.T, first, second, third string) {
		var scopes []Scope
		for _, text := range []string{first, second, third} {
			if s, err := ParseScope(text); err == nil {
				checkParsedScope(t, text, s)
				scopes = append(scopes, s)
			}
		}
		checkScopeLaws(t, scopes)
		var x index[int]
		for i, s := range scopes {
			x.add(s, i)
		}
		for _, s := range scopes {
			checkIndexAgainstScan(t, &x, s, scopes, func(int) bool { return true })
		}
	})
}

func checkParsedScope(t *testing.T, text string, s Scope) {
	t.Helper()
	if again, err := ParseScope(s.String()); err != nil || again != s {
		t.Fatalf("%q is %#v, which is read again as %#v, %v", text, s, again, err)
	}
	// Folding can spell a letter with three, and makes nothing else longer.
	if len(s.text) > len(text) || len(s.key) > 3*len(text) {
		t.Fatalf("%q grew to %#v", text, s)
	}
	// Normalizing breaks up runs of more than 30 accents, which changes the text.
	if other := norm.NFD.String(s.text); !strings.Contains(other, norm.GraphemeJoiner) {
		if o, err := ParseScope(other); err == nil && !o.sameAs(s) {
			t.Fatalf("%+q differs from its decomposed form %+q", s, o)
		}
	}
}

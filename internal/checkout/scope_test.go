//go:build unix

package checkout

import (
	"slices"
	"strings"
	"testing"
)

func TestTypedPathsAreUnderstoodRefusedOrWarnedOf(t *testing.T) {
	s := newSandbox(t, `ln -s app link; mkdir cache; git clone -q app app/other; cd app
		git worktree add -q .claude/wt; git worktree add -q ../sibling
		mkdir -p src/v1.2 website/docs 'app/[id]' '{{a,b}}' 'My Docs'; touch AGENTS.md Makefile go.mod 'a, b.txt' 'x.go:12' '!important.md'
		ln -s AGENTS.md CLAUDE.md; ln -s CLAUDE.md GEMINI.md; ln -s website/docs docs; ln -s TODO.md PLAN.md; ln -s ../cache cache; ln -s loop loop`)
	t.Setenv("HOME", s.dir)
	type outcome struct{ scopes, warning, refusal string }
	is := func(scopes ...string) outcome { return outcome{scopes: strings.Join(scopes, " + ")} }
	warned := func(scope, warning string) outcome { return outcome{scopes: scope, warning: warning} }
	refused := func(refusal string) outcome { return outcome{refusal: refusal} }
	check := func(dir string, cases map[string]outcome) {
		t.Helper()
		for typed, want := range cases {
			scopes, warnings, err := Scopes(s.path(dir), []string{typed})
			got := outcome{scopes: strings.Join(scopes, " + "), warning: strings.Join(warnings, "\n")}
			if err != nil {
				got.refusal = err.Error()
			}
			says := func(got, want string) bool { return strings.Contains(got, want) && (got == "") == (want == "") }
			if got.scopes != want.scopes || !says(got.warning, want.warning) || !says(got.refusal, want.refusal) {
				t.Errorf("%q in %s:\n got %+v\nwant %+v", typed, dir, got, want)
			}
		}
	}

	check("link/src", map[string]outcome{
		".":                        is("src/"),
		"..":                       is("."),
		"v1.2":                     is("src/v1.2/"),
		"new.d/":                   is("src/new.d/"),
		`v1.2\a.go`:                is("src/v1.2/a.go"),
		"**/*.go":                  is("src/**/*.go"),
		":/seat/release":           is("seat/release"),
		":/":                       is("."),
		"~/app/a.md":               is("a.md"),
		"./~/a.go":                 is("src/~/a.go"),
		"~$lock.docx":              is("src/~$lock.docx"),
		"\ufeffa.go\r":             is("src/a.go"),
		s.path("link"):             is("."),
		s.path("link/src/new.go"):  is("src/new.go"),
		"":                         is(""), // for the sidecar to refuse, and never the whole directory
		"src/a.go":                 warned("src/src/a.go", `":/src/a.go"`),
		"~":                        refused("outside the checkout"),
		"../..":                    refused("outside the checkout"),
		s.path("app2/a.go"):        refused("outside the checkout"),
		`"caf\303\251.go"`:         refused("quotes"),
		strings.Repeat("a/", 1000): refused("over the limit"),
	})

	check("app", map[string]outcome{
		"CLAUDE.md":              is("AGENTS.md", "CLAUDE.md"),
		"GEMINI.md":              is("AGENTS.md", "GEMINI.md", "CLAUDE.md"),
		"PLAN.md":                is("TODO.md", "PLAN.md"),
		"docs":                   is("website/docs/", "docs"),
		"docs/new/*.md":          is("website/docs/new/*.md"),
		"cache/a":                is("cache/a"),
		"loop":                   is("loop"),
		".claude/wt/src/a.go":    warned("src/a.go", "is in the worktree"),
		s.path("sibling/src"):    warned("src/", "is in the worktree"),
		"other/src/a.go":         warned("other/src/a.go", "another repository"),
		`["src/a.go", "b.go"]`:   is("src/a.go", "b.go"),
		"src/**/*.{ts,tsx}":      is("src/**/*.ts", "src/**/*.tsx"),
		"{src,lib/{a,b}}":        is("src/", "lib/a", "lib/b"),
		"{CLAUDE, README}.md":    is("AGENTS.md", "CLAUDE.md", "README.md"),
		"./src/...":              is("src/"),
		`app/\[id\]/page.tsx`:    is("app/[id]/page.tsx"),
		`app\[id]\page.tsx`:      is("app/[id]/page.tsx"),
		":(literal){a,b}.go c.h": is("{a,b}.go c.h"),

		"file://" + s.path("app/My%20Docs/a.md"): is("My Docs/a.md"),

		"src/a.go:12:3":    warned("src/a.go", "whole file"),
		"Makefile:10-20":   warned("Makefile", "whole file"),
		"new.go#L3-L9":     warned("new.go", "whole file"),
		"t.py::T::test_x":  warned("t.py", "whole file"),
		"one,two":          warned("one,two", "one name"),
		"src/a.go,":        warned("src/a.go,", "one name"),
		"src lib":          warned("src lib", "one name"),
		"lib/x lib/y":      warned("lib/x lib/y", "one name"),
		"src/**.go":        warned("src/**.go", "within one name"),
		"$PWD/a.go":        warned("$PWD/a.go", "no shell"),
		"[Mm]akefile":      warned("[Mm]akefile", "brackets"),
		"@src/a.go":        warned("@src/a.go", `did you mean "src/a.go"`),
		"b/src/a.go":       warned("b/src/a.go", `did you mean "src/a.go"`),
		"src/a.go.":        warned("src/a.go.", `did you mean "src/a.go"`),
		"a.go,b.go":        refused("several paths"),
		"src/a.go, go.mod": refused("several paths"),
		"src Makefile":     refused("several paths"),
		"src/*.go;lib/":    refused("several paths"),
		"a.go\nb.go":       refused("several paths"),
		"['a', 'b']":       refused("like a list"),
		`["a", "b"`:        refused("like a list"),
		"[]":               refused("like a list"),
		"`src/a.go`":       refused("quotes"),
		"src/*.[ch]":       refused("character class"),
		"part[0-9].txt":    refused("character class"),
		"src/[!_]*.go":     refused("character class"),
		"!src/a.go":        refused("leaves paths out"),
		":(exclude)src":    refused("leaves paths out"),
		"src/!(a).go":      refused("leaves paths out"),
		":(glob)src/*":     refused("pathspec magic"),
		"*.@(ts|tsx)":      refused("{a,b}"),
		"v{1..3}.sql":      refused("range"),
		"https://host/a":   refused("URL"),
		"file://host/a":    refused("on this machine"),

		strings.Repeat("{a,b}", 30): refused("more than 256"),
	})

	literal := map[string]outcome{}
	for _, name := range []string{
		"app/[id]/page.tsx", "app/[id]/*.tsx", "app/[user-id]/page.tsx", "app/[[...slug]]/page.tsx", "app/(shop)/@modal/(.)photo/page.tsx", "pages/[id].tsx",
		"routes/posts.$id.tsx", "routes/[x=int]/+page.svelte", "routes/{id}.ts", "{{a,b}}/new.py", "{{name}}/new.py", "My Docs/new file.md", "notes/New Idea.md",
		"a, b.txt", "x.go:12", "!important.md", "port:8080", "C#/a.cs", "100%.md", "café (1).png", "app/**/[id]/page.tsx",
	} {
		literal[name] = is(name)
	}
	check("app", literal)

	check("cache", map[string]outcome{"seat/{a,b}": is("seat/a", "seat/b"), ":/seat": is("seat"), "a.go,b.go": refused("several paths")})

	// The hook guards the same names as a claim takes.
	for name, want := range map[string][]string{"CLAUDE.md": {"AGENTS.md", "CLAUDE.md"}, "docs/a.md": {"website/docs/a.md"}, "cache/a": {"cache/a"}, "*.{a,b}": {"*.{a,b}"}} {
		if f, _ := Locate(s.path("link"), name); !slices.Equal(append([]string{f.Name}, f.Links...), want) {
			t.Errorf("the hook takes %s as %+v", name, f)
		}
	}
	if f, ok := Locate(s.path("app"), "../cache/a"); ok {
		t.Errorf("a file outside every checkout is %+v", f)
	}
}

package setup

import (
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/meshd/meshd/internal/guard"
)

// Lefthook rewrites its hooks at each install, and will not install beside a
// core.hooksPath. So the guard is one of its commands, named in the local settings
// of each worktree, and a post-checkout hook gives a new worktree those settings.

// lefthookFile returns the name of lefthook's settings in the worktree at root, or "". Kind is "" or "-local".
func lefthookFile(root, kind string) string {
	for _, stem := range []string{"lefthook", ".lefthook", ".config/lefthook"} {
		for _, extension := range []string{".yml", ".yaml", ".toml", ".json", ".jsonc"} {
			if name := stem + kind + extension; exists(filepath.Join(root, name)) {
				return name
			}
		}
	}
	return ""
}

// lefthookEdits returns nothing if the worktree does not use lefthook. The first edit is the guard's script.
func (r *repo) lefthookEdits(ctx context.Context, g CommitGuard) ([]edit, error) {
	main := lefthookFile(r.root, "")
	if main == "" && lefthookFile(r.root, "-local") == "" {
		return nil, nil
	}
	local := "lefthook-local.yml"
	if main != "" {
		local = strings.TrimSuffix(main, filepath.Ext(main)) + "-local.yml"
	}
	script, settings := r.lefthookScript(), r.lefthookSettings()
	extends := block{guardMarkers, "extends:\n  - " + strconv.Quote(filepath.ToSlash(settings)) + "\n"}
	edits := []edit{
		{path: script, part: whole(shebang + g.block().text()), mode: scriptMode},
		{path: settings, part: whole("pre-commit:\n  commands:\n    meshd-guard:\n      run: " + strconv.Quote("sh "+guard.Quote(filepath.ToSlash(script))) + "\n"), mode: textMode},
		{path: r.excludeFile(), part: block{guardMarkers, "/" + local + "\n"}, mode: textMode},
	}
	roots, err := r.worktrees(ctx)
	for _, root := range roots {
		name := lefthookFile(root, "-local")
		if name == "" {
			name = local
		}
		edits = append(edits, edit{path: filepath.Join(root, name), part: lefthookLocal{extends, filepath.ToSlash(settings), name}, mode: textMode})
	}
	// Where lefthook owns this hook too, it would erase the block. Doctor then tells of a new worktree.
	path := filepath.Join(r.hookDir(), "post-checkout")
	if hook, _ := readFile(path); takesBlock(path) && !strings.Contains(hook.text, "call_lefthook") {
		body := fmt.Sprintf("ls lefthook-local.* .lefthook-local.* .config/lefthook-local.* 2>/dev/null | grep -q . ||\n  printf '%%b' %s >%s\n",
			guard.Quote(strings.NewReplacer(`\`, `\\`, "\n", `\n`, "meshd guard", `meshd\0040guard`).Replace(extends.text())), guard.Quote(local))
		edits = append(edits, edit{path: path, part: inScript{block{guardMarkers, body}}, mode: scriptMode})
	}
	return edits, err
}

func (r *repo) lefthookScript() string   { return filepath.Join(r.ownDir(), "guard") }
func (r *repo) lefthookSettings() string { return filepath.Join(r.ownDir(), "lefthook.yml") }

// lefthookLeftovers returns what there may be to take back, whether or not lefthook is still in use.
func (r *repo) lefthookLeftovers(ctx context.Context) ([]edit, error) {
	marked := block{markers: guardMarkers}
	edits := []edit{{path: r.lefthookScript(), part: whole("")}, {path: r.lefthookSettings(), part: whole("")}, {path: r.excludeFile(), part: marked}}
	roots, err := r.worktrees(ctx)
	for _, root := range roots {
		if name := lefthookFile(root, "-local"); name != "" {
			edits = append(edits, edit{path: filepath.Join(root, name), part: marked})
		}
	}
	return edits, err
}

// lefthookLocal is a block in the local settings, called name, that has them extend meshd's.
type lefthookLocal struct {
	block
	settings, name string
}

func (l lefthookLocal) in(text string) bool { return strings.Contains(text, l.settings) }

func (l lefthookLocal) add(text string) (string, error) {
	rest, err := l.remove(text, "")
	switch {
	case err != nil || l.in(rest):
		return rest, err
	case !strings.HasSuffix(l.name, ".yml") && !strings.HasSuffix(l.name, ".yaml"), regexp.MustCompile(`(?m)^(?:` + bom + `)?(?:["']?extends\b|\{)`).MatchString(rest):
		return "", fmt.Errorf("meshd cannot add to it; put %q in its list `extends`, and try again", l.settings)
	}
	return l.block.add(text)
}

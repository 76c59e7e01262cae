package setup

import (
	"context"
	"path/filepath"
	"regexp"
	"strings"
)

// Some hook directories cannot take the guard. Husky's is rewritten at each install,
// and is missing from a new worktree; a global one serves other repositories; a linked
// hook goes by its own name. Git is then pointed to a directory of meshd's, whose hooks
// run the user's. That setting is in an included file, so it outlasts a manager's
// `git config core.hooksPath`, and the manager's value stays there to be read.

const ownDirName = "meshd-hooks"

const forwardScript = shebang + signature + ` It runs the hook that git would run without meshd.
hooks=$(git config --type=path --get-all core.hooksPath | grep -v '/` + ownDirName + `$' | tail -n 1)
[ -n "$hooks" ] || hooks=$(git rev-parse --git-common-dir)/hooks
hook=$hooks/$(basename "$0")
[ ! -x "$hook" ] || exec "$hook" "$@"
`

var (
	// everydayHooks are always forwarded, so the user may add one later.
	everydayHooks = strings.Fields(`applypatch-msg pre-applypatch post-applypatch pre-merge-commit prepare-commit-msg
		commit-msg post-commit pre-rebase post-checkout post-merge pre-push post-rewrite pre-auto-gc sendemail-validate`)
	// rareHooks are forwarded only if they exist: git runs them too often, or acts differently once they are there.
	rareHooks = strings.Fields(`reference-transaction post-index-change pre-receive update proc-receive post-receive post-update
		push-to-checkout p4-changelist p4-prepare-changelist p4-post-changelist p4-pre-submit`)
)

// forwarding returns the edits that put meshd's hooks before those in userDir. The last one turns them on.
func (r *repo) forwarding(ctx context.Context, g CommitGuard, userDir string) (edits []edit) {
	hook := func(name, script string) {
		edits = append(edits, edit{path: filepath.Join(r.ownDir(), name), part: whole(script), mode: scriptMode})
	}
	hook("pre-commit", shebang+g.block().text()+strings.TrimPrefix(forwardScript, shebang))
	for _, name := range everydayHooks {
		hook(name, forwardScript)
	}
	for _, name := range rareHooks {
		if exists(filepath.Join(userDir, name)) {
			hook(name, forwardScript)
		}
	}
	// The path is absolute, so in a clone that was moved git skips the file, and runs the user's hooks.
	settings := filepath.Join(r.ownDir(), "config")
	inUse, _ := r.gitPath(ctx, "--git-path", "hooks")
	return append(edits,
		edit{path: settings, part: whole("[core]\n\thooksPath = " + configValue(r.ownDir()) + "\n"), mode: textMode},
		edit{path: filepath.Join(r.common, "config"), part: include{settings, inUse == r.ownDir()}, mode: textMode})
}

func configValue(path string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(filepath.ToSlash(path)) + `"`
}

// include is a section of git's settings that includes a file. It has no markers,
// since git takes a comment for part of the section before it.
type include struct {
	path string
	// inForce says that no later setting overrides the file.
	inForce bool
}

func (include) pattern() *regexp.Regexp {
	return regexp.MustCompile(`(?m)^(\[include\]\r?\n)?\tpath = ".*/` + ownDirName + `/config"\r?\n(\t)?`)
}

func (i include) in(text string) bool { return i.pattern().MatchString(text) }

func (i include) add(text string) (string, error) {
	if i.inForce && i.in(text) {
		return text, nil
	}
	text, err := i.remove(text, "")
	return appendLines(text, "[include]\n\tpath = "+configValue(i.path)+"\n"), err
}

func (i include) remove(text, _ string) (string, error) {
	return i.pattern().ReplaceAllStringFunc(text, func(match string) string {
		if strings.HasSuffix(match, "\t") { // The section has gained another line.
			return i.pattern().ReplaceAllString(match, "$1$2")
		}
		return ""
	}), nil
}

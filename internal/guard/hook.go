package guard

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
)

const (
	blockBegin = "# >>> meshd guard: `meshd guard uninstall` removes this block\n"
	blockEnd   = "# <<< meshd guard\n"
	shebang    = "#!/bin/sh\n"

	// keptSuffix names a hook that was moved aside, and runKept runs it.
	keptSuffix = ".before-meshd"
	runKept    = `[ ! -x "$0` + keptSuffix + `" ] || exec "$0` + keptSuffix + `" "$@"` + "\n"
)

// Program says how a hook calls meshd.
type Program struct {
	// Path is where meshd is. Without one, a hook relies on PATH.
	Path string
	// Flags name the sidecar.
	Flags []string
}

func (p Program) flags() (words string) {
	for _, flag := range p.Flags {
		words += " " + Quote(flag)
	}
	return words
}

// Quote returns text as one word of a POSIX shell.
func Quote(text string) string {
	if regexp.MustCompile(`^[\w./:@+=,-]+$`).MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// CommitHook returns the path of the pre-commit hook of the worktree at root.
func CommitHook(ctx context.Context, root string) (string, error) {
	dir, err := gitPath(ctx, root, "hooks")
	return filepath.Join(dir, "pre-commit"), err
}

// block is the shell code that asks meshd. Unless it is strict, only a refusal
// stops the commit: a meshd that is missing or crashes does not.
func block(program Program, strict bool) string {
	find := "meshd_program=meshd\n"
	if program.Path != "" {
		// Git that an editor starts may not have meshd on its PATH, so try the full
		// path first. An upgrade may move meshd, so fall back on PATH.
		find = fmt.Sprintf("meshd_program=%s\n[ -x \"$meshd_program\" ] || meshd_program=meshd\n", Quote(filepath.ToSlash(program.Path)))
	}
	call := `"$meshd_program" guard commit` + program.flags()
	if strict {
		return blockBegin + find + call + " --strict || exit 1\n" + blockEnd
	}
	return blockBegin + find + call + " || [ $? -ne 10 ] || exit 1\n" + blockEnd
}

// InstallCommitHook makes the hook at path ask meshd first, and then do what it
// did before. Installing again replaces the earlier settings.
//
// A shell script gains a block, because hook managers find their work by the
// script's name and place. Any other hook is moved aside, to the path returned.
func InstallCommitHook(path string, program Program, strict bool) (kept string, err error) {
	ours := block(program, strict)
	script, mode, err := readScript(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return "", err
		}
		return "", replaceFile(path, shebang+ours+runKept, 0o755)
	}
	if err != nil {
		return "", err
	}
	if before, after, ok := cutBlock(script); ok {
		return "", replaceFile(path, before+ours+after, mode|0o100)
	}
	if strings.Contains(script, blockBegin) {
		return "", fmt.Errorf("%s has the beginning of meshd's block and not its end; delete what is left of the block", path)
	}
	// Git skips a hook that is not executable, and adding to it would enable it.
	enabled := mode&0o100 != 0 || runtime.GOOS == "windows"
	if first := regexp.MustCompile(`^#!.*[/ ](?:ba|da|k|z)?sh(?: -\w+)?\n`).FindString(script); first != "" && enabled {
		return "", replaceFile(path, first+ours+script[len(first):], mode)
	}
	kept = path + keptSuffix
	if _, err := os.Lstat(kept); err == nil {
		return "", fmt.Errorf("both %s and %s exist; delete or move the one that is not needed", path, kept)
	}
	if err := os.Rename(path, kept); err != nil {
		return "", err
	}
	if err := replaceFile(path, shebang+ours+runKept, 0o755); err != nil {
		return "", errors.Join(err, os.Rename(kept, path))
	}
	return kept, nil
}

// UninstallCommitHook undoes [InstallCommitHook], keeps whatever was added to
// the hook since, and reports whether there was anything to undo.
func UninstallCommitHook(path string) (bool, error) {
	script, mode, err := readScript(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	before, after, ok := cutBlock(script)
	if !ok {
		return false, nil
	}
	if before+after != shebang+runKept {
		return true, replaceFile(path, before+after, mode)
	}
	if err := os.Rename(path+keptSuffix, path); !errors.Is(err, fs.ErrNotExist) {
		return true, err
	}
	return true, os.Remove(path)
}

// readScript reads a hook. A link reads as empty: its target is not ours to change.
func readScript(path string) (string, fs.FileMode, error) {
	info, err := os.Lstat(path)
	if err != nil || !info.Mode().IsRegular() {
		return "", 0, err
	}
	data, err := os.ReadFile(path)
	return string(data), info.Mode().Perm(), err
}

// cutBlock returns what surrounds our block. A hook that is committed may be
// checked out with CRLF.
func cutBlock(script string) (before, after string, ok bool) {
	line := func(text string) string { return strings.ReplaceAll(regexp.QuoteMeta(text), "\n", `\r?\n`) }
	at := regexp.MustCompile(line(blockBegin) + `(?s:.*?)` + line(blockEnd)).FindStringIndex(script)
	if at == nil {
		return script, "", false
	}
	return script[:at[0]], script[at[1]:], true
}

// replaceFile writes by renaming, so that git or an agent never reads half a file.
func replaceFile(path, text string, mode fs.FileMode) error {
	temp, err := os.CreateTemp(filepath.Dir(path), ".meshd-*")
	if err != nil {
		return err
	}
	_, err = temp.WriteString(text)
	if err = errors.Join(err, temp.Chmod(mode), temp.Sync(), temp.Close()); err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(temp.Name()))
	}
	return nil
}

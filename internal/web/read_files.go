package web

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"
)

const maxFiles = 200_000

// fileList is the files that git tracks in a checkout, read when the tree asks for them.
// It is not safe for concurrent use.
type fileList struct {
	root  string
	files []string
	err   error
	read  time.Time
}

// list returns the files. An error says why some or all are missing.
func (l *fileList) list(ctx context.Context) ([]string, error) {
	if l.root == "" {
		return nil, errors.New("`meshd ui` was started outside a checkout; start it inside one to see all files")
	}
	if time.Since(l.read) > cloneEvery {
		// The list outlives the request, so it must not be cut short with it.
		l.files, l.err = trackedFiles(context.WithoutCancel(ctx), l.root)
		l.read = time.Now()
	}
	return l.files, l.err
}

func trackedFiles(ctx context.Context, root string) (files []string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, silentFor)
	defer cancel()
	git := exec.CommandContext(ctx, "git", "-C", root, "ls-files", "-z")
	out, err := git.StdoutPipe()
	if err == nil {
		err = git.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("git cannot be run: %w", err)
	}
	for names := bufio.NewReader(out); len(files) < maxFiles; {
		name, err := names.ReadString(0)
		if err != nil {
			if err := git.Wait(); err != nil {
				return files, fmt.Errorf("`git ls-files` failed (%w); run it in the checkout to see why", err)
			}
			return files, nil
		}
		files = append(files, strings.TrimSuffix(name, "\x00"))
	}
	cancel()
	_ = git.Wait() // It has just been killed.
	return files, fmt.Errorf("only the first %d files of the checkout are listed", maxFiles)
}

//go:build unix

package test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/meshd/meshd/internal/checkout"
	"github.com/meshd/meshd/proto"
	"github.com/meshd/meshd/test/harness"
)

func TestUnpushedWorkCrossesTheReleasedBinaryAndOutlastsItsReporter(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	sh := func(script string) {
		t.Helper()
		const prelude = `set -e; cd "$HOME"; git config --global user.name test; git config --global user.email test@example.com; `
		harness.Run(t, harness.Command(dir, "sh", "-c", prelude+script)).Want(t, 0)
	}
	sh("git init -q -b main laptop; cd laptop; echo 1 > f; git add f; git commit -qm start; git clone -q . ../desk; git switch -qc topic; echo 2 > f; git commit -qam two")
	sidecarOf := func(name string) *harness.Sidecar {
		return harness.New(t, name, "--checkpoint-events", "2", "--clone", filepath.Join(dir, name))
	}
	laptop, old, desk := sidecarOf("laptop"), harness.New(t, "old").Use(harness.ReleasedBinary(t)), sidecarOf("desk")
	// Discovery is off, so all that the desk learns has passed through the released binary.
	harness.Connect(t, harness.Line, laptop, old, desk)
	lacks := func(want string) func() error {
		return func() error {
			got := ""
			for _, u := range harness.Ask[*proto.CheckReply](desk, &proto.CheckRequest{Paths: []string{"."}, Worktree: checkout.Session(filepath.Join(dir, "desk"))}).Unlanded {
				got += fmt.Sprintf("%s %s on %s; ", u.Path, u.State, u.Branch)
			}
			if got != want {
				return fmt.Errorf("the desk lacks %q, want %q", got, want)
			}
			return nil
		}
	}
	sh("echo new > laptop/g")
	both := lacks("f committed on topic; g uncommitted on topic; ")
	harness.Eventually(t, "the work arrives", both)

	// These put the report behind a checkpoint, which is where a restart begins to fold.
	for range 5 {
		laptop.Release(laptop.Claim("s", "x").Claim.ID)
	}
	harness.WaitLevel(t, laptop, old, desk)
	harness.WaitAgreed(t, laptop, old, desk)
	laptop.Kill()
	desk.Restart()
	if err := both(); err != nil {
		t.Fatal(err)
	}
	sh("cd desk; echo 2 > f")
	if err := lacks("g uncommitted on topic; ")(); err != nil {
		t.Fatal(err)
	}

	desk.WaitRuntime("laptop", proto.StateAway)
	desk.Do(&proto.ForgetRequest{Runtime: "laptop"})
	harness.Eventually(t, "the reports go with their runtime", lacks(""))

	// A command of this release asks the released sidecar what it can answer.
	check := old.Use(harness.Binary(t)).Command("check", "f")
	check.Dir = filepath.Join(dir, "desk")
	harness.Run(t, check).Want(t, 0, "Free.")
	old.CLI("work").Want(t, 1, "upgrade_needed")
}

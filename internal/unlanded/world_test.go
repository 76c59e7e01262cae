//go:build unix

package unlanded

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/checkout"
	"github.com/meshd/meshd/proto"
)

func TestMain(m *testing.M) {
	for _, setting := range []string{
		"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "GIT_EDITOR=true",
		"GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=test@example.com", "GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=test@example.com",
	} {
		name, value, _ := strings.Cut(setting, "=")
		if err := os.Setenv(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// prelude gives the tests' scripts two words. `edit FILE N` changes line N, and `save FILE N` commits that.
const prelude = `set -e
edit() { sed "$2s/\$/ ${3:-$(basename "$PWD")}/" "$1" > .new && cat .new > "$1" && rm .new; }
save() { edit "$@" && git commit -qm "$*" "$1"; }
`

// world is some clones in one directory, and the reports of their runtimes.
type world struct {
	t   *testing.T
	dir string

	mu      sync.Mutex
	reports []Report
	notices []proto.Letter
	writes  int
}

// newWorld makes the clone a, with the files f, g and lib/h of 20 lines each.
func newWorld(t *testing.T, script string) *world {
	w := &world{t: t, dir: checkout.RealPath(t.TempDir())}
	w.sh(".", `git init -q -b main --template= a; cd a; mkdir lib; seq 20 | tee f g > lib/h; git add .; git commit -qm start
`+script)
	return w
}

func (w *world) sh(dir, script string) string {
	w.t.Helper()
	cmd := exec.Command("sh", "-c", prelude+script)
	cmd.Dir = filepath.Join(w.dir, dir)
	out, err := cmd.CombinedOutput()
	if err != nil {
		w.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (w *world) session(dir string) string { return checkout.Session(filepath.Join(w.dir, dir)) }

// machine is the runtime of one clone, and has that clone's name.
type machine struct {
	*world
	*Clone
	// stop closes the laptop. Its reports stay.
	stop func()
}

func (w *world) start(name string) *machine { return w.startWith(name, func(*Clone) {}) }

func (w *world) startWith(name string, change func(*Clone)) *machine {
	home, _ := checkout.Find(filepath.Join(w.dir, name))
	m := &machine{world: w}
	m.Clone = New(home, name, m)
	change(m.Clone)
	ctx, cancel := context.WithCancel(w.t.Context())
	var running sync.WaitGroup
	running.Go(func() { m.Run(ctx) })
	m.stop = func() { cancel(); running.Wait() }
	w.t.Cleanup(m.stop)
	m.flush()
	return m
}

func (m *machine) flush() {
	m.t.Helper()
	if err := m.Flush(m.t.Context()); err != nil {
		m.t.Fatal(err)
	}
}

func (m *machine) Read() Reports {
	m.world.mu.Lock()
	defer m.world.mu.Unlock()
	return Reports{All: m.reports}
}

// Write keeps a report as a peer would decode it, and only if it differs, as the core does.
func (m *machine) Write(_ context.Context, work []*proto.Work, notices []proto.Letter) error {
	m.world.mu.Lock()
	defer m.world.mu.Unlock()
	all := without(m.reports, func(r Report) bool { return r.Runtime == m.runtime })
	for _, w := range work {
		r := Report{Work: new(proto.Work), Runtime: m.runtime}
		if _, err := proto.Unmarshal(proto.Marshal(w), r.Work); err != nil || !w.Fits() {
			m.t.Errorf("the report %s of weight %d is not fit to be stored: %v", w.ID, w.Weight(), err)
		}
		if i := slices.IndexFunc(m.reports, func(old Report) bool { return reflect.DeepEqual(old, r) }); i >= 0 {
			r = m.reports[i]
		}
		all = append(all, r)
	}
	slices.SortFunc(all, func(a, b Report) int { return strings.Compare(a.cursor(), b.cursor()) })
	if !slices.Equal(all, m.reports) {
		m.writes++
	}
	m.reports, m.notices = all, append(m.notices, notices...)
	return nil
}

// lacking lists what a worktree lacks, as "path state branch" with commas between.
func (m *machine) lacking(dir string, paths ...string) string {
	lacks, notes := m.Lacks(m.t.Context(), m.session(dir), paths)
	var list []string
	for _, u := range lacks {
		if list = append(list, fmt.Sprint(u.Path, " ", u.State, " ", cmp.Or(u.Branch, "HEAD"))); u.Unverified {
			m.t.Fatalf("%s is unverified: %q", u.Path, notes)
		}
	}
	return strings.Join(list, ", ")
}

// wantLacks holds at once: it does not wait.
func (m *machine) wantLacks(dir, want string, paths ...string) {
	m.t.Helper()
	if got := m.lacking(dir, paths...); got != want {
		m.t.Fatalf("%s lacks %q, want %q", dir, got, want)
	}
}

// reported lists the runtime's stored reports but the trunk's, as "branch: path state, ...".
func (m *machine) reported() string {
	var list []string
	for _, r := range m.Read().All {
		var changes []string
		for _, c := range r.Changes {
			changes = append(changes, c.Path+" "+string(c.State))
		}
		if r.Runtime == m.runtime && r.ID != trunkID && r.Dropped == "" {
			list = append(list, r.Branch+": "+strings.Join(changes, ", "))
		}
	}
	return strings.Join(list, "; ")
}

// awaitReported waits for the runtime to report by itself.
func (m *machine) awaitReported(want string) {
	m.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); m.reported() != want; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			m.t.Fatalf("%s reports %q, want %q; its failure is %v", m.runtime, m.reported(), want, m.Failure())
		}
	}
}

func (m *machine) wantReported(want string) {
	m.t.Helper()
	if m.flush(); m.reported() != want {
		m.t.Fatalf("%s reports %q, want %q", m.runtime, m.reported(), want)
	}
}

func (m *machine) only(dir, path string) proto.Unlanded {
	m.t.Helper()
	lacks, notes := m.Lacks(m.t.Context(), m.session(dir), []string{path})
	if len(lacks) != 1 {
		m.t.Fatalf("%s lacks %+v of %s, want one change; the notes are %q", dir, lacks, path, notes)
	}
	return lacks[0]
}

// follow runs the command that a worktree is given for a path.
func (m *machine) follow(dir, path, want string) {
	m.t.Helper()
	command := strings.Join(m.only(dir, path).Command, " ")
	if command != want {
		m.t.Fatalf("%s is told to run %q, want %q", dir, command, want)
	}
	m.sh(dir, command)
	m.wantLacks(dir, "", path)
}

func (m *machine) wantNote(dir, want string) {
	m.t.Helper()
	if _, notes := m.Lacks(m.t.Context(), m.session(dir), nil); !strings.Contains(strings.Join(notes, "\n"), want) {
		m.t.Fatalf("the notes for %s are %q, want %q", dir, notes, want)
	}
}

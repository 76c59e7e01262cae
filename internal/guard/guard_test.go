package guard

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/meshd/meshd/claims"
	"github.com/meshd/meshd/client"
	"github.com/meshd/meshd/fold"
	"github.com/meshd/meshd/internal/checkout"
	"github.com/meshd/meshd/proto"
)

// board answers from a list of claims, with the sidecar's own scopes. It can
// show states and races that a real sidecar reaches only by chance.
type board struct {
	Mesh
	claims []proto.Claim
	// quicker appears just before a claim is decided.
	quicker          []proto.Claim
	claimed, renewed []string
	// refusal answers every claim, and the rest is for the state.
	refusal  error
	runtimes []proto.Runtime
	reason   proto.Inactivity
}

func claimOf(owner string, state proto.ClaimState, scope string) proto.Claim {
	address, _ := proto.ParseAddress(owner)
	return proto.Claim{ID: scope, Runtime: address.Runtime, Session: address.Session, State: state, Mode: proto.Exclusive, Paths: []string{scope}}
}

func overlaps(asked claims.Scope, held string) bool {
	table := claims.NewTable("here")
	record := &proto.ClaimRecord{ID: "c-1", Terms: &proto.Terms{Session: "s", Paths: []string{held}, Mode: proto.Exclusive}}
	table.Queued(fold.Change{Event: &proto.Event{}, Claim: record}, proto.Now{})
	return len(slices.Collect(table.Overlapping(asked))) > 0
}

func (b *board) overlapping(paths []string, take func(proto.Claim) bool) (found []proto.Claim, err error) {
	if len(paths) > proto.MaxPaths {
		return nil, proto.TooLarge
	}
	for _, c := range b.claims {
		for _, path := range paths {
			asked, err := claims.ParseScope(path)
			if err != nil {
				return nil, err
			}
			if take(c) && overlaps(asked, c.Paths[0]) {
				found = append(found, c)
				break
			}
		}
	}
	return found, nil
}

func (b *board) Check(_ context.Context, req proto.CheckRequest) (*proto.CheckReply, error) {
	found, err := b.overlapping(req.Paths, func(c proto.Claim) bool { return c.Runtime != "here" || c.Session != req.Session })
	return &proto.CheckReply{Free: len(found) == 0, Conflicts: found}, err
}

func (b *board) State(_ context.Context, req proto.StateRequest) (*proto.StateReply, error) {
	found, err := b.overlapping([]string{"./" + req.Path}, func(c proto.Claim) bool { return c.Session == req.Session })
	return &proto.StateReply{Runtime: "here", Runtimes: b.runtimes, Reason: b.reason, Claims: found}, err
}

func (b *board) Claim(ctx context.Context, req proto.ClaimRequest) (*proto.ClaimReply, error) {
	b.claims = append(b.claims, b.quicker...)
	if b.refusal != nil {
		return nil, b.refusal
	}
	if check, _ := b.Check(ctx, proto.CheckRequest{Session: req.Session, Paths: req.Paths}); !check.Free {
		return nil, proto.ClaimConflict
	}
	b.claimed = append(b.claimed, req.Paths...)
	return &proto.ClaimReply{}, nil
}

func (b *board) Renew(_ context.Context, req proto.RenewRequest) (*proto.ClaimReply, error) {
	b.renewed = append(b.renewed, req.Claim)
	return &proto.ClaimReply{}, nil
}

func TestOnlyAnotherSessionsHoldOnTheFileItselfBlocks(t *testing.T) {
	for _, c := range []struct {
		owner       string
		state       proto.ClaimState
		scope, file string
		blocked     bool
	}{
		{"there/you", proto.Held, "src", "src/a.go", true},
		{"there/you", proto.Contested, "src", "src/a.go", true},
		{"there/you", proto.Waiting, "src", "src/a.go", false},
		{"there/you", proto.Lapsed, "src", "src/a.go", false},
		{"here/me", proto.Held, "src", "src/a.go", false},
		{"here/outer", proto.Held, "src", "src/a.go", false},
		{"there/outer", proto.Held, "src", "src/a.go", true},
		{"there/you", proto.Held, "**/*.md", "Makefile", false},
		{"there/you", proto.Held, "**/*.md", ".gitignore", false},
		{"there/you", proto.Held, "**/*.md", "docs/new\nline.md", true},
		{"there/you", proto.Held, "Makefile", "Makefile", true},
		{"there/you", proto.Held, "**/Makefile", "sub/Makefile", true},
		{"there/you", proto.Held, "**/Makefile", "sub/LICENSE", false},
		{"there/you", proto.Held, "abc.txt", "a*.txt", false},
		{"there/you", proto.Held, "what?.txt", "what?.txt", true},
		{"there/you", proto.Held, "src", "src/\xff.bin", true},
	} {
		g := Guard{Mesh: &board{claims: []proto.Claim{claimOf(c.owner, c.state, c.scope)}}, Session: "me", Outer: []string{"outer"}}
		blocks, _, err := g.Blocks(t.Context(), []string{c.file, "unrelated.txt"})
		if err != nil || (len(blocks) > 0) != c.blocked || c.blocked && !slices.Equal(blocks[0].Files, []string{c.file}) {
			t.Errorf("%+v: got %+v, %v", c, blocks, err)
		}
	}
}

func TestEveryFileNameIsCheckedBelowItsDirectory(t *testing.T) {
	pieces := []string{"a", ".", "..", " ", "\\", "*", "?", "\n", "\xff", "\ufeff", "C:", "é", strings.Repeat("long", 60), "/x"}
	rapid.Check(t, func(t *rapid.T) {
		name := strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 1, 12).Draw(t, "name"), "")
		if _, err := claims.ParseScope(probe(name)); err != nil {
			t.Fatal(err)
		}
		inside, err := claims.ParseScope(probe("dir/" + name))
		if err != nil || !overlaps(inside, "dir") || overlaps(inside, "dir/sibling.go") {
			t.Fatalf("checked as %q, %v", inside, err)
		}
	})
}

func TestALargeCommitIsCheckedToItsLastFile(t *testing.T) {
	var files []string
	for i := range 3 * proto.MaxPaths {
		files = append(files, fmt.Sprintf("gen/%d.go", i))
	}
	last := files[len(files)-1]
	mesh := &board{claims: []proto.Claim{claimOf("there/you", proto.Held, last)}}
	g := Guard{Mesh: mesh, Session: "me"}
	if blocks, more, err := g.Blocks(t.Context(), files); err != nil || more || len(blocks) != 1 || !slices.Equal(blocks[0].Files, []string{last}) {
		t.Fatalf("got %+v, %v, %v", blocks, more, err)
	}
	mesh.claims[0].Paths = []string{"gen"}
	if blocks, more, err := g.Blocks(t.Context(), files); err != nil || !more || len(blocks[0].Files) != maxBlocked {
		t.Fatalf("got %+v, %v, %v", blocks, more, err)
	}
}

func edit(t *testing.T, mesh Mesh, name string) ([]Block, error) {
	root := t.TempDir()
	c := &checkout.Checkout{Root: root, Repo: root, GitDir: t.TempDir(), CommonDir: t.TempDir()}
	agent := Agent{Guard: &Guard{Mesh: mesh, Session: "me", Outer: []string{"outer"}, Book: BookIn(root)}, Checkout: c}
	verdict, err := agent.Edit(t.Context(), "", []checkout.File{{Checkout: c, Name: name}}, nil)
	return verdict.Blocks, err
}

func TestAWildcardForOtherFilesDoesNotLeaveAnEditUnclaimed(t *testing.T) {
	mesh := &board{claims: []proto.Claim{claimOf("there/you", proto.Held, "**/*.md")}}
	if blocks, err := edit(t, mesh, "Makefile"); len(blocks) > 0 || err != nil || len(mesh.claimed) != 1 {
		t.Fatalf("got %v, %v, and claimed %q", blocks, err, mesh.claimed)
	}
	mesh = &board{claims: []proto.Claim{claimOf("here/first", proto.Held, mesh.claimed[0])}}
	if blocks, err := edit(t, mesh, "Makefile"); len(blocks) != 1 || err != nil {
		t.Fatalf("a second editor got %v, %v", blocks, err)
	}
}

// firstRelease is a sidecar that has no operations on sessions.
type firstRelease struct{ *board }

func (firstRelease) Touch(context.Context, proto.TouchRequest) (*proto.TouchReply, error) {
	return nil, client.ErrNoSidecar
}

func (firstRelease) Sessions(context.Context, proto.SessionsRequest) (*proto.SessionsReply, error) {
	return nil, client.ErrNoSidecar
}

func (f firstRelease) State(_ context.Context, req proto.StateRequest) (*proto.StateReply, error) {
	claims := slices.DeleteFunc(slices.Clone(f.claims), func(c proto.Claim) bool { return req.Session != "" && c.Session != req.Session })
	return &proto.StateReply{Runtime: "here", Claims: claims}, nil
}

func TestASidecarOfTheFirstReleaseStillRenewsAndBriefs(t *testing.T) {
	mesh := firstRelease{&board{claims: []proto.Claim{claimOf("here/me", proto.Held, "src"), claimOf("there/you", proto.Held, "docs")}}}
	agent := Agent{Guard: &Guard{Mesh: mesh, Session: "me", Book: BookIn(t.TempDir())}, ID: NewAgentID("a", "")}
	if owed, err := agent.Renew(t.Context()); err != nil || !slices.Equal(owed, []string{"me"}) || !slices.Equal(mesh.renewed, []string{"src"}) {
		t.Errorf("got %v, %v, and renewed %v", owed, err, mesh.renewed)
	}
	if text, err := agent.Briefing(t.Context()); err != nil || !strings.HasSuffix(text, ".\n- there/you holds \"docs\"\n") {
		t.Errorf("got %q, %v", text, err)
	}
}

func TestAnEditClaimsRenewsOrIsDenied(t *testing.T) {
	one := func(owner string, state proto.ClaimState) []proto.Claim {
		return []proto.Claim{claimOf(owner, state, "src")}
	}
	for name, c := range map[string]struct {
		mesh board
		want string
	}{
		"free":               {board{}, "0 blocks, claimed [src/a.go], renewed []"},
		"inside an own":      {board{claims: one("here/me", proto.Held)}, "0 blocks, claimed [], renewed [src]"},
		"a namesake's":       {board{claims: one("there/me", proto.Held)}, "1 blocks, claimed [], renewed []"},
		"only waited for":    {board{claims: one("there/you", proto.Waiting)}, "1 blocks, claimed [], renewed []"},
		"under an outer run": {board{claims: append(one("here/outer", proto.Held), one("there/you", proto.Waiting)...)}, "0 blocks, claimed [], renewed []"},
		"taken in the race":  {board{quicker: one("there/you", proto.Held)}, "1 blocks, claimed [], renewed []"},
	} {
		blocks, err := edit(t, &c.mesh, "src/a.go")
		if got := fmt.Sprintf("%d blocks, claimed %v, renewed %v", len(blocks), c.mesh.claimed, c.mesh.renewed); err != nil || got != c.want {
			t.Errorf("%s: got %s, %v; want %s", name, got, err, c.want)
		}
	}
}

func TestAnEditThatCannotBeClaimedNeverPassesInSilence(t *testing.T) {
	arriving := []proto.Runtime{{Name: "there", State: proto.StateLinked, Seq: 10, Missing: 90}}
	for want, mesh := range map[string]board{
		"never linked":            {refusal: &proto.Error{Code: proto.NotActive, Reason: proto.NotJoined, Message: "never linked"}},
		"still arriving":          {refusal: &proto.Error{Code: proto.NotActive, Reason: proto.CatchingUp, Message: "still arriving"}},
		"is catching up on there": {refusal: context.DeadlineExceeded, runtimes: arriving},
		"waits for a link":        {refusal: context.DeadlineExceeded, reason: proto.NoLink},
		"deadline exceeded":       {refusal: context.DeadlineExceeded},
		"1 blocks, <nil>":         {refusal: context.DeadlineExceeded, quicker: []proto.Claim{claimOf("there/you", proto.Held, "src")}},
	} {
		blocks, err := edit(t, &mesh, "src/a.go")
		if got := fmt.Sprintf("%d blocks, %v", len(blocks), err); !strings.Contains(got, want) {
			t.Errorf("got %s; want %s", got, want)
		}
	}
}

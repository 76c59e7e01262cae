package claims

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/meshd/meshd/proto"
)

func TestListedRivalsAgreeWithAScan(t *testing.T) {
	random, j := rand.New(rand.NewPCG(1, 2)), newJournals()
	paths := []string{".", "src", "src/a.go", "**/*.go", "docs", "**/*.md", "a", "b", "c", "d"}
	var live []*Claim
	listed, searched := 0, 0
	for i := range 900 {
		runtime := []string{"self", "b", "c"}[random.IntN(3)]
		mode := []proto.Mode{proto.Exclusive, proto.Shared, proto.Advisory}[random.IntN(3)]
		live = append(live, j.wait(runtime, fmt.Sprint("c", i), mode, time.Hour, paths[random.IntN(len(paths))]))
		if c := live[random.IntN(len(live))]; !c.Held() {
			j.grant(c, 1)
		}
		if at := random.IntN(len(live)); i%2 == 1 {
			if c := j.write(live[at].Runtime, proto.Event{Kind: proto.ClaimReleased, ID: live[at].ID}); c.Runtime == "self" {
				j.Stored(c.ClaimRecord)
			}
			live = slices.Delete(live, at, at+1)
		}
		c := live[random.IntN(len(live))]
		want := slices.DeleteFunc(slices.Collect(j.conflicting(c.Want(), nil)), func(o *Claim) bool { return o.Runtime == c.Runtime || !o.Held() })
		if got := slices.SortedFunc(j.Rivals(c), CompareQueue); !slices.Equal(got, slices.SortedFunc(slices.Values(want), CompareQueue)) {
			t.Fatalf("%s has %d rivals, want %d", c.ID, len(got), len(want))
		}
		if c.listed && len(want) > 0 {
			listed++
		} else if c.Held() && len(want) > 0 {
			searched++
		}
	}
	if listed == 0 || searched == 0 {
		t.Errorf("rivals were listed %d times and searched for %d times; want both", listed, searched)
	}
}

func TestAGrantedClaimIsRenewedAndShownWithoutASearch(t *testing.T) {
	j := newJournals()
	var patterns []string
	for i := range proto.MaxPaths {
		patterns = append(patterns, fmt.Sprintf("**/*none%d*", i))
	}
	costly := j.grant(j.wait("self", "costly", proto.Exclusive, time.Hour, patterns...), 1)
	for i := range 1000 {
		j.grant(j.wait("b", fmt.Sprint("c", i), proto.Exclusive, time.Hour, fmt.Sprintf("src/file%d.go", i)), 1)
	}
	rival := j.grant(j.wait("b", "rival", proto.Exclusive, time.Hour, "none255.go"), 1)

	var rivals []*Claim
	var shown proto.Claim
	reader := Reader{Table: j.Table, Now: j.now, Absent: func(string) bool { return false }}
	j.metered(j.now, 0, 0, func() { rivals, shown = slices.Collect(j.Rivals(costly)), reader.Show("self", costly.ClaimRecord) })
	if !slices.Equal(rivals, []*Claim{rival}) || shown.State != proto.Contested {
		t.Errorf("with no steps to spend, the claim has %d rivals and reads %s; want 1, and contested", len(rivals), shown.State)
	}
}

func TestTheFilterOfEndingsHidesNoOverlap(t *testing.T) {
	var x index[int]
	var scopes []Scope
	for _, name := range []string{"a.go", "?.go", "*.go", "*.g?", "ab.go", "a_test.go", "*_test.go", "*est.go", "*st.go", "a?test.go", "a.*", "é_tést.go", "*ést.go", "b.md"} {
		for _, directory := range []string{"", "src/", "**/"} {
			scopes = append(scopes, mustParseScope(t, directory+name))
			x.add(scopes[len(scopes)-1], len(scopes)-1)
		}
	}
	for _, query := range scopes {
		checkIndexAgainstScan(t, &x, query, scopes, func(int) bool { return true })
	}
}

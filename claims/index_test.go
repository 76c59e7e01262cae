package claims

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// noValue is in no index.
const noValue = -100

// checkIndexAgainstScan takes the values in x to be positions in scopes.
func checkIndexAgainstScan(t *testing.T, x *index[int], query Scope, scopes []Scope, added func(int) bool) {
	t.Helper()
	var want []int
	for i, s := range scopes {
		if added(i) && s.overlaps(query, nil) {
			want = append(want, i)
		}
	}
	got := slices.Sorted(x.overlapping(query, noValue, nil))
	if slices.Equal(got, want) {
		return
	}
	for _, i := range slices.Concat(got, want) {
		if slices.Contains(got, i) != slices.Contains(want, i) {
			t.Fatalf("asked for %q, the index is wrong about %q", query, scopes[i])
		}
	}
	t.Fatalf("asked for %q, the index repeats itself: %v", query, got)
}

func TestTheIndexAgreesWithAScan(t *testing.T) {
	segments := append([]string{"a.y", "ab.x", "é.x", "?.x", "a*b", "a*.x", "*a*", "a.*", "é*", "a**"}, scopeSegments...)
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 5))
		// Few segments make a deep trie, and many a wide one.
		random.Shuffle(len(segments), reflect.Swapper(segments))
		from := segments[:3+random.IntN(len(segments)-2)]
		scopes := make([]Scope, 5+random.IntN(300))
		for i := range scopes {
			scopes[i] = randomScope(t, random, from, 4)
		}
		var x, twin index[int]
		added := make([]bool, len(scopes))
		toggle := func(i int) {
			for _, x := range []*index[int]{&x, &twin} {
				if added[i] {
					x.remove(scopes[i], i)
				} else {
					x.remove(scopes[i], i) // of something absent
					x.add(scopes[i], i)
				}
			}
			added[i] = !added[i]
			query := randomScope(t, random, from, 5)
			checkIndexAgainstScan(t, &x, query, scopes, func(i int) bool { return added[i] })

			all := slices.Collect(twin.overlapping(query, noValue, nil))
			var first []int
			wanted := 1 + random.IntN(len(all)+1)
			for v := range x.overlapping(query, noValue, nil) {
				if first = append(first, v); len(first) == wanted {
					break
				}
			}
			if !slices.Equal(first, all[:min(wanted, len(all))]) {
				t.Fatalf("the same calls give the orders %v and %v", first, all)
			}
		}
		for range 2 * len(scopes) {
			toggle(random.IntN(len(scopes)))
		}
		for _, i := range random.Perm(len(scopes)) {
			if added[i] {
				toggle(i)
			}
		}
		if !reflect.ValueOf(x).IsZero() {
			t.Fatalf("seed %d: the emptied index still holds %+v", seed, x)
		}
	}
}

func TestAPairStaysIndexedUntilEachAddIsUndone(t *testing.T) {
	var x index[string]
	lower, upper := mustParseScope(t, "src/a.go"), mustParseScope(t, "SRC/A.go")
	x.add(lower, "v")
	x.add(upper, "v")
	for _, want := range [][]string{{"v"}, {"v"}, nil} {
		if got := slices.Collect(x.overlapping(lower, "", nil)); !slices.Equal(got, want) {
			t.Fatalf("found %v, want %v", got, want)
		}
		x.remove(lower, "v")
	}
}

// crowdScope returns the i-th of many scopes, a tenth of which have wildcards.
func crowdScope(t testing.TB, i int) Scope {
	format := []string{"src/pkg%[2]d/file%[1]d.go", "dir%[1]d/sub/notes.md", "src/file%[1]d.go"}[i%3]
	if i%10 == 0 {
		format = crowdPatterns[i/10%len(crowdPatterns)]
	}
	return mustParseScope(t, fmt.Sprintf(format, i, i/100))
}

var crowdPatterns = []string{"dir%[1]d/*.go", "dir%[1]d/**", "**/name%[1]d.md", "**/*.ext%[1]d", "src/*/name%[1]d", "src/name%[1]d*"}

func crowdOfScopes(t testing.TB, n int) []Scope {
	scopes := make([]Scope, n)
	for i := range scopes {
		scopes[i] = crowdScope(t, i)
	}
	return scopes
}

func TestANameIsLookedUpAmongItsSiblings(t *testing.T) {
	var x index[int]
	for i := range 6000 {
		format := []string{"file%d.go", "name%d_*", "*.ext%d", "a*_%d.go", "n%d?*.generated.go", "dir%d/*.go"}[i%6]
		x.add(mustParseScope(t, fmt.Sprintf(format, i)), i)
	}
	for _, name := range []string{"file600.go", "name601_a", "b.ext602", "ab_603.go", "n604a.generated.go", "dir605"} {
		looked := 0
		x.root.candidates(name, func(_ string, child *indexNode[int]) bool {
			if child != nil {
				looked++
			}
			return true
		})
		if looked != 1 {
			t.Errorf("looking for %s comes to %d of %d siblings", name, looked, len(x.root.children()))
		}
	}
}

func TestASearchForAnExtensionKeepsOutOfOtherDirectories(t *testing.T) {
	var x index[int]
	for i := range 1000 {
		x.add(mustParseScope(t, fmt.Sprintf("src/pkg%d/file%d.go", i%5, i)), i)
	}
	x.add(mustParseScope(t, "docs/a.md"), -1)
	directory, query := mustParseScope(t, "src/generated"), mustParseScope(t, "**/*.md")
	entersSrc := func() bool { return x.root.child("src").endings.has(neededBy(query)) }

	x.add(directory, -2)
	if got := slices.Sorted(x.overlapping(query, noValue, nil)); !entersSrc() || !slices.Equal(got, []int{-2, -1}) {
		t.Errorf("with a directory claimed in src, the search finds %v", got)
	}
	x.remove(directory, -2)
	if got := slices.Sorted(x.overlapping(query, noValue, nil)); entersSrc() || !slices.Equal(got, []int{-1}) {
		t.Errorf("with only Go files in src, the search finds %v, and enters src: %t", got, entersSrc())
	}
}

func liveHeapBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestTheIndexIsSmallAndShrinks(t *testing.T) {
	deep := make([]Scope, 10_000)
	for i := range deep {
		deep[i] = mustParseScope(t, fmt.Sprint(i, strings.Repeat("/a", 100)))
	}
	for name, scopes := range map[string][]Scope{
		"mixed":     crowdOfScopes(t, 100_000),
		"deep":      deep,
		"one scope": slices.Repeat([]Scope{mustParseScope(t, "src")}, 100_000),
	} {
		var x index[int]
		before := liveHeapBytes()
		for i, s := range scopes {
			x.add(s, i)
		}
		full := liveHeapBytes() - before
		t.Logf("%s: %d bytes a scope", name, full/len(scopes))
		if full > 250*len(scopes) {
			t.Errorf("%s: the index takes %d bytes a scope", name, full/len(scopes))
		}
		for i, s := range scopes {
			if i%101 != 0 {
				x.remove(s, i)
			}
		}
		if left := liveHeapBytes() - before; left > full/10 {
			t.Errorf("%s: a hundredth of the scopes keep %d of %d bytes", name, left, full)
		}
		runtime.KeepAlive(&x)
		runtime.KeepAlive(scopes)
	}
}

func BenchmarkIndex(b *testing.B) {
	for _, size := range []int{1000, 100_000} {
		var x, shared index[int]
		scopes := crowdOfScopes(b, size)
		for i, s := range scopes {
			x.add(s, i)
			shared.add(scopes[0], i)
		}
		// Each run goes round 1,000 scopes, so that both sizes do the same work.
		run := func(name string, scope func(i int) Scope, do func(Scope, int)) {
			var round [1000]Scope
			for i := range round {
				round[i] = scope(i)
			}
			b.Run(fmt.Sprintf("%s/%d", name, size), func(b *testing.B) {
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					do(round[i%len(round)], i%size)
				}
			})
		}
		findAll := func(s Scope, _ int) {
			for range x.overlapping(s, noValue, nil) {
				continue
			}
		}
		run("add and remove", func(i int) Scope { return crowdScope(b, size+i) }, func(s Scope, v int) {
			x.add(s, v)
			x.remove(s, v)
		})
		run("add and remove under one scope", func(int) Scope { return scopes[0] }, func(s Scope, v int) {
			shared.remove(s, v)
			shared.add(s, v)
		})
		run("all for a held path", func(i int) Scope { return scopes[i*(size/1000)|1] }, findAll)
		run("all for a free path", func(i int) Scope { return crowdScope(b, (size+i)|1) }, findAll)
		for _, format := range crowdPatterns {
			name := strings.NewReplacer("%[1]d", "N", "/", "|").Replace(format)
			run("all for "+name, func(i int) Scope { return mustParseScope(b, fmt.Sprintf(format, size+i)) }, findAll)
		}
	}
}

func TestASearchThatIsOutOfWorkDoesNotEvenSplitItsScope(t *testing.T) {
	deep, err := ParseScope(strings.Repeat("?/", 250))
	if err != nil {
		t.Fatal(err)
	}
	var x index[int]
	x.add(deep, 1)
	allocations := func(steps int) float64 {
		return testing.AllocsPerRun(1, func() {
			for range x.overlapping(deep, noValue, &meter{steps}) {
			}
		})
	}
	if idle, splitting := allocations(-1), allocations(0); idle >= splitting {
		t.Errorf("a search allocates %v times when it is out of work, and %v times when it gets as far as splitting", idle, splitting)
	}
}

package claims

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestADenseMapAgreesWithAListAsItGrowsAndShrinks(t *testing.T) {
	const keys = 300
	random := rand.New(rand.NewPCG(1, 2))
	var m denseMap[int, int]
	var want []denseItem[int, int]
	for _, addsInTen := range []int{9, 0, 5, 1, 10, 0} {
		for range 10 * keys {
			key := random.IntN(keys)
			i := slices.IndexFunc(want, func(item denseItem[int, int]) bool { return item.key == key })
			if found := m.find(key); (found != nil) != (i >= 0) {
				t.Fatalf("%d is at %d, and find returns %v", key, i, found)
			}
			if random.IntN(10) < addsInTen {
				if *m.ensure(key)++; i < 0 {
					i, want = len(want), append(want, denseItem[int, int]{key: key})
				}
				want[i].value++
			} else if m.delete(key); i >= 0 {
				want[i] = want[len(want)-1]
				want = want[:len(want)-1]
			}
			if !slices.Equal(m.items, want) {
				t.Fatalf("after a change to %d the map has %v, want %v", key, m.items, want)
			}
		}
		if chained := m.chains != nil; chained != (addsInTen > 0) {
			t.Fatalf("with %d items, chained is %t", m.len(), chained)
		}
	}
}

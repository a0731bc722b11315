package epochcache_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"replicate.example/replicate/epochcache"
)

type entries = []epochcache.Entry

// cacheOf builds a cache from pairs of an epoch and its start offset.
func cacheOf(t *testing.T, pairs ...int) epochcache.Cache {
	t.Helper()
	var list entries
	for pair := range slices.Chunk(pairs, 2) {
		list = append(list, epochcache.Entry{Epoch: int32(pair[0]), StartOffset: int64(pair[1])})
	}
	cache, err := epochcache.New(list...)
	if err != nil {
		t.Fatal(err)
	}
	return cache
}

func TestEndOffsetFor(t *testing.T) {
	cache := cacheOf(t, 2, 10, 4, 20, 7, 30)

	// Each requested epoch gives an epoch and its end offset.
	for asked, want := range map[int32][2]int64{
		-1: {-1, -1}, 0: {0, 10}, 2: {2, 20}, 3: {2, 20}, 4: {4, 30}, 6: {4, 30}, 7: {7, 99}, 8: {-1, -1},
	} {
		if epoch, end := cache.EndOffsetFor(asked, 99); [2]int64{int64(epoch), end} != want {
			t.Errorf("epoch %d ends at (%d, %d), want %v", asked, epoch, end, want)
		}
	}
	if epoch, end := (epochcache.Cache{}).EndOffsetFor(0, 5); epoch != -1 || end != -1 {
		t.Errorf("an empty cache gives (%d, %d)", epoch, end)
	}
}

func TestChanges(t *testing.T) {
	cache := cacheOf(t, 2, 10, 4, 20)
	for name, c := range map[string]struct{ got, want epochcache.Cache }{
		"a higher epoch":           {cache.Assign(5, 25), cacheOf(t, 2, 10, 4, 20, 5, 25)},
		"the same epoch":           {cache.Assign(4, 25), cache},
		"a fallen epoch":           {cache.Assign(3, 25), cache},
		"no epoch":                 {cache.Assign(-1, 25), cache},
		"an epoch without records": {cache.Assign(5, 20), cacheOf(t, 2, 10, 5, 20)},
		"a cut at a start":         {cache.TruncateFromEnd(20), cacheOf(t, 2, 10)},
		"a cut past a start":       {cache.TruncateFromEnd(21), cache},
		"a start within an epoch":  {cache.TruncateFromStart(15), cacheOf(t, 2, 15, 4, 20)},
		"a start at an epoch":      {cache.TruncateFromStart(20), cacheOf(t, 4, 20)},
		"a start below all":        {cache.TruncateFromStart(3), cache},
	} {
		if !c.got.Equal(c.want) {
			t.Errorf("%s gives %v, want %v", name, c.got.Entries(), c.want.Entries())
		}
	}
}

func TestNewRefusesDisorder(t *testing.T) {
	for _, list := range []entries{{{-1, 0}}, {{0, -1}}, {{1, 5}, {1, 6}}, {{1, 5}, {2, 5}}} {
		if _, err := epochcache.New(list...); err == nil {
			t.Errorf("%v was accepted", list)
		}
	}
}

func TestCachesStayOrderedAndUnshared(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	caches := []epochcache.Cache{{}}
	copies := []entries{nil} // The entries of each cache when it was made.
	for range 2000 {
		cache := caches[random.IntN(len(caches))]
		offset := random.Int64N(50)
		changed := []epochcache.Cache{
			cache.Assign(random.Int32N(20), offset),
			cache.TruncateFromEnd(offset),
			cache.TruncateFromStart(offset),
		}
		cache = changed[random.IntN(len(changed))]
		if _, err := epochcache.New(cache.Entries()...); err != nil {
			t.Fatal(err)
		}
		caches = append(caches, cache)
		copies = append(copies, cache.Entries())
	}
	for i, cache := range caches {
		if !slices.Equal(cache.Entries(), copies[i]) {
			t.Fatalf("%v has become %v", copies[i], cache.Entries())
		}
	}
}

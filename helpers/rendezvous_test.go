package helpers_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// memoryStore is a job's keys inside one process, as a log of every Put.
type memoryStore struct {
	mu      sync.Mutex
	log     [][2]string
	values  map[string]string
	owners  map[string]*memoryHandle
	changed chan struct{}
}

// memoryHandle is a rank's helpers.Store.
type memoryHandle struct {
	*memoryStore
	// idle, if set, is called when a Watch has nothing more to visit.
	idle func()
}

func newMemoryStore() *memoryStore {
	return &memoryStore{values: map[string]string{}, owners: map[string]*memoryHandle{}, changed: make(chan struct{})}
}

func (s *memoryStore) groups(size int) (all []helpers.Group) {
	for rank := range size {
		all = append(all, helpers.Group{Store: &memoryHandle{memoryStore: s}, Rank: rank, Size: size})
	}
	return all
}

func (h *memoryHandle) Put(_ context.Context, key string, value []byte) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if owner := h.owners[key]; owner != nil && owner != h {
		return fs.ErrExist
	}
	h.log, h.values[key], h.owners[key] = append(h.log, [2]string{key, string(value)}), string(value), h
	close(h.changed)
	h.changed = make(chan struct{})
	return nil
}

func (h *memoryHandle) Watch(ctx context.Context, visit func(string, []byte) bool) error {
	h.mu.Lock()
	present, seen := maps.Clone(h.values), len(h.log)
	h.mu.Unlock()
	for key, value := range present {
		if !visit(key, []byte(value)) {
			return nil
		}
	}
	for ctx.Err() == nil {
		h.mu.Lock()
		news, changed := h.log[seen:], h.changed
		h.mu.Unlock()
		for _, put := range news {
			if seen++; !visit(put[0], []byte(put[1])) {
				return nil
			}
		}
		if len(news) == 0 && h.idle != nil {
			h.idle()
		}
		if len(news) == 0 {
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}
	return ctx.Err()
}

// gatherAlone runs one rank until it has seen all that the store holds, and gives up.
func gatherAlone(g helpers.Group) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	g.Store.(*memoryHandle).idle = cancel
	_, err := helpers.AllGather(ctx, g, "alone")
	return err
}

func gatherRounds(t *testing.T, groups []helpers.Group, label string, rounds int) {
	ctx := efatest.Context(t)
	var ranks sync.WaitGroup
	for _, g := range groups {
		ranks.Go(func() {
			for round := range rounds {
				all, err := helpers.AllGather(ctx, g, fmt.Sprint(label, round, g.Rank))
				assert.NoError(t, err)
				assert.Len(t, all, g.Size)
				for rank, got := range all {
					assert.Equal(t, fmt.Sprint(label, round, rank), got)
				}
			}
		})
	}
	ranks.Wait()
}

func TestAllGatherRoundAfterRound(t *testing.T) {
	for _, size := range []int{1, 2, 16} {
		gatherRounds(t, newMemoryStore().groups(size), "value", 10)
	}
}

func TestAllGatherIgnoresAWholeEarlierRun(t *testing.T) {
	store := newMemoryStore()
	gatherRounds(t, store.groups(4), "stale", 1)
	for rank, want := range []string{"missing 3 of 4 ranks: 1-3;", "missing 2 of 4 ranks: 2-3;", "missing 1 of 4 ranks: 3;", "rank 0 did not confirm"} {
		clear(store.owners) // the processes are dead, and their keys are left
		require.ErrorContains(t, gatherAlone(store.groups(4)[rank]), want)
	}
	for _, size := range []int{4, 3, 5} {
		clear(store.owners)
		gatherRounds(t, store.groups(size), fmt.Sprint("fresh", size), 1)
	}
}

func TestAllGatherNamesWhatIsWrong(t *testing.T) {
	store := newMemoryStore()
	for _, rank := range []int{2, 3, 8} {
		require.ErrorIs(t, gatherAlone(store.groups(10)[rank]), context.Canceled)
	}
	require.ErrorContains(t, gatherAlone(store.groups(10)[5]), "missing 6 of 10 ranks: 0-1, 4, 6-7, 9;")

	err := gatherAlone(store.groups(10)[5])
	require.ErrorIs(t, err, fs.ErrExist)
	require.ErrorContains(t, err, "another process has rank 5")
	require.ErrorContains(t, gatherAlone(store.groups(3)[1]), "the entry of rank 2 has a Size of 10, not 3")

	for want, entry := range map[string]string{
		`"\x1b[31m", which AllGather did not write`: "\x1b[31m",
		"has version 2, not 1":                      `{"version":2,"size":2,"nonce":"n","value":0}`,
	} {
		groups := newMemoryStore().groups(2)
		require.NoError(t, groups[0].Store.Put(t.Context(), "rank/0", []byte(entry)))
		assert.ErrorContains(t, gatherAlone(groups[1]), want)
	}
}

func TestAllGatherOfDifferentTypes(t *testing.T) {
	ctx, groups := efatest.Context(t), newMemoryStore().groups(2)
	other := background(func() error { _, err := helpers.AllGather(ctx, groups[1], "text"); return err })
	_, err := helpers.AllGather(ctx, groups[0], 1)
	require.ErrorContains(t, err, "the value of rank 1 is no int")
	require.ErrorContains(t, <-other, "the value of rank 0 is no string")
}

func TestAllGatherRefusals(t *testing.T) {
	ctx, g := efatest.Context(t), newMemoryStore().groups(1)[0]
	for want, bad := range map[string]helpers.Group{
		"has no Store":  {Size: 1},
		"Size is 0":     {Store: g.Store},
		"Size is 65537": {Store: g.Store, Size: 1<<16 + 1},
		"Rank is -1":    {Store: g.Store, Rank: -1, Size: 1},
		"Rank is 1":     {Store: g.Store, Rank: 1, Size: 1},
	} {
		_, err := helpers.AllGather(ctx, bad, 0)
		assert.ErrorContains(t, err, want)
	}
	var noContext context.Context
	_, contextErr := helpers.AllGather(noContext, g, 0)
	_, typeErr := helpers.AllGather(ctx, g, func() {})
	_, sizeErr := helpers.AllGather(ctx, g, strings.Repeat("x", 64<<10-1))
	assert.ErrorContains(t, contextErr, "the context is nil")
	assert.ErrorContains(t, typeErr, "unsupported type")
	assert.ErrorContains(t, sizeErr, "the limit is 65536")

	largest := strings.Repeat("x", 64<<10-2)
	groups := newMemoryStore().groups(2)
	other := background(func() error { _, err := helpers.AllGather(ctx, groups[1], largest); return err })
	_, err := helpers.AllGather(ctx, groups[0], largest)
	require.NoError(t, errors.Join(err, <-other))
}

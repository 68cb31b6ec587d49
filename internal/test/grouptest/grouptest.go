// Package grouptest is the suite that every helpers.Store must pass.
package grouptest

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// Job is a new, empty store.
type Job struct {
	// Addr is where ranks connect.
	Addr string
	// Open connects a rank to addr.
	Open func(rank int, addr string) (helpers.Group, error)
	// Crash has the store drop, at once, a rank that is behind a Relay and will be restarted.
	Crash func(helpers.Group, *Relay)
}

// Backend starts a Job, which the test ends. With watchful, the store must soon notice that a rank
// behind a Relay has died or frozen. Without, it must be patient with a busy machine.
type Backend func(t *testing.T, size int, watchful bool) Job

func (j Job) open(t *testing.T, ranks ...int) (groups []helpers.Group) {
	for _, rank := range ranks {
		groups = append(groups, j.openAt(t, rank, j.Addr))
	}
	return groups
}

func (j Job) openAt(t *testing.T, rank int, addr string) helpers.Group {
	g := efatest.Must(j.Open(rank, addr))(t)
	t.Cleanup(func() { _ = g.Close() }) // it may have been cut off
	return g
}

// Run runs the suite.
func Run(t *testing.T, start Backend) {
	for name, test := range map[string]func(*testing.T, Backend){
		"WatchListsThenFollows":        watchListsThenFollows,
		"KeysBelongToTheirOwner":       keysBelongToTheirOwner,
		"Limits":                       limits,
		"CallsRepeat":                  callsRepeat,
		"LargestValues":                largestValues,
		"ClosingCostsNoResult":         closingCostsNoResult,
		"ARankThatLeavesIsNamed":       aRankThatLeavesIsNamed,
		"ARankThatLeftEarlierIsNamed":  aRankThatLeftEarlierIsNamed,
		"ARestartedRankPairsNoCalls":   aRestartedRankPairsNoCalls,
		"AnEndedContextNamesTheAbsent": anEndedContextNamesTheAbsent,
		"TwoProcessesWithOneRank":      twoProcessesWithOneRank,
		"DifferentTypes":               differentTypes,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, start)
		})
	}
}

// AwaitCall returns once rank has entered an AllGather, or a call that is made of them.
func AwaitCall(t testing.TB, g helpers.Group, rank int) {
	t.Helper()
	require.NoError(t, g.Store.Watch(efatest.Context(t), fmt.Sprintf("rank/%d/", rank), func(e helpers.Event) bool {
		var state struct{ Phase string }
		return json.Unmarshal(e.Value, &state) != nil || state.Phase != "entered"
	}))
}

// Each runs f for all groups side by side.
func Each(groups []helpers.Group, f func(helpers.Group)) {
	var ranks sync.WaitGroup
	for _, g := range groups {
		ranks.Go(func() { f(g) })
	}
	ranks.Wait()
}

// gather makes a call whose values say which call they belong to, and checks them.
func gather(ctx context.Context, t *testing.T, g helpers.Group, call int) error {
	all, err := helpers.AllGather(ctx, g, [2]int{call, g.Rank})
	if err == nil {
		assert.Len(t, all, g.Size)
	}
	for rank, got := range all {
		assert.Equal(t, [2]int{call, rank}, got)
	}
	return err
}

func gatherAll(t *testing.T, groups []helpers.Group, call int) {
	Each(groups, func(g helpers.Group) { assert.NoError(t, gather(efatest.Context(t), t, g, call)) })
}

func startGather(ctx context.Context, t *testing.T, g helpers.Group, call int) <-chan error {
	result := make(chan error, 1)
	go func() { result <- gather(ctx, t, g, call) }()
	return result
}

func list(t *testing.T, g helpers.Group, prefix string) (found []string) {
	require.NoError(t, g.Store.Watch(efatest.Context(t), prefix, func(e helpers.Event) bool {
		if e.Kind == helpers.KeySet {
			found = append(found, e.Key+"="+string(e.Value))
		}
		return e.Kind != helpers.Listed
	}))
	return found
}

func watchListsThenFollows(t *testing.T, start Backend) {
	ctx, groups := efatest.Context(t), start(t, 3, false).open(t, 0, 1, 2)
	writer, watcher := groups[2].Store, groups[1].Store
	require.NoError(t, writer.Put(ctx, "a/old", []byte("1")))
	require.NoError(t, writer.Put(ctx, "b/old", nil))

	var seen []string
	require.NoError(t, watcher.Watch(ctx, "a/", func(e helpers.Event) bool {
		seen = append(seen, fmt.Sprintf("%s %s %s", [...]string{"set", "gone", "listed"}[e.Kind], e.Key, e.Value))
		if e.Kind == helpers.Listed {
			require.NoError(t, writer.Put(ctx, "b/new", nil))
			require.NoError(t, writer.Put(ctx, "a/new", []byte("2")))
			require.NoError(t, writer.Delete(ctx, "a/old"))
			require.NoError(t, groups[2].Close())
		}
		return len(seen) < 5
	}))
	require.Equal(t, []string{"set a/old 1", "listed  ", "set a/new 2", "gone a/old ", "gone a/new "}, seen)
	require.Equal(t, []uint64{1, 2, 1}, []uint64{watcher.Next("a"), watcher.Next("a"), watcher.Next("b")})
}

func keysBelongToTheirOwner(t *testing.T, start Backend) {
	ctx, groups := efatest.Context(t), start(t, 2, false).open(t, 0, 1)
	value := []byte("first")
	require.NoError(t, groups[0].Store.Put(ctx, "key", value))
	clear(value)
	require.ErrorIs(t, groups[1].Store.Put(ctx, "key", nil), fs.ErrExist)
	require.NoError(t, groups[1].Store.Delete(ctx, "key"))
	require.Equal(t, []string{"key=first"}, list(t, groups[1], "key"))

	require.NoError(t, groups[0].Store.Delete(ctx, "key"))
	require.NoError(t, groups[1].Store.Put(ctx, "key", []byte("second")))
	require.Equal(t, []string{"key=second"}, list(t, groups[0], "key"))
}

func limits(t *testing.T, start Backend) {
	ctx, store := efatest.Context(t), start(t, 2, false).open(t, 0, 1)[1].Store
	key, value := strings.Repeat("k", helpers.MaxKeySize), make([]byte, helpers.MaxValueSize)
	require.ErrorContains(t, store.Put(ctx, key+"k", nil), "the limits are 256 and 1048576")
	require.ErrorContains(t, store.Put(ctx, key, append(value, 0)), "the limits are 256 and 1048576")
	require.NoError(t, store.Put(ctx, key, value))
	require.Error(t, store.Watch(ctx, "", nil))
}

func callsRepeat(t *testing.T, start Backend) {
	groups := start(t, 5, false).open(t, 0, 1, 2, 3, 4)
	Each(groups, func(g helpers.Group) {
		for call := range 10 {
			assert.NoError(t, gather(efatest.Context(t), t, g, call))
		}
	})
	require.Empty(t, list(t, groups[0], "gather/"), "data that the calls left")
	gatherAll(t, start(t, 1, false).open(t, 0), 1)
}

func largestValues(t *testing.T, start Backend) {
	const size = 17 // so that the result is more than one value of the store
	job := start(t, size, false)
	var groups []helpers.Group
	var want []string
	for rank := range size {
		groups = append(groups, job.open(t, rank)...)
		want = append(want, strings.Repeat(string(rune('a'+rank)), 64<<10-2))
	}
	Each(groups, func(g helpers.Group) {
		got, err := helpers.AllGather(efatest.Context(t), g, want[g.Rank])
		assert.NoError(t, err)
		assert.True(t, assert.ObjectsAreEqual(want, got))
	})
}

// slowStore lets the other ranks run as far as they can before each of its watches.
type slowStore struct {
	helpers.Store
	before func()
}

func (s slowStore) Watch(ctx context.Context, prefix string, visit func(helpers.Event) bool) error {
	s.before()
	return s.Store.Watch(ctx, prefix, visit)
}

func closingCostsNoResult(t *testing.T, start Backend) {
	ctx, groups := efatest.Context(t), start(t, 3, false).open(t, 0, 1, 2)
	rankTwoClosed := make(chan struct{})
	groups[1].Store = slowStore{groups[1].Store, func() { <-rankTwoClosed }}
	Each(groups, func(g helpers.Group) {
		assert.NoError(t, gather(ctx, t, g, 1))
		assert.NoError(t, g.Close())
		if g.Rank == 2 {
			close(rankTwoClosed)
		}
	})
}

func aRankThatLeavesIsNamed(t *testing.T, start Backend) {
	for how, leave := range map[string]func(helpers.Group, *Relay){
		"closes":  func(g helpers.Group, _ *Relay) { assert.NoError(t, g.Close()) },
		"dies":    func(_ helpers.Group, r *Relay) { r.Cut() },
		"freezes": func(_ helpers.Group, r *Relay) { r.Freeze() },
	} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			ctx, job := efatest.Context(t), start(t, 3, true)
			relay := NewRelay(t, job.Addr)
			groups := append(job.open(t, 0, 1), job.openAt(t, 2, relay.Addr()))
			gatherAll(t, groups, 1)
			results := []<-chan error{startGather(ctx, t, groups[0], 2), startGather(ctx, t, groups[1], 2)}
			AwaitCall(t, groups[0], 0)
			leave(groups[2], relay)
			for _, result := range results {
				err := <-result
				assert.ErrorIs(t, err, helpers.ErrRankLeft)
				assert.ErrorContains(t, err, "rank 2 ")
			}
		})
	}
}

func aRankThatLeftEarlierIsNamed(t *testing.T, start Backend) {
	for leaver := range 2 {
		groups := start(t, 2, false).open(t, 0, 1)
		gatherAll(t, groups, 1)
		require.NoError(t, groups[leaver].Close())
		err := gather(efatest.Context(t), t, groups[1-leaver], 2)
		require.ErrorIs(t, err, helpers.ErrRankLeft)
		require.ErrorContains(t, err, fmt.Sprint("rank ", leaver, " has "))
	}
}

func aRestartedRankPairsNoCalls(t *testing.T, start Backend) {
	ctx := efatest.Context(t)
	restart := func() (zero, restarted helpers.Group) {
		job := start(t, 2, false)
		relay := NewRelay(t, job.Addr)
		groups := append(job.open(t, 0), job.openAt(t, 1, relay.Addr()))
		gatherAll(t, groups, 1)
		job.Crash(groups[1], relay)
		return groups[0], job.open(t, 1)[0]
	}
	zero, restarted := restart()
	require.ErrorContains(t, gather(ctx, t, restarted, 1), "this rank was restarted")
	require.ErrorContains(t, gather(ctx, t, zero, 2), "rank 1 gave up call 1")

	// The same, if rank 0 is in its second call before the new rank looks.
	zero, restarted = restart()
	restarted.Store = slowStore{restarted.Store, sync.OnceFunc(func() {
		assert.ErrorContains(t, gather(ctx, t, zero, 2), "rank 1 is at call 1, and rank 0 at call 2")
	})}
	require.ErrorContains(t, gather(ctx, t, restarted, 1), "restarted")
}

func anEndedContextNamesTheAbsent(t *testing.T, start Backend) {
	for _, quitter := range []int{0, 1} {
		groups := start(t, 6, false).open(t, 0, 1, 3)
		impatient, cancel := context.WithCancel(efatest.Context(t))
		quit := startGather(impatient, t, groups[quitter], 1)
		others := []<-chan error{startGather(efatest.Context(t), t, groups[1-quitter], 1), startGather(efatest.Context(t), t, groups[2], 1)}
		for _, g := range groups {
			AwaitCall(t, groups[quitter], g.Rank)
		}
		cancel()
		err := <-quit
		require.ErrorIs(t, err, context.Canceled)
		for _, err := range []error{err, <-others[0], <-others[1]} {
			require.ErrorContains(t, err, "missing 3 of 6 ranks: 2, 4-5;")
		}
	}
}

func twoProcessesWithOneRank(t *testing.T, start Backend) {
	ctx, job := efatest.Context(t), start(t, 2, false)
	groups := job.open(t, 0, 1)
	first := startGather(ctx, t, groups[1], 1)
	AwaitCall(t, groups[0], 1)

	second, err := job.Open(1, job.Addr)
	if err == nil {
		err = gather(ctx, t, second, 1)
		require.NoError(t, second.Close())
	}
	require.ErrorIs(t, err, fs.ErrExist)
	require.ErrorContains(t, err, "another process has rank 1")
	require.NoError(t, gather(ctx, t, groups[0], 1))
	require.NoError(t, <-first)
}

func differentTypes(t *testing.T, start Backend) {
	Each(start(t, 2, false).open(t, 0, 1), func(g helpers.Group) {
		if g.Rank == 0 {
			_, err := helpers.AllGather(efatest.Context(t), g, struct{ A int }{1})
			assert.ErrorContains(t, err, "the value of rank 1 is no struct { A int }")
		} else {
			_, err := helpers.AllGather(efatest.Context(t), g, struct{ B int }{1})
			assert.ErrorContains(t, err, "the value of rank 0 is no struct { B int }")
		}
	})
}

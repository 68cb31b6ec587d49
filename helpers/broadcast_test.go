package helpers_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
	"github.com/efa-go/verbs/internal/test/grouptest"
)

const receiverAccess = efa.AccessLocalWrite | efa.AccessRemoteRead

// member is a rank of a broadcast, with its regions.
type member struct {
	*helpers.Transport
	group   helpers.Group
	regions []*helpers.Region
}

// newMembers puts each rank on a card of its own, as far as there are cards.
func newMembers(t testing.TB, size int, lengths ...int) (all []*member) {
	for rank, g := range openGroups(t, size) {
		all = append(all, newMember(t, g, []string{fmt.Sprintf("efa_%d", rank%8)}, lengths...))
	}
	return all
}

func newMember(t testing.TB, g helpers.Group, devices []string, lengths ...int) *member {
	m := &member{Transport: openHost(t, helpers.TransportConfig{}, devices).Transport, group: g}
	for _, length := range lengths {
		m.regions = append(m.regions, efatest.Own(m.Alloc(length, receiverAccess))(t))
	}
	return m
}

func (m *member) fill(seed byte) []byte {
	for i, r := range m.regions {
		copy(r.Bytes(), efatest.Pattern(seed+byte(i), len(r.Bytes())))
	}
	return m.bytes()
}

func (m *member) bytes() (all []byte) {
	for _, r := range m.regions {
		all = append(all, r.Bytes()...)
	}
	return all
}

func (m *member) start(ctx context.Context, cfg helpers.BroadcastConfig) <-chan error {
	return background(func() error { return m.Broadcast(ctx, m.group, m.regions, cfg) })
}

// broadcastAll returns each member's result.
func broadcastAll(ctx context.Context, members []*member, cfg helpers.BroadcastConfig) []error {
	errs := make([]error, len(members))
	var all sync.WaitGroup
	for i, m := range members {
		all.Go(func() { errs[i] = m.Broadcast(ctx, m.group, m.regions, cfg) })
	}
	all.Wait()
	return errs
}

func requireCopies(t testing.TB, want []byte, members ...*member) {
	t.Helper()
	for _, m := range members {
		require.True(t, bytes.Equal(want, m.bytes()), "the bytes of rank %d differ", m.group.Rank)
	}
}

func requireBroadcast(t *testing.T, members []*member, root int, seed byte) {
	t.Helper()
	want := members[root].fill(seed)
	require.NoError(t, errors.Join(broadcastAll(efatest.Context(t), members, helpers.BroadcastConfig{Root: root})...))
	requireCopies(t, want, members...)
}

func failedRanks(t testing.TB, err error) map[int]error {
	t.Helper()
	var failure *helpers.BroadcastError
	require.ErrorAs(t, err, &failure)
	return failure.Failed
}

func TestBroadcastFromEachRoot(t *testing.T) {
	members := newMembers(t, 5, 1, 70_000, 4096, scaled(1<<20)+3)
	for root := range members {
		requireBroadcast(t, members, root, byte(10*root))
	}
}

func TestBroadcastOfNothingOrToNobody(t *testing.T) {
	requireBroadcast(t, newMembers(t, 3), 0, 1)
	requireBroadcast(t, newMembers(t, 1, 100), 0, 1)
}

func TestBroadcastNeedsOnlyRDMARead(t *testing.T) {
	efatest.Fabric(t)
	var members []*member
	for _, g := range openGroups(t, 3) {
		members = append(members, newMember(t, g, []string{readOnlyDevice}, 100_000))
	}
	requireBroadcast(t, members, 0, 1)
}

// Each receiver serves the next, so the root sends one copy, and every card takes part.
func TestBroadcastUsesAChainOverAllCards(t *testing.T) {
	const size = 2 << 20
	limitCards(t, 8, 2*size) // so that the cards decide their shares, and not the scheduler
	var members []*member
	for rank, g := range openGroups(t, 4) {
		members = append(members, newMember(t, g, slices.Concat(nearDevices, farDevices)[2*rank:][:2], size))
	}
	ctx, want := efatest.Context(t), members[0].fill(1)
	receivers := background(func() error { return errors.Join(broadcastAll(ctx, members[1:], helpers.BroadcastConfig{})...) })
	// A rank that came after the others had finished would read from the root.
	missing := len(members) - 1
	require.NoError(t, members[0].group.Store.Watch(ctx, "broadcast/status/", func(e helpers.Event) bool {
		if e.Kind == helpers.KeySet {
			missing--
		}
		return missing > 0
	}))
	require.NoError(t, errors.Join(<-members[0].start(ctx, helpers.BroadcastConfig{}), <-receivers))
	requireCopies(t, want, members...)
	for _, m := range members[1:] {
		for _, device := range m.Stats().Devices {
			require.Greater(t, int(device.Reads.Bytes), size/16, "rank %d", m.group.Rank)
		}
	}
	require.LessOrEqual(t, countObjects(t, efasim.KindAH, "efa_0"), 2, "the root's address handles")
}

func TestBroadcastOfAModelsTensors(t *testing.T) {
	needFastCPU(t)
	lengths := make([]int, 723)
	for i := range lengths {
		lengths[i] = 1 + i*i%9000
	}
	var members []*member
	for _, g := range openGroups(t, 3) {
		members = append(members, newMember(t, g, nearDevices[:2], lengths...))
	}
	requireBroadcast(t, members, 0, 1)
}

// answerCounter counts the links that a rank accepts.
type answerCounter struct {
	helpers.Store
	accepted *sync.Map
}

func (s answerCounter) Put(ctx context.Context, key string, value []byte) error {
	if strings.HasSuffix(key, "/answer") && !bytes.Contains(value, []byte(`"Answer":null`)) {
		s.accepted.Store(string(value), nil)
	}
	return s.Store.Put(ctx, key, value)
}

func TestRepeatedBroadcastsKeepTheirLinksAndKeys(t *testing.T) {
	const calls = 30
	members := newMembers(t, 3, 20_000)
	var accepted sync.Map
	for _, m := range members {
		m.group.Store = answerCounter{m.group.Store, &accepted}
	}
	for call := range calls {
		requireBroadcast(t, members, 0, byte(call))
	}
	links, keys := 0, 0
	for range accepted.Range {
		links++
	}
	require.GreaterOrEqual(t, links, 2)
	require.Less(t, links, calls/2, "a new link for each edge would make %d", 2*calls)
	require.NoError(t, members[0].group.Store.Watch(efatest.Context(t), "broadcast/", func(e helpers.Event) bool {
		keys++
		return e.Kind != helpers.Listed
	}))
	require.Less(t, keys, 16)
}

func TestBroadcastReportsProgress(t *testing.T) {
	const size = 300_000
	members := newMembers(t, 3, size)
	var results []<-chan error
	seen := make([][]int, len(members))
	for rank, m := range members {
		results = append(results, m.start(efatest.Context(t), helpers.BroadcastConfig{Progress: func(done, total int) {
			assert.Equal(t, size, total)
			seen[rank] = append(seen[rank], done)
		}}))
	}
	for rank, result := range results {
		require.NoError(t, <-result)
		require.IsIncreasing(t, seen[rank])
		require.Equal(t, size, slices.Max(seen[rank]))
	}
}

func TestAPanicInProgressEndsTheBroadcast(t *testing.T) {
	members := newMembers(t, 2, 300_000)
	root := members[0].start(efatest.Context(t), helpers.BroadcastConfig{})
	require.PanicsWithValue(t, "oops", func() {
		_ = members[1].Broadcast(efatest.Context(t), members[1].group, members[1].regions, helpers.BroadcastConfig{Progress: func(int, int) { panic("oops") }})
	})
	if err := <-root; err != nil {
		require.ErrorContains(t, failedRanks(t, err)[1], "Progress panicked")
	}
	requireBroadcast(t, members, 0, 1)
}

func TestALateRankKeepsOnlyTheRootWaiting(t *testing.T) {
	ctx, members := efatest.Context(t), newMembers(t, 4, 200_000)
	want := members[0].fill(1)
	root := members[0].start(ctx, helpers.BroadcastConfig{Wait: time.Hour})
	require.NoError(t, errors.Join(broadcastAll(ctx, members[2:], helpers.BroadcastConfig{})...))
	requireCopies(t, want, members[2:]...)
	// They have returned, so nobody may be given these bytes.
	members[2].fill(2)
	members[3].fill(3)

	require.NoError(t, <-members[1].start(ctx, helpers.BroadcastConfig{}))
	requireCopies(t, want, members[1])
	require.NoError(t, <-root)
}

func TestARankThatMissesWaitGoesWithout(t *testing.T) {
	ctx, members := efatest.Context(t), newMembers(t, 3, 1000)
	err := <-members[0].start(ctx, helpers.BroadcastConfig{Wait: time.Millisecond})
	require.EqualError(t, err, "broadcast: 2 of the ranks went without; rank 1-2: it did not come within 1ms")
	for _, err := range broadcastAll(ctx, members[1:], helpers.BroadcastConfig{}) {
		require.ErrorContains(t, err, "raise the root's Wait")
	}
	requireBroadcast(t, members, 0, 1)
}

func TestAReceiverGivesUpOnARootThatNeverComes(t *testing.T) {
	members := newMembers(t, 2, 1000)
	err := <-members[1].start(efatest.Context(t), helpers.BroadcastConfig{Wait: time.Millisecond})
	require.ErrorContains(t, err, "the root, rank 0, did not come within 1ms")
	err = <-members[0].start(efatest.Context(t), helpers.BroadcastConfig{})
	require.ErrorContains(t, failedRanks(t, err)[1], "did not come")
}

func TestAReceiverOutwaitsARootThatServesStragglers(t *testing.T) {
	const wait = time.Second
	ctx, members := efatest.Context(t), newMembers(t, 3, 1000)
	root := members[0].start(ctx, helpers.BroadcastConfig{Wait: time.Hour})
	require.NoError(t, <-members[1].start(ctx, helpers.BroadcastConfig{}))
	second := members[1].start(ctx, helpers.BroadcastConfig{Wait: wait})
	time.Sleep(wait + wait/10)
	require.NoError(t, <-members[2].start(ctx, helpers.BroadcastConfig{}))
	require.NoError(t, <-root)
	require.NoError(t, errors.Join(broadcastAll(ctx, []*member{members[0], members[2]}, helpers.BroadcastConfig{})...))
	require.NoError(t, <-second)
}

func TestNoBroadcastWaitsForARankThatHasLeft(t *testing.T) {
	members := newMembers(t, 4, 1000)
	require.NoError(t, members[2].group.Close())
	rest := slices.Delete(members, 2, 3)
	for call := range byte(2) {
		want := rest[0].fill(call)
		errs := broadcastAll(efatest.Context(t), rest, helpers.BroadcastConfig{Wait: time.Hour})
		require.NoError(t, errors.Join(errs[1:]...))
		require.Len(t, failedRanks(t, errs[0]), 1)
		require.ErrorIs(t, failedRanks(t, errs[0])[2], helpers.ErrRankLeft)
		requireCopies(t, want, rest...)
	}
}

func TestReceiversLearnThatTheRootIsGone(t *testing.T) {
	for _, leaver := range []int{0, 1} { // the store's host, and the root
		members := newMembers(t, 3, 1000)
		result := members[2].start(efatest.Context(t), helpers.BroadcastConfig{Root: 1, Wait: time.Hour})
		require.NoError(t, members[leaver].group.Close())
		require.ErrorIs(t, <-result, helpers.ErrRankLeft)
	}
}

func TestARankThatDisagreesIsLeftOut(t *testing.T) {
	for want, spoil := range map[string]func(*member, *helpers.BroadcastConfig){
		"differ in length": func(m *member, _ *helpers.BroadcastConfig) { slices.Reverse(m.regions) },
		"with 0 bytes":     func(m *member, _ *helpers.BroadcastConfig) { m.regions = nil },
		"Root is 1":        func(_ *member, cfg *helpers.BroadcastConfig) { cfg.Root = 1 },
		"closed or nil":    func(m *member, _ *helpers.BroadcastConfig) { m.regions[1] = nil },
	} {
		t.Run(want, func(t *testing.T) {
			ctx, members := efatest.Context(t), newMembers(t, 3, 1000, 2000)
			data := members[0].fill(1)
			var cfg helpers.BroadcastConfig
			spoil(members[2], &cfg)
			odd := members[2].start(ctx, cfg)
			errs := broadcastAll(ctx, members[:2], helpers.BroadcastConfig{})
			require.ErrorContains(t, <-odd, want)
			require.ErrorContains(t, failedRanks(t, errs[0])[2], want)
			require.NoError(t, errs[1])
			requireCopies(t, data, members[1])
		})
	}
}

func TestBroadcastRefusesBadArguments(t *testing.T) {
	ctx, members := efatest.Context(t), newMembers(t, 2, 1000)
	m, g := members[1], members[1].group
	only := func(access efa.AccessFlags) []*helpers.Region {
		return []*helpers.Region{efatest.Own(m.Alloc(1, access))(t)}
	}
	var none helpers.BroadcastConfig
	var noContext context.Context
	for want, err := range map[string]error{
		"the context is nil":    m.Broadcast(noContext, g, m.regions, none),
		"has no Store":          m.Broadcast(ctx, helpers.Group{}, m.regions, none),
		"Root is 2":             m.Broadcast(ctx, g, m.regions, helpers.BroadcastConfig{Root: 2}),
		"Wait is -1ns":          m.Broadcast(ctx, g, m.regions, helpers.BroadcastConfig{Wait: -1}),
		"the limit is 32768":    m.Broadcast(ctx, g, slices.Repeat(m.regions, 32769), none),
		"another Transport":     m.Broadcast(ctx, g, members[0].regions, none),
		"with AccessRemoteRead": m.Broadcast(ctx, g, only(efa.AccessLocalWrite), none),
		"with AccessLocalWrite": m.Broadcast(ctx, g, only(efa.AccessRemoteRead), none),
		"Transport is closed":   (*helpers.Transport)(nil).Broadcast(ctx, g, m.regions, none),
	} {
		require.ErrorContains(t, err, want)
	}
}

func TestTheRootsFailureReachesTheReceivers(t *testing.T) {
	members := newMembers(t, 2, 1000)
	require.NoError(t, members[0].regions[0].Close())
	errs := broadcastAll(efatest.Context(t), members, helpers.BroadcastConfig{Wait: time.Hour})
	require.ErrorIs(t, errs[0], efa.ErrClosed)
	require.ErrorContains(t, errs[1], "the root failed: broadcast: region 0")
}

// keyRecorder notes the first part of each key that is put.
type keyRecorder struct {
	helpers.Store
	prefixes *sync.Map
}

func (r keyRecorder) Put(ctx context.Context, key string, value []byte) error {
	prefix, _, _ := strings.Cut(key, "/")
	r.prefixes.Store(prefix+"/", nil)
	return r.Store.Put(ctx, key, value)
}

func TestTheStoresContractNamesEachPrefixInUse(t *testing.T) {
	members, prefixes := newMembers(t, 2, 100), new(sync.Map)
	for _, m := range members {
		m.group.Store = keyRecorder{m.group.Store, prefixes}
	}
	requireBroadcast(t, members, 0, 1)
	grouptest.Each([]helpers.Group{members[0].group, members[1].group}, func(g helpers.Group) {
		assert.NoError(t, gatherError(t, g, 0))
	})

	source := string(efatest.Must(os.ReadFile("group_store.go"))(t))
	contract, _, _ := strings.Cut(source, "type Store interface")
	count := 0
	for prefix := range prefixes.Range {
		require.Contains(t, contract, fmt.Sprintf("%q", prefix))
		count++
	}
	require.Equal(t, 3, count)
}

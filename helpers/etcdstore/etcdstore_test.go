package etcdstore_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/helpers/etcdstore"
	"github.com/efa-go/verbs/helpers/etcdstore/internal/etcdtest"
	"github.com/efa-go/verbs/internal/test/efatest"
	"github.com/efa-go/verbs/internal/test/grouptest"
)

func TestMain(m *testing.M) { efasim.Main(m, efasim.Config{}) }

const shortTTL = 3 * time.Second

func open(t *testing.T, client *clientv3.Client, cfg etcdstore.Config) *etcdstore.Store {
	t.Helper()
	return efatest.Own(etcdstore.Open(efatest.Context(t), client, cfg))(t)
}

func keys(t *testing.T, client *clientv3.Client) (all []string) {
	t.Helper()
	for _, kv := range efatest.Must(client.Get(efatest.Context(t), "efa/", clientv3.WithPrefix()))(t).Kvs {
		assert.NotZero(t, kv.Lease, "the lease of %s", kv.Key)
		all = append(all, string(kv.Key))
	}
	return all
}

// everyRank runs f in a process for each rank, which gets its place from the environment.
func everyRank(t *testing.T, size int, f func(g helpers.Group)) {
	if efatest.IsChild(t) {
		store := open(t, etcdtest.Client(t, os.Getenv("ETCD")), etcdstore.Config{Job: "job", TTL: time.Minute})
		f(helpers.Group{Store: store, Rank: efatest.Must(strconv.Atoi(os.Getenv("RANK")))(t), Size: size})
		return
	}
	address := etcdtest.Start(t)
	var ranks sync.WaitGroup
	for rank := range size {
		cmd := efatest.Child(t, "ETCD="+address, "RANK="+strconv.Itoa(rank))
		ranks.Go(func() {
			out, err := cmd.CombinedOutput()
			assert.NoError(t, err, "rank %d: %s", rank, out)
			assert.Contains(t, string(out), "--- PASS: "+t.Name())
		})
	}
	ranks.Wait()
	require.Empty(t, keys(t, etcdtest.Client(t, address)))
}

func TestSixteenProcessesEachSendToEveryOther(t *testing.T) {
	const size = 16
	everyRank(t, size, func(g helpers.Group) {
		node := efatest.NewNode(t, efatest.Config{Device: fmt.Sprint("efa_", g.Rank%2)})
		for slot := range size - 1 {
			require.NoError(t, node.QP.PostRecv(efa.Recv(uint64(slot), node.SGE(2*slot, 2))))
		}
		endpoints, err := helpers.AllGather(efatest.Context(t), g, efatest.Must(helpers.LocalEndpointInfo(node.QP))(t))
		require.NoError(t, err)

		var want, got [][2]byte // from, to
		for rank, endpoint := range endpoints {
			if rank != g.Rank {
				peer := efatest.Own(endpoint.Peer(node.PD))(t)
				require.NoError(t, node.QP.PostSend(efa.Send(0, peer.Dest, node.Register([]byte{byte(g.Rank), byte(rank)}).All())))
				want = append(want, [2]byte{byte(rank), byte(g.Rank)})
			}
		}
		for _, wc := range node.Complete(2 * (size - 1)) {
			if wc.IsRecv() {
				got = append(got, [2]byte(node.Buf[2*wc.ID:]))
			}
		}
		require.ElementsMatch(t, want, got)
	})
}

func TestSixteenProcessesEachReadFromEveryOther(t *testing.T) {
	const size, share, finished = 16, 8 << 10, 1
	everyRank(t, size, func(g helpers.Group) {
		ctx, all := efatest.Context(t), make([]byte, size*share)
		copy(all[g.Rank*share:], efatest.Pattern(byte(g.Rank), share))
		transport := efatest.Own(helpers.OpenTransport(helpers.TransportConfig{ChunkSize: share / 4}))(t)
		region := efatest.Own(transport.Register(all, efa.AccessLocalWrite|efa.AccessRemoteRead))(t)
		links := efatest.Must(transport.Join(ctx, g))(t)
		shares := efatest.Must(helpers.AllGather(ctx, g, efatest.Must(region.Remote().Slice(g.Rank*share, share))(t)))(t)

		for rank, link := range links {
			if rank != g.Rank {
				require.NoError(t, link.Read(ctx, region, shares[rank], helpers.TransferConfig{Offset: rank * share, Tag: finished}))
			}
			require.True(t, bytes.Equal(efatest.Pattern(byte(rank), share), all[rank*share:][:share]), "the share of rank %d", rank)
		}
		for rank, link := range links {
			if rank != g.Rank {
				require.NoError(t, link.Wait(ctx, finished))
			}
		}
	})
}

func TestARestartedJobReadsNothingStale(t *testing.T) {
	t.Parallel()
	address, ctx := etcdtest.Start(t), efatest.Context(t)
	cfg := etcdstore.Config{Job: "job", TTL: shortTTL}

	// Ranks 0 and 2 of a first run announce themselves, and die with their leases standing. That of
	// rank 2 lasts longer, so the new rank 0 finds its value.
	doomed, client := etcdtest.Client(t, address), etcdtest.Client(t, address)
	var first sync.WaitGroup
	for _, rank := range []int{0, 2} {
		g := helpers.Group{Store: open(t, doomed, cfg), Rank: rank, Size: 3}
		cfg.TTL += time.Second
		first.Go(func() {
			_, err := helpers.AllGather(ctx, g, "stale")
			assert.Error(t, err)
		})
	}
	observer := helpers.Group{Store: open(t, client, etcdstore.Config{Job: cfg.Job})}
	grouptest.AwaitCall(t, observer, 0)
	grouptest.AwaitCall(t, observer, 2)
	_ = doomed.Close() // it reports its own cancellation
	first.Wait()

	var second sync.WaitGroup
	for rank := range 3 {
		g := helpers.Group{Store: open(t, client, etcdstore.Config{Job: cfg.Job}), Rank: rank, Size: 3}
		second.Go(func() {
			got, err := helpers.AllGather(ctx, g, fmt.Sprint("fresh ", rank))
			assert.NoError(t, err)
			assert.Equal(t, []string{"fresh 0", "fresh 1", "fresh 2"}, got)
		})
	}
	second.Wait()
}

func TestTheStoreSuite(t *testing.T) {
	t.Parallel()
	address := etcdtest.Start(t)
	grouptest.Run(t, func(t *testing.T, size int, watchful bool) grouptest.Job {
		job := rand.Text()
		openRank := func(rank int, addr string) (helpers.Group, error) {
			cfg := etcdstore.Config{Job: job, TTL: time.Minute}
			if watchful && addr != address {
				cfg.TTL = shortTTL
			}
			store, err := etcdstore.Open(efatest.Context(t), etcdtest.Client(t, addr), cfg)
			return helpers.Group{Store: store, Rank: rank, Size: size}, err
		}
		return grouptest.Job{Addr: address, Open: openRank, Crash: func(g helpers.Group, _ *grouptest.Relay) {
			assert.NoError(t, g.Close()) // as when its lease has run out
		}}
	})
}

// compacting is a rank whose every step finds that etcd has forgotten all before it.
type compacting struct {
	helpers.Store
	compact func()
}

func (c compacting) Watch(ctx context.Context, prefix string, visit func(helpers.Event) bool) error {
	return c.Store.Watch(ctx, prefix, func(e helpers.Event) bool {
		c.compact()
		return visit(e)
	})
}

func TestCompactionsMixNoCalls(t *testing.T) {
	t.Parallel()
	client, ctx := etcdtest.Client(t, etcdtest.Start(t)), efatest.Context(t)
	compact := func() {
		put, err := client.Put(ctx, "other", "")
		if assert.NoError(t, err) {
			_, _ = client.Compact(ctx, put.Header.Revision) // another rank may have gone further
		}
	}
	var ranks sync.WaitGroup
	for rank := range 3 {
		store := open(t, client, etcdstore.Config{Job: "job", TTL: time.Minute})
		ranks.Go(func() {
			defer store.Close()
			for call := range 5 {
				got, err := helpers.AllGather(ctx, helpers.Group{Store: compacting{store, compact}, Rank: rank, Size: 3}, 10*call+rank)
				assert.NoError(t, err)
				assert.Equal(t, []int{10 * call, 10*call + 1, 10*call + 2}, got)
			}
		})
	}
	ranks.Wait()
}

func TestATimeOutNamesAMissingRankZero(t *testing.T) {
	t.Parallel()
	client := etcdtest.Client(t, etcdtest.Start(t))
	g := helpers.Group{Store: open(t, client, etcdstore.Config{Job: "job"}), Rank: 1, Size: 5}
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()

	_, err := helpers.AllGather(ctx, g, 0)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorContains(t, err, "missing 4 of 5 ranks: 0, 2-4;")
}

func TestJobsKeepApartAndLeaveNothing(t *testing.T) {
	client, ctx := etcdtest.Client(t, etcdtest.Start(t)), efatest.Context(t)
	outer, inner := open(t, client, etcdstore.Config{Job: " a "}), open(t, client, etcdstore.Config{Job: "a/b"})
	require.NoError(t, inner.Put(ctx, "key", []byte("inner")))
	require.NoError(t, outer.Put(ctx, "z", []byte("1")))
	require.Equal(t, []string{"efa/a%2Fb/key", "efa/a/z"}, keys(t, client))

	require.NoError(t, outer.Close())
	require.Equal(t, []string{"efa/a%2Fb/key"}, keys(t, client))
}

func TestCloseEndsEveryCall(t *testing.T) {
	store, ctx := open(t, etcdtest.Client(t, etcdtest.Start(t)), etcdstore.Config{Job: "job"}), efatest.Context(t)
	require.NoError(t, store.Put(ctx, "key", nil))

	require.ErrorIs(t, store.Watch(ctx, "", func(helpers.Event) bool { return store.Close() == nil }), fs.ErrClosed)
	for _, closed := range []*etcdstore.Store{store, nil, {}} {
		require.ErrorIs(t, closed.Put(ctx, "key", nil), fs.ErrClosed)
		require.NoError(t, closed.Close())
	}
}

func TestOpenRefusals(t *testing.T) {
	silent := efatest.Own(net.Listen("tcp", "127.0.0.1:0"))(t)
	client := etcdtest.Client(t, silent.Addr().String())
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	for want, cfg := range map[string]etcdstore.Config{
		"the job id has 0 bytes":   {Job: "  "},
		"the job id has 257 bytes": {Job: strings.Repeat("x", 257)},
		"the TTL is 10ns":          {Job: "job", TTL: 10},
		"the TTL is 2h0m0s":        {Job: "job", TTL: 2 * time.Hour},
		fmt.Sprintf("check that etcd runs at [%q]", silent.Addr()): {Job: "job"},
	} {
		_, err := etcdstore.Open(ctx, client, cfg)
		assert.ErrorContains(t, err, want)
	}
	_, err := etcdstore.Open(ctx, nil, etcdstore.Config{Job: "job"})
	require.ErrorContains(t, err, "is nil")
}

func TestAWatchSurvivesCompactions(t *testing.T) {
	t.Parallel()
	client, ctx := etcdtest.Client(t, etcdtest.Start(t)), efatest.Context(t)
	store := open(t, client, etcdstore.Config{Job: "job"})
	put := func(keys ...string) {
		for _, key := range keys {
			require.NoError(t, store.Put(ctx, key, nil))
		}
	}
	compact := func() {
		efatest.Must(client.Compact(ctx, efatest.Must(client.Get(ctx, "none"))(t).Header.Revision))(t)
	}
	put("kept", "deleted", "replaced")
	var seen []string
	require.NoError(t, store.Watch(ctx, "", func(e helpers.Event) bool {
		seen = append(seen, [...]string{"+", "-", "listed"}[e.Kind]+e.Key)
		if e.Kind == helpers.Listed { // between the listing and the stream
			require.NoError(t, errors.Join(store.Delete(ctx, "deleted"), store.Delete(ctx, "replaced")))
			put("replaced", "twice", "twice")
			compact()
		}
		if e.Key == "twice" { // and again, while it catches up
			put("next", "last")
			compact()
		}
		return e.Key != "last"
	}))
	require.Equal(t, []string{"+kept", "+deleted", "+replaced", "listed", "-deleted", "-replaced", "+replaced", "+twice", "+next", "+last"}, seen)
}

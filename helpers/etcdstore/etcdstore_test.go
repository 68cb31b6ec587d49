package etcdstore_test

import (
	"bytes"
	"context"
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

	// Ranks 0 and 2 of a first run announce themselves, and die with their leases standing.
	doomed, client := etcdtest.Client(t, address), etcdtest.Client(t, address)
	var first sync.WaitGroup
	for _, rank := range []int{0, 2} {
		g := helpers.Group{Store: open(t, doomed, cfg), Rank: rank, Size: 3}
		first.Go(func() {
			_, err := helpers.AllGather(ctx, g, "stale")
			assert.Error(t, err)
		})
	}
	require.Eventually(t, func() bool { return len(keys(t, client)) == 2 }, efatest.Patience, time.Millisecond)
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

func TestTwoProcessesWithOneRank(t *testing.T) {
	t.Parallel()
	client, cfg := etcdtest.Client(t, etcdtest.Start(t)), etcdstore.Config{Job: "job", TTL: 6 * time.Second}
	ctx, cancel := context.WithCancel(efatest.Context(t))
	errs := make(chan error)
	for range 2 {
		g := helpers.Group{Store: open(t, client, cfg), Rank: 1, Size: 2}
		go func() {
			_, err := helpers.AllGather(ctx, g, 0)
			errs <- err
		}()
	}
	err := <-errs
	cancel()
	assert.ErrorIs(t, err, fs.ErrExist)
	assert.ErrorContains(t, err, "another process has rank 1")
	assert.ErrorIs(t, <-errs, context.Canceled)
}

func TestATimeOutNamesTheMissingRanks(t *testing.T) {
	t.Parallel()
	client := etcdtest.Client(t, etcdtest.Start(t))
	g := helpers.Group{Store: open(t, client, etcdstore.Config{Job: "job"}), Rank: 1, Size: 5}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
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

	var seen []string
	require.NoError(t, outer.Watch(ctx, func(key string, value []byte) bool {
		if seen = append(seen, key+"="+string(value)); len(seen) == 1 {
			require.NoError(t, outer.Put(ctx, "z", []byte("2")))
			require.NoError(t, inner.Put(ctx, "key", []byte("again")))
			require.NoError(t, outer.Put(ctx, "z", []byte("3")))
		}
		return len(seen) < 3
	}))
	require.Equal(t, []string{"z=1", "z=2", "z=3"}, seen)

	require.NoError(t, outer.Close())
	require.Equal(t, []string{"efa/a%2Fb/key"}, keys(t, client))
}

func TestCloseEndsEveryCall(t *testing.T) {
	store, ctx := open(t, etcdtest.Client(t, etcdtest.Start(t)), etcdstore.Config{Job: "job"}), efatest.Context(t)
	require.NoError(t, store.Put(ctx, "key", nil))

	require.ErrorIs(t, store.Watch(ctx, func(string, []byte) bool { return store.Close() == nil }), fs.ErrClosed)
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
	put("old", "first")
	var seen []string
	require.NoError(t, store.Watch(ctx, func(key string, _ []byte) bool {
		switch seen = append(seen, key); key {
		case "first": // between the listing and the stream
			put("z", "y", "x")
			compact()
			put("twice", "twice")
		case "x": // and again, while it catches up
			put("w")
			compact()
			put("last")
		}
		return key != "last"
	}))
	require.Equal(t, []string{"old", "first", "z", "y", "x", "twice", "w", "last"}, seen)
}

package helpers_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
	"github.com/efa-go/verbs/internal/test/grouptest"
)

const anyPort = "127.0.0.1:0"

func groupConfig(rank, size int, address string) helpers.GroupConfig {
	return helpers.GroupConfig{Rank: rank, Size: size, Rendezvous: address, Job: "job", Key: []byte("secret"), Timeout: efatest.Patience}
}

func openGroup(t testing.TB, cfg helpers.GroupConfig) helpers.Group {
	t.Helper()
	return efatest.Own(helpers.OpenGroup(efatest.Context(t), cfg))(t)
}

// openGroups returns every rank of a job on loopback.
func openGroups(t testing.TB, size int) []helpers.Group {
	t.Helper()
	groups := []helpers.Group{openGroup(t, groupConfig(0, size, anyPort))}
	for rank := 1; rank < size; rank++ {
		groups = append(groups, openGroup(t, groupConfig(rank, size, groups[0].Addr().String())))
	}
	return groups
}

// shortGroupTimeout does not need an idle machine: a group counts its own ticks, and all ranks
// here share one process, so a pause stops both the heartbeats and the count.
const shortGroupTimeout = time.Second

func TestGroupPassesTheStoreSuite(t *testing.T) {
	t.Parallel()
	grouptest.Run(t, func(t *testing.T, size int, watchful bool) grouptest.Job {
		cfg := groupConfig(0, size, anyPort)
		if watchful {
			cfg.Timeout = shortGroupTimeout
		}
		zero := openGroup(t, cfg)
		return grouptest.Job{
			Addr: fmt.Sprint(zero.Addr()),
			Open: func(rank int, addr string) (helpers.Group, error) {
				if rank == 0 {
					return zero, nil
				}
				return helpers.OpenGroup(efatest.Context(t), groupConfig(rank, size, addr))
			},
			Crash: func(_ helpers.Group, r *grouptest.Relay) { r.Cut() },
		}
	})
}

func TestGroupNoticesAFrozenRankZeroByItsTimeout(t *testing.T) {
	grouptest.InVirtualTime(t, func(t testing.TB) {
		cfg := groupConfig(0, 2, anyPort)
		cfg.Timeout = 0
		relay := grouptest.NewRelay(t, openGroup(t, cfg).Addr().String())
		g := openGroup(t, groupConfig(1, 2, relay.Addr()))
		relay.Freeze()
		frozen := time.Now()

		err := gatherError(t, g, 0)

		require.ErrorIs(t, err, helpers.ErrRankSilent)
		require.ErrorContains(t, err, "rank 0 was silent for 5s")
		require.WithinRange(t, time.Now(), frozen.Add(5*time.Second), frozen.Add(7*time.Second))
	})
}

func TestGroupRemembersARankThatLeftBeforeAnyCall(t *testing.T) {
	ctx, groups := efatest.Context(t), openGroups(t, 3)
	require.NoError(t, groups[2].Close())
	_, err := helpers.AllGather(ctx, groups[0], 0)
	require.ErrorContains(t, err, "rank 2 has closed its Group")
	require.NotErrorIs(t, err, helpers.ErrRankSilent)
	require.NoError(t, groups[0].Close())
	_, err = helpers.AllGather(ctx, groups[1], 0)
	require.ErrorContains(t, err, "rank 0 has closed its Group, after rank 2 had left")
}

func TestGroupDeliversWhatWasPutBeforeRankZeroClosed(t *testing.T) {
	ctx, groups := efatest.Context(t), openGroups(t, 2)
	count := 0
	err := groups[1].Store.Watch(ctx, "key", func(e helpers.Event) bool {
		if e.Kind == helpers.KeySet {
			count++
			return true
		}
		for range 20 {
			require.NoError(t, groups[0].Store.Put(ctx, "key", make([]byte, helpers.MaxValueSize)))
		}
		return groups[0].Close() == nil
	})
	require.ErrorIs(t, err, helpers.ErrRankLeft)
	require.Equal(t, 20, count)
}

func TestGroupCloseEndsItsCalls(t *testing.T) {
	ctx, groups := efatest.Context(t), openGroups(t, 3)
	for _, g := range []helpers.Group{groups[1], groups[0]} {
		require.ErrorIs(t, g.Store.Watch(ctx, "", func(helpers.Event) bool { return g.Close() == nil }), efa.ErrClosed)
		_, err := helpers.AllGather(ctx, g, 0)
		require.ErrorIs(t, err, efa.ErrClosed)
	}
	require.NoError(t, helpers.Group{}.Close())
	require.Nil(t, helpers.Group{}.Addr())
}

func TestGroupAdmitsARankThatRestartsAtOnce(t *testing.T) {
	address := openGroup(t, groupConfig(0, 2, anyPort)).Addr().String()
	for range 20 {
		require.NoError(t, openGroup(t, groupConfig(1, 2, address)).Close())
		relay := grouptest.NewRelay(t, address)
		openGroup(t, groupConfig(1, 2, relay.Addr()))
		relay.Cut()
	}
}

// A rank may be done with one group, and open the next, while rank 0 still has the first.
func TestGroupARankThatHasFinishedWaitsForTheNextGroup(t *testing.T) {
	t.Run("AllGather", func(t *testing.T) {
		requireTwoGroupsInTurn(t, func(groups ...helpers.Group) {
			grouptest.Each(groups, func(g helpers.Group) { assert.NoError(t, gatherError(t, g, 0)) })
		})
	})
	t.Run("Broadcast", func(t *testing.T) {
		requireTwoGroupsInTurn(t, func(groups ...helpers.Group) {
			root, receiver := newMember(t, groups[0], []string{"efa_0"}, 100), newMember(t, groups[1], []string{"efa_1"}, 100)
			requireBroadcast(t, []*member{root, receiver}, 0, 1)
		})
	})
}

func requireTwoGroupsInTurn(t *testing.T, call func(...helpers.Group)) {
	first := openGroups(t, 2)
	address := first[0].Addr().String()
	call(first...)
	require.NoError(t, first[1].Close())

	for patience := 20 * time.Millisecond; ; patience *= 2 {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		_, err := helpers.OpenGroup(ctx, groupConfig(1, 2, address))
		cancel()
		require.ErrorIs(t, err, context.DeadlineExceeded)
		if strings.Contains(err.Error(), "rank 0 still has the Group that this rank has closed") {
			break
		}
		require.Less(t, patience, efatest.Patience, err)
	}
	require.NoError(t, first[0].Close())
	call(openGroup(t, groupConfig(0, 2, address)), openGroup(t, groupConfig(1, 2, address)))
}

func TestGroupRankZeroMayStartLast(t *testing.T) {
	// The first attempt meets a listener that hangs up.
	listener := efatest.Must(net.Listen("tcp", anyPort))(t)
	address := listener.Addr().String()
	opened := background(func() error {
		g, err := helpers.OpenGroup(efatest.Context(t), groupConfig(1, 3, address))
		return errors.Join(err, g.Close())
	})
	require.NoError(t, efatest.Must(listener.Accept())(t).Close())
	require.NoError(t, listener.Close())
	openGroup(t, groupConfig(0, 3, address))
	require.NoError(t, <-opened)

	_, err := helpers.OpenGroup(t.Context(), groupConfig(0, 3, address))
	require.ErrorContains(t, err, "a free port")
}

func TestGroupSaysWhatItCouldNotReach(t *testing.T) {
	silent := efatest.Own(net.Listen("tcp", anyPort))(t)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err := helpers.OpenGroup(ctx, groupConfig(1, 2, silent.Addr().String()))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorContains(t, err, "rank 1 could not reach rank 0 at "+silent.Addr().String())

	web := httptest.NewServer(nil)
	defer web.Close()
	_, err = helpers.OpenGroup(efatest.Context(t), groupConfig(1, 2, web.Listener.Addr().String()))
	require.ErrorContains(t, err, "is no rank 0")
}

func TestGroupRefusesWithTheCureAndGoesOn(t *testing.T) {
	zero := openGroup(t, groupConfig(0, 2, anyPort))
	good := groupConfig(1, 2, zero.Addr().String())
	for want, change := range map[string]func(*helpers.GroupConfig){
		"hosts that share no home folder":       func(c *helpers.GroupConfig) { c.Key = []byte("other") },
		`another job, "job" and not "\x1b"`:     func(c *helpers.GroupConfig) { c.Job = "\x1b" },
		"has 2 ranks, and that of rank 1 has 3": func(c *helpers.GroupConfig) { c.Size = 3 },
	} {
		cfg := good
		change(&cfg)
		_, err := helpers.OpenGroup(efatest.Context(t), cfg)
		require.ErrorContains(t, err, want)
	}
	good.Key = []byte("\ufeffsecret\r\n")
	good.Job = " job\n"
	grouptest.Each([]helpers.Group{zero, openGroup(t, good)}, func(g helpers.Group) {
		_, err := helpers.AllGather(efatest.Context(t), g, 0)
		assert.NoError(t, err)
	})
}

func TestGroupRankZeroSaysWhyARankMayBeMissing(t *testing.T) {
	t.Setenv("RANK", "0")
	t.Setenv("WORLD_SIZE", "2")
	zero := openGroup(t, helpers.GroupConfig{Rendezvous: anyPort, Key: []byte("other")})
	_, err := helpers.OpenGroup(efatest.Context(t), groupConfig(1, 2, zero.Addr().String()))
	require.Error(t, err)

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		_, err := helpers.AllGather(ended, zero, 0)
		assert.ErrorContains(t, err, "(the size of 2 is from WORLD_SIZE)")
		assert.ErrorContains(t, err, "was refused: it has another key")
	}, efatest.Patience, time.Millisecond)
}

func TestGroupHidesWhatItCarries(t *testing.T) {
	zero := openGroup(t, groupConfig(0, 2, anyPort))
	relay := grouptest.NewRelay(t, zero.Addr().String())
	text := strings.Repeat("in the clear ", 1000)
	require.NoError(t, openGroup(t, groupConfig(1, 2, relay.Addr())).Store.Put(efatest.Context(t), "key", []byte(text)))
	require.Greater(t, len(relay.Seen()), len(text))
	require.NotContains(t, string(relay.Seen()), "in the clear")
	require.NotContains(t, string(relay.Seen()), "secret")
}

func TestGroupStrangersTakeNoPlace(t *testing.T) {
	zero := openGroup(t, groupConfig(0, 2, anyPort))
	address := zero.Addr().String()
	dial := func() net.Conn { return efatest.Own(net.Dial("tcp", address))(t) }

	talker := dial()
	efatest.Must(io.WriteString(talker, "GET /health HTTP/1.1\r\n\r\n"))(t)
	_, _ = io.Copy(io.Discard, talker) // until rank 0 hangs up

	// A client that does not check rank 0 is refused by it, with a certificate or without.
	web := httptest.NewTLSServer(nil)
	web.Close()
	for _, certificates := range [][]tls.Certificate{nil, web.TLS.Certificates} {
		_, err := tls.Client(dial(), &tls.Config{InsecureSkipVerify: true, Certificates: certificates}).Read(make([]byte, 1))
		require.ErrorContains(t, err, "certificate")
	}

	oldest := dial()
	for range 1024 + 2 {
		dial()
	}
	_, err := oldest.Read(make([]byte, 1))
	require.ErrorIs(t, err, io.EOF)
	openGroup(t, groupConfig(1, 2, address))
}

func TestGroupLimitsWhatARankHolds(t *testing.T) {
	ctx, store := efatest.Context(t), openGroups(t, 2)[1].Store
	var watch func(depth int) error
	watch = func(depth int) (inner error) {
		if err := store.Watch(ctx, "none", func(helpers.Event) bool {
			inner = watch(depth + 1)
			return false
		}); err != nil {
			return fmt.Errorf("watch %d: %w", depth, err)
		}
		return inner
	}
	require.EqualError(t, watch(1), "watch 1025: a rank may have 1024 watches at a time")
	require.ErrorIs(t, store.Put(ctx, "rank/0/here", nil), fs.ErrExist)
}

func TestGroupKeyFileIsMadeOnceAndPrivate(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("XDG_CONFIG_HOME", dir)
	t.Setenv("EFA_JOB_KEY", "")
	zeros := make([]helpers.Group, 8)
	var opening sync.WaitGroup
	for i := range zeros {
		opening.Go(func() { zeros[i] = openGroup(t, helpers.GroupConfig{Size: 2, Rendezvous: anyPort}) })
	}
	opening.Wait()
	path := filepath.Join(dir, "efa", "key")
	require.Equal(t, fs.FileMode(0o600), efatest.Must(os.Stat(path))(t).Mode())
	require.Len(t, efatest.Must(os.ReadDir(filepath.Dir(path)))(t), 1)

	// A host with no home folder is given the file's text.
	t.Setenv("XDG_CONFIG_HOME", "")
	t.Setenv("HOME", "")
	_, err := helpers.OpenGroup(t.Context(), helpers.GroupConfig{Size: 2, Rendezvous: anyPort})
	require.ErrorContains(t, err, "give all ranks the same secret in EFA_JOB_KEY")
	openGroup(t, helpers.GroupConfig{Size: 1})
	t.Setenv("EFA_JOB_KEY", string(efatest.Must(os.ReadFile(path))(t)))
	for _, zero := range zeros {
		t.Setenv("EFA_RENDEZVOUS", zero.Addr().String())
		openGroup(t, helpers.GroupConfig{Rank: 1, Size: 2})
	}
}

func TestGroupConfigRefusals(t *testing.T) {
	for want, cfg := range map[string]helpers.GroupConfig{
		"no launcher started this process":  {},
		"Size is 0":                         {Rank: 1},
		"Size is 65537":                     {Size: 1<<16 + 1},
		"Rank is 2":                         {Rank: 2, Size: 2},
		"the job's name has 257 bytes":      {Size: 1, Job: strings.Repeat("x", 257)},
		"Timeout is 5ns":                    {Size: 1, Timeout: 5},
		`Rendezvous is "a b"`:               {Size: 1, Rendezvous: "a b"},
		"as Rendezvous HOST:PORT or in EFA": {Size: 2},
		"cannot connect to port 0":          {Rank: 1, Size: 2, Rendezvous: anyPort},
		"from Key, is blank":                {Size: 2, Rendezvous: anyPort, Key: []byte("\n")},
	} {
		_, err := helpers.OpenGroup(t.Context(), cfg)
		assert.ErrorContains(t, err, want)
	}
	var noContext context.Context
	_, err := helpers.OpenGroup(noContext, helpers.GroupConfig{Size: 1})
	require.ErrorContains(t, err, "the context is nil")

	t.Setenv("PMIX_RANK", "0")
	_, err = helpers.OpenGroup(t.Context(), helpers.GroupConfig{})
	require.ErrorContains(t, err, "give Rank from 0 to one less than Size")
}

func TestTheGroupPagesSnippetsComeFromTests(t *testing.T) {
	efatest.RequireSnippets(t, "../docs/groups.md", "../examples/join/main.go", "etcdstore/join_test.go")
}

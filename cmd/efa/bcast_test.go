package main

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/cmd/efa/internal/bcast"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
	"github.com/efa-go/verbs/internal/test/treetest"
)

// addModel adds small files to the job's weights.
func (j *bcastJob) addModel() {
	treetest.Write(j.t, j.src+"/config.json", []byte("{}"))
	treetest.Write(j.t, j.src+"/sub/empty", nil)
	require.NoError(j.t, os.Symlink("../weights", j.src+"/sub/link"))
}

func TestBcastCopiesAFolderThroughASmallRing(t *testing.T) {
	j := newBcastJob(t, "p4d", 4, 1<<20)
	j.addModel()
	j.flags = []string{"--memory", "256k", "--json"}
	for range 2 { // the second finds all there
		j.startAll()
		report := decode[bcast.Report](t, j.succeed())
		require.Equal(t, bcast.Contents{Files: 4, Bytes: 2<<20 + 2}, report.Contents)
		require.Equal(t, 4, report.Ranks)
		require.Positive(t, report.BytesPerSecond)
		require.Empty(t, report.Failed)
		for rank := range j.ranks {
			treetest.RequireCopy(t, j.src, j.dest(rank))
		}
	}
}

func TestBcastToOneDestAndToTheSourceItself(t *testing.T) {
	j := newBcastJob(t, "p6", 4, 300_000)
	j.dests = []string{j.src, j.dest(1), j.dest(1), j.src}
	before := treetest.Describe(t, j.src)
	j.startAll()
	require.Regexp(t, `\n4 of 4 ranks have 300 kB in 1 file, after [\d.]+ s, sent at [\d.]+ .?B/s\n$`, j.succeed())
	require.Equal(t, before, treetest.Describe(t, j.src))
	treetest.RequireCopy(t, j.src, j.dest(1))
}

func TestBcastNamesEachRankThatWentWithout(t *testing.T) {
	t.Parallel()
	j := newBcastJob(t, "p6", 5, 300_000)
	treetest.Write(t, j.dest(0)+"/weights", []byte("mine"))
	treetest.Write(t, j.dest(1)+"/weights", []byte("mine"))
	j.start(0, "--json")
	j.start(1)
	j.start(2, "--device", "efa_99")
	require.NoError(t, j.fabric.CutLink("efa_3"))
	j.start(3)
	j.start(4)

	first := j.ranks[0].wait()
	require.Equal(t, 1, first.status)
	failed := decode[bcast.Report](t, first.stdout).Failed
	require.Len(t, failed, 4, first)
	for rank, want := range []string{"add --force", "add --force", "efa_99", "no data reaches it"} {
		require.Equal(t, rank, failed[rank].Rank)
		require.NotEmpty(t, failed[rank].Host)
		require.Contains(t, failed[rank].Reason, want)
		if rank > 0 {
			j.ranks[rank].wait().failedWith(t, fmt.Sprint("rank ", rank))
		}
	}
	require.Equal(t, outcome{stderr: "received 300 kB in 1 file (rank 0 has the report)\n"}, j.ranks[4].wait())
	treetest.RequireCopy(t, j.src, j.dest(4))

	require.NoError(t, j.fabric.HealLink("efa_3"))
	j.flags = []string{"--force"}
	j.startAll()
	j.succeed()
	treetest.RequireCopy(t, j.src, j.dest(0))
	treetest.RequireCopy(t, j.src, j.dest(1))
}

func TestBcastGivesUpOnAnAbsentRank(t *testing.T) {
	j := newBcastJob(t, "p6", 2, 1000)
	j.start(0, "--wait", "10ms")
	got := j.ranks[0].wait()
	require.Equal(t, 1, got.status)
	require.Contains(t, got.stdout, "1 of 2 ranks have 1.0 kB")
	require.Contains(t, got.stdout, "rank 1 went without: it did not come within 10ms\n")
	require.Contains(t, got.stdout, "the size of 2 is from --size")
}

func TestBcastReadsTheSourceAgainForALateRank(t *testing.T) {
	t.Parallel()
	j := newBcastJob(t, "p6", 3, 1<<20)
	j.flags = []string{"--memory", "256k"}
	j.start(0)
	j.start(2)
	require.Zero(t, j.ranks[2].wait().status)
	j.ranks[0].await(j.ranks[0].stderr, "sent 1.0 MB of 1.0 MB; waiting for rank 1")
	j.start(1)
	require.Zero(t, j.ranks[1].wait().status)
	require.Zero(t, j.ranks[0].wait().status)
	treetest.RequireCopy(t, j.src, j.dest(1))
}

func TestBcastSendsNothingOfABadSource(t *testing.T) {
	j := newBcastJob(t, "p6", 2, 1000)
	require.NoError(t, os.Symlink("gone", j.src+"/dangling"))
	j.start(1)
	j.start(0)
	for rank, p := range j.ranks {
		p.wait().failedWith(t, j.src+"/dangling", "does not exist")
		require.NoDirExists(t, j.dest(rank))
	}
}

func TestBcastNeedsRDMA(t *testing.T) {
	dir := t.TempDir()
	runEFA(t, "bcast", "--sim", "--profile", "c5n", dir, dir).failedWith(t, "bcast needs RDMA read", "p4d")
}

func TestBcastRefusesBadArguments(t *testing.T) {
	for want, args := range map[string][]string{
		"needs SRC and DEST":        {"a"},
		"name their folder":         {"a", "b", "c"},
		"256 KiB or more":           {"--memory", "512", "a", "b"},
		"ambiguous":                 {"--memory", "4GB", "a", "b"},
		"no such file or directory": {"--sim", "--memory", "4G", "/no/such/model", "b"},
	} {
		runEFA(t, append([]string{"bcast"}, args...)...).failedWith(t, want)
	}
}

// startMidway returns when every receiver has written a part of the weights, and cannot get the rest.
func (j *bcastJob) startMidway() {
	j.limit(100_000)
	j.flags = []string{"--memory", "256k"}
	j.startAll()
	for rank := 1; rank < len(j.ranks); rank++ {
		require.Eventually(j.t, func() bool { return len(treetest.Files(j.t, j.dest(rank))) > 0 }, efatest.Patience, 5*time.Millisecond)
	}
}

func TestAnInterruptedBcastLeavesNoPartialFile(t *testing.T) {
	t.Parallel()
	for _, interrupted := range []int{0, 1} {
		j := newBcastJob(t, "p6", 2, 8<<20)
		j.startMidway()
		j.ranks[interrupted].signal(syscall.SIGINT)
		require.Equal(t, 130, j.ranks[interrupted].wait().status)
		other := j.ranks[1-interrupted].wait()
		require.Equal(t, 1, other.status)
		require.Contains(t, other.stdout+other.stderr, "interrupted")
		require.Empty(t, treetest.Files(t, j.dest(1)))
	}
}

func TestBcastFailsEverywhereIfTheSourceChanges(t *testing.T) {
	j := newBcastJob(t, "p6", 3, 8<<20)
	j.startMidway()
	require.NoError(t, os.WriteFile(j.src+"/weights", efatest.Pattern(2, 8<<20), 0))
	j.limit(0)
	for rank, p := range j.ranks {
		got := p.wait()
		require.Equal(t, 1, got.status)
		require.Contains(t, got.stderr, `weights" changed while it was being sent`)
		if rank > 0 {
			require.Empty(t, treetest.Files(t, j.dest(rank)))
		}
	}
}

var faultySeeds = flag.Int("bcast-seeds", 2, "the number of runs of TestBcastWithRandomFaults")

// A run's faults come from its seed, but the state that they meet depends on timing.
func TestBcastWithRandomFaults(t *testing.T) {
	t.Parallel()
	for seed := range uint64(*faultySeeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			runWithRandomFaults(t, seed)
		})
	}
}

// runWithRandomFaults runs the command, or for an odd seed the library, whose ranks check their
// own bytes and leaks.
func runWithRandomFaults(t *testing.T, seed uint64) {
	const ranks, size = 6, 2 << 20
	random := rand.New(rand.NewPCG(seed, 0))
	j := newBcastJob(t, "p6", ranks, size)
	j.library = seed%2 == 1
	j.flags = []string{"--memory", "512k", "--wait", "20s"}
	j.limit(size)
	j.startAll()
	j.release()
	j.awaitTraffic()

	harmed := map[int]string{}
	var frozen []int
	for range 1 + random.IntN(3) {
		time.Sleep(time.Duration(random.Int64N(int64(400 * time.Millisecond))))
		rank := 1 + random.IntN(ranks-1)
		if random.IntN(10) == 0 {
			rank = 0
		}
		fault := []string{"kill", "freeze", "cut", "pause"}[random.IntN(4)]
		t.Log(fault, rank)
		switch fault {
		case "kill":
			j.signal(rank, syscall.SIGKILL)
		case "freeze":
			j.signal(rank, syscall.SIGSTOP)
			frozen = append(frozen, rank)
		case "cut":
			require.NoError(t, j.fabric.CutLink(fmt.Sprint("efa_", rank)))
		case "pause": // for long enough to lose its place, and be left with reads of a ring that has moved on
			j.signal(rank, syscall.SIGSTOP)
			time.Sleep(time.Second)
			j.signal(rank, syscall.SIGCONT)
			continue
		}
		if harmed[rank] != "kill" {
			harmed[rank] = fault
		}
	}

	outcomes := make([]outcome, ranks)
	for rank, p := range j.ranks {
		if !slices.Contains(frozen, rank) {
			outcomes[rank] = p.wait()
		}
	}
	for _, rank := range frozen {
		if j.ranks[rank].cmd.ProcessState == nil {
			j.signal(rank, syscall.SIGCONT)
			outcomes[rank] = j.ranks[rank].wait()
		}
	}
	for rank, got := range outcomes {
		switch {
		case harmed[rank] == "kill":
		case got.status == 0 && !j.library:
			treetest.RequireCopy(t, j.src, j.dest(rank))
		case got.status == 0:
		case rank == 0:
			require.Equal(t, 1, got.status, got)
			require.NotEmpty(t, harmed, got)
		default:
			require.Equal(t, 1, got.status, got)
			require.NotEmpty(t, harmed[rank]+harmed[0], "rank %d: %v", rank, got)
			require.NotZero(t, outcomes[0].status, "rank 0 takes rank %d for done", rank)
			require.Subset(t, []string{"weights"}, treetest.Files(t, j.dest(rank)))
		}
	}
}

// awaitTraffic returns when the chain is forming.
func (j *bcastJob) awaitTraffic() {
	require.Eventually(j.t, func() bool {
		linked := map[string]bool{}
		for _, object := range efatest.Must(j.fabric.Objects())(j.t) {
			if object.Kind == efasim.KindAH {
				linked[object.Device] = true
			}
		}
		return len(linked) >= len(j.ranks)/2
	}, efatest.Patience, 10*time.Millisecond)
}

package check

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestManyRanksTakeTheRoundsOfEight(t *testing.T) {
	for _, ranks := range []int{8, manyRanks} {
		c := newCluster(t, ranks, 2)
		c.speed = map[cardID]Rate{{2, 1}: 0, {ranks - 1, 1}: 1. / 3}
		report := c.run(t)

		require.Equal(t, []string{"2 efa_1 failed", fmt.Sprint(ranks-1, " efa_1 slow")}, suspects(report))
		require.Equal(t, 5, report.Settings.Rounds)
		require.Less(t, len(report.Measurements), 3*ranks+10)
		require.Equal(t, report.Verdict, c.verdicts[ranks-1])
		require.Less(t, strings.Count(report.Text(80), "\n"), 24)
	}
}

func TestLimitsAreRefusedAtOnce(t *testing.T) {
	_, err := Run(t.Context(), Config{Ranks: MaxRanks + 1})
	require.ErrorContains(t, err, "limit of 10000")
	_, err = Run(t.Context(), Config{Ranks: MaxAllPairs + 1, Settings: Settings{AllPairs: true}})
	require.ErrorContains(t, err, "limited to 256 ranks")
}

const (
	envRanks   = "CHECK_TEST_RANKS"
	benchCards = 32
)

// TestMain makes the test binary rank 0 alone, so that the benchmark can see what it uses.
func TestMain(m *testing.M) {
	ranks, err := strconv.Atoi(os.Getenv(envRanks))
	if err != nil {
		_ = flag.Set("test.parallel", "8") // the parallel tests wait for time-outs, and need no core
		os.Exit(m.Run())
	}
	b := new(testing.B)
	c := newCluster(b, ranks, benchCards)
	fmt.Println(c.Rendezvous)
	config := c.configOf(0)
	if _, err := coordinate(context.Background(), &config, c.group); err != nil {
		panic(err)
	}
	c.report.Text(80)
	fmt.Println(peakMemory(b))
}

// peakMemory is in bytes. The figure that wait4 gives would include the parent's at the fork.
func peakMemory(t testing.TB) (peak int) {
	_, rest, _ := strings.Cut(string(efatest.Must(os.ReadFile("/proc/self/status"))(t)), "VmHWM:")
	efatest.Must(fmt.Sscan(rest, &peak))(t)
	return peak << 10
}

// BenchmarkRankZero gives rank 0's CPU time and peak memory for each rank of 32 cards.
func BenchmarkRankZero(b *testing.B) {
	for _, ranks := range []int{125, 1000} {
		b.Run(fmt.Sprint("ranks=", ranks), func(b *testing.B) {
			var cpu time.Duration
			var peak int
			for b.Loop() {
				root := exec.CommandContext(b.Context(), efatest.Must(os.Executable())(b))
				root.Env = append(os.Environ(), fmt.Sprint(envRanks, "=", ranks))
				output := bufio.NewReader(efatest.Must(root.StdoutPipe())(b))
				require.NoError(b, root.Start())
				c := newCluster(b, ranks, benchCards)
				require.NoError(b, c.group.Close())
				efatest.Must(fmt.Fscanln(output, &c.Rendezvous))(b)
				for rank := 1; rank < ranks; rank++ {
					c.start(b.Context(), rank)
				}
				c.others.Wait()
				efatest.Must(fmt.Fscanln(output, &peak))(b)
				require.NoError(b, root.Wait())
				require.True(b, c.verdicts[1].Passed)
				cpu += root.ProcessState.UserTime() + root.ProcessState.SystemTime()
			}
			b.ReportMetric(float64(cpu.Microseconds())/float64(b.N*ranks), "cpu-µs/rank")
			b.ReportMetric(float64(peak>>10)/float64(ranks), "KiB/rank")
		})
	}
}

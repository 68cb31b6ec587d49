package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSimReturnsTheProgramsStatus(t *testing.T) {
	assert.Equal(t, "a --trace\n", runEFA(t, "sim", "echo", "a", "--trace").succeeded(t))
	assert.Equal(t, outcome{stderr: "efa sim: to shuffle the same way again, add --seed 5\n", status: 3},
		runEFA(t, "sim", "--seed", "5 ", "--", "sh", "-c", "exit 3"))
	assert.Equal(t, outcome{status: 128 + int(syscall.SIGKILL)}, runEFA(t, "sim", "--in-order", "--", "sh", "-c", "kill -9 $$"))

	missing := runEFA(t, "sim", "--", "no-such-program")
	assert.Equal(t, 127, missing.status)
	assert.Contains(t, missing.stderr, `"no-such-program"`)
	assert.Equal(t, 126, runEFA(t, "sim", "--", os.DevNull).status)
}

func TestSimBuildsTheFabricAskedFor(t *testing.T) {
	parts := runEFA(t, "sim", "--profile", " P5EN", "--devices", " 010", "--", "sh", "-c", `cat "$SYSFS_PATH"/class/infiniband/*/device/device`)
	assert.Equal(t, strings.Repeat("0xefa2\n", 10), parts.succeeded(t))

	traced := runEFA(t, "sim", "--trace", "--devices", "1", "--", os.Args[0], "devices")
	assert.Contains(t, traced.stdout, "efa_0")
	assert.NotContains(t, traced.stdout, "efa_1")
	assert.Regexp(t, `efasim: efa_0: process \d+: query device: ok`, traced.stderr)
}

func TestSimBuildsAWholeHost(t *testing.T) {
	classes := runEFA(t, "sim", "--host", " P5.48xlarge", "--", "sh", "-c", `cat "$SYSFS_PATH"/bus/pci/devices/*/class`).succeeded(t)
	assert.Equal(t, 32, strings.Count(classes, "0x020000"))
	assert.Equal(t, 8, strings.Count(classes, "0x030200"))
}

func TestSimCutsAndSlowsDevices(t *testing.T) {
	t.Parallel()
	for _, fault := range [][]string{{"--cut", "EFA_1"}, {"--cut", "ALL"}, {"--slow", "efa_1 = 1 B/s"}, {"--bandwidth", "1B/s"}} {
		got := runEFA(t, slices.Concat([]string{"sim"}, fault, []string{"--", os.Args[0], "bw", "--device", "efa_1", "--timeout", "1s"})...)
		assert.Equal(t, 1, got.status, "%v: %v", fault, got)
		assert.Contains(t, got.stderr, "efa_1 with the peer's efa_1", fault)
	}
	spared := runEFA(t, "sim", "--cut", "efa_0", "--slow", "efa_2=1B/s", "--devices", "3", "--",
		os.Args[0], "bw", "--device", "efa_1", "--size", "64", "--duration", "10ms")
	assert.Zero(t, spared.status, spared.stderr)
}

func TestSimRefusesBadFlags(t *testing.T) {
	runEFA(t, "sim", "--host", "p5", "--devices", "2", "true").failedWith(t, "leave out")
	runEFA(t, "sim", "--cut", "efa_2", "true").failedWith(t, "efa_0 to efa_1")
	runEFA(t, "sim", "--slow", "efa_1", "true").failedWith(t, "efa_1=10MB/s")
	runEFA(t, "sim").failedWith(t, "needs a program")
	runEFA(t, "sim", "--profile", "p7", "true").failedWith(t, `"p7"`, "c5n, p4d, p5, p5en, p6")
	runEFA(t, "sim", "--devices", "0", "true").failedWith(t, "from 1 to 32")
	runEFA(t, "sim", "--devices", "33", "true").failedWith(t, "from 1 to 32")
	runEFA(t, "sim", "--seed", "-1", "true").failedWith(t, "decimal number")
	runEFA(t, "--devices", "4", "--", "true").failedWith(t, "name a subcommand first")
}

func TestSimSaysThatItNeedsACompiler(t *testing.T) {
	env := append(os.Environ(), "XDG_CACHE_HOME="+t.TempDir(), "PATH="+t.TempDir())
	got := start(t, env, "sim", "/bin/true").wait()
	assert.Equal(t, 1, got.status)
	assert.Contains(t, got.stderr, "install gcc")
}

func TestSimForwardsSignalsAndCleansUp(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		tmp := t.TempDir()
		sim := start(t, append(os.Environ(), "TMPDIR="+tmp), "sim", "sh", "-c", `echo "in $EFASIM_FABRIC"; exec sleep 60`)
		require.Equal(t, tmp, filepath.Dir(sim.await(sim.stdout, "in ")))
		require.NoError(t, sim.cmd.Process.Signal(sig))
		assert.Equal(t, 128+int(sig), sim.wait().status)
		left, err := os.ReadDir(tmp)
		require.NoError(t, err)
		assert.Empty(t, left)
	}
}

func TestSimGivesAHostsGPUsADriver(t *testing.T) {
	got := runEFA(t, "sim", "--host", "p5.48xlarge", "--", os.Args[0], "bw", "--gpus", "7", "--op", "read", "--verify", "--size", "8k", "--duration", "1ms")
	assert.Regexp(t, `(?s)GPU memory.*efa_31.*Verified`, got.succeeded(t))
}

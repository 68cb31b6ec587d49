package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

const envProgram = "KVCACHE_TEST_PROGRAM"

// The test binary stands in for the program, which starts copies of itself.
func TestMain(m *testing.M) {
	if os.Getenv(envProgram) != "" {
		main()
		return
	}
	efasim.Main(m, efasim.Config{})
}

func TestEveryPageArrivesThoughADecoderDies(t *testing.T) {
	if efatest.Release(t) < 46 {
		t.Skip("needs rdma-core 46")
	}
	cmd := exec.Command(efatest.Must(os.Executable())(t))
	cmd.Env = append(efatest.Must(efatest.Fabric(t).Environ())(t), envProgram+"=1", "GORACE=atexit_sleep_ms=0")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	t.Logf("%s", out)
	require.Equal(t, 2, strings.Count(string(out), "24 requests, 6 cancelled, 4800 pages checked, 0 slots retired"))
	require.Contains(t, string(out), "dying with 3 requests under way")
}

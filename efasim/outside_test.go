//go:build ci && linux && cgo

package efasim_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efasim"
)

// These run programs that we did not write. They need Debian's ibverbs-utils, python3-pyverbs,
// perftest and libfabric-bin, and conda-forge's ucx. Each checks the cards' counters, since a
// program may succeed by another way, such as shared memory.

const pyverbsTests = "/usr/share/doc/rdma-core/tests"

// outsideRun is what a program printed, and the counters of efa_0 and efa_1 when it had ended.
type outsideRun struct {
	output string
	cards  [2]map[string]int
}

// runOutside runs a shell command on two cards of a profile, with the system's rdma-core.
func runOutside(t *testing.T, profileName, script string) (run outsideRun) {
	t.Setenv("LD_LIBRARY_PATH", "")
	f, env := detached(t, efasim.Config{Devices: []efasim.Profile{profile(profileName), profile(profileName)}})
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "sh", "-c", script)
	cmd.Env = env
	cmd.WaitDelay = time.Second
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	run.output = string(out)

	f.Drain()
	for _, entry := range env {
		if root, ok := strings.CutPrefix(entry, "SYSFS_PATH="); ok {
			run.cards = [2]map[string]int{countersIn(root, "efa_0"), countersIn(root, "efa_1")}
		}
	}
	return run
}

func TestOutsidePrograms(t *testing.T) {
	loopback := filepath.Join(t.TempDir(), "loopback.so")
	out, err := exec.Command("cc", "-shared", "-fPIC", "-o", loopback, "testdata/loopback.c").CombinedOutput()
	require.NoError(t, err, "%s", out)
	t.Setenv("LD_PRELOAD", loopback)

	t.Run("ibv_devinfo", func(t *testing.T) {
		run := runOutside(t, "p6", "ibv_devinfo -v")
		assert.Regexp(t, `(?s)hca_id:\s+efa_0.*0x1d0f.*PORT_ACTIVE.*fe80:.*hca_id:\s+efa_1`, run.output)
		run.assertOnlyQueried(t)
	})
	t.Run("ucx_info", func(t *testing.T) {
		require.NotEmpty(t, os.Getenv("UCX_PREFIX"), "install conda-forge's ucx, and set UCX_PREFIX to its folder")
		run := runOutside(t, "p5", `env -u UCX_PREFIX "$UCX_PREFIX/bin/ucx_info" -d`)
		assert.Regexp(t, `Transport: srd\n#\s+Device: efa_0:1`, run.output)
		run.assertOnlyQueried(t)
	})
	t.Run("pyverbs", func(t *testing.T) {
		t.Setenv("PYTHONPATH", unpackPyverbsTests(t))
		run := runOutside(t, "p6", `/usr/bin/python3 "$PYTHONPATH/tests/run_tests.py" --dev efa_0 test_efa_srd test_efadv`)
		assert.Regexp(t, `Ran 16 tests in \S+\n\nOK\n`, run.output)
		for _, counter := range []string{"send_bytes", "recv_bytes", "rdma_read_bytes"} {
			assert.Positive(t, run.cards[0][counter], counter)
		}
	})
	const iterations = 500
	for _, c := range []struct {
		program, transport string
		size, runs         int
		client, server     string // the counters that the client's requests show in
	}{
		{"ib_send_bw", "SRD", 4096, 1, "send_bytes", "recv_bytes"},
		{"ib_send_lat", "SRD", 4096, 1, "send_bytes", "recv_bytes"},
		{"ib_read_bw", "SRD", 4096, 1, "rdma_read_bytes", "rdma_read_resp_bytes"},
		{"ib_send_lat -e", "UD", 64, 6, "send_bytes", "recv_bytes"}, // an event too many failed most runs
	} {
		t.Run(c.program, func(t *testing.T) {
			for range c.runs {
				port := freePort(t)
				common := fmt.Sprintf("%s -c %s -x 0 -F -s %d -n %d --source_ip 127.0.0.1 -p %d", c.program, c.transport, c.size, iterations, port)
				// This release of perftest reads over SRD only on a part that it knows.
				run := runOutside(t, "p4d", serverThenClient(port, common+" -d efa_0", common+" -d efa_1"))
				require.Regexp(t, fmt.Sprintf(`(?m)^ %d\s+%d\s+\d`, c.size, iterations), run.output)
				assert.Equal(t, c.size*iterations, run.cards[1][c.client])
				assert.Equal(t, c.size*iterations, run.cards[0][c.server])
			}
		})
	}
	for _, c := range []struct {
		endpoint, largest string
		size              int
	}{{"rdm", "1m", 1 << 20}, {"dgram", "4k", 4 << 10}} {
		t.Run("fi_pingpong "+c.endpoint, func(t *testing.T) {
			t.Setenv("FI_EFA_ENABLE_SHM_TRANSFER", "0")
			port := freePort(t)
			side := func(card, portFlag string) string {
				return fmt.Sprintf("fi_pingpong -p efa -c -e %s -d %s-%s %s %d", c.endpoint, card, strings.ReplaceAll(c.endpoint, "dgram", "dgrm"), portFlag, port)
			}
			run := runOutside(t, "p6", serverThenClient(port, side("efa_0", "-B"), side("efa_1", "-P")))
			assert.Regexp(t, `(?m)^`+c.largest+`\s+10\s+=10\s`, run.output)
			for _, card := range run.cards {
				assert.Greater(t, card["tx_bytes"], 10*c.size)
				assert.Greater(t, card["rx_bytes"], 10*c.size)
			}
		})
	}
}

func (r outsideRun) assertOnlyQueried(t *testing.T) {
	for _, card := range r.cards {
		assert.Positive(t, card["completed_cmds"])
		assert.Zero(t, card["tx_pkts"])
	}
}

// serverThenClient is a script that fails if either side does, or if the server does not
// listen on 127.0.0.1.
func serverThenClient(port int, server, client string) string {
	return fmt.Sprintf(`timeout 100 %s & server=$!
until grep -qs ' 0100007F:%04X 0*:0000 0A' /proc/net/tcp; do kill -0 $server || exit 1; sleep 0.05; done
timeout 100 %s 127.0.0.1 || { kill $server; exit 1; }
wait $server`, server, port, client)
}

func freePort(t *testing.T) int {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	_, port, err := net.SplitHostPort(listener.Addr().String())
	require.NoError(t, err)
	return must(strconv.Atoi(port))
}

// unpackPyverbsTests copies the tests that Debian ships, some compressed, among its docs.
func unpackPyverbsTests(t *testing.T) (root string) {
	root = t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(root, "tests"), 0o700))
	paths := must(filepath.Glob(pyverbsTests + "/*.py*"))
	require.NotEmpty(t, paths, "install python3-pyverbs, with its docs")
	for _, path := range paths {
		text := must(os.ReadFile(path))
		name, compressed := strings.CutSuffix(filepath.Base(path), ".gz")
		if compressed {
			text = must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(text)))))
		}
		require.NoError(t, os.WriteFile(filepath.Join(root, "tests", name), text, 0o600))
	}
	return root
}

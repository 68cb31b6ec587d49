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
)

// These run programs that we did not write under efa sim. They need Debian's
// ibverbs-utils, python3-pyverbs, perftest and libfabric-bin, and conda-forge's ucx.

const pyverbsTests = "/usr/share/doc/rdma-core/tests"

func TestOutsidePrograms(t *testing.T) {
	efa := filepath.Join(t.TempDir(), "efa")
	out, err := exec.Command("go", "build", "-o", efa, "../cmd/efa").CombinedOutput()
	require.NoError(t, err, "%s", out)
	loopback := filepath.Join(t.TempDir(), "loopback.so")
	out, err = exec.Command("cc", "-shared", "-fPIC", "-o", loopback, "testdata/loopback.c").CombinedOutput()
	require.NoError(t, err, "%s", out)
	sim := func(t *testing.T, args ...string) string {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		cmd := exec.CommandContext(ctx, efa, append([]string{"sim"}, args...)...)
		cmd.Env, cmd.WaitDelay = append(os.Environ(), "LD_LIBRARY_PATH=", "LD_PRELOAD="+loopback), time.Second
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
		return string(out)
	}

	t.Run("ibv_devinfo", func(t *testing.T) {
		assert.Regexp(t, `(?s)hca_id:\s+efa_0.*0x1d0f.*PORT_ACTIVE.*fe80:.*hca_id:\s+efa_1`, sim(t, "--", "ibv_devinfo", "-v"))
	})
	t.Run("pyverbs", func(t *testing.T) {
		root := unpackPyverbsTests(t)
		out := sim(t, "--", "env", "PYTHONPATH="+root, "/usr/bin/python3", root+"/tests/run_tests.py", "test_efa_srd", "test_efadv")
		assert.Regexp(t, `Ran 16 tests in \S+\n\nOK\n`, out)
	})
	for _, program := range []string{"ib_send_bw", "ib_send_lat", "ib_read_bw"} {
		t.Run(program, func(t *testing.T) {
			// This release of perftest reads over SRD only on a part that it knows.
			port := freePort(t)
			common := fmt.Sprintf("%s -c SRD -x 0 -F -s 4096 -n 500 --source_ip 127.0.0.1 -p %d", program, port)
			out := sim(t, "--profile", "p4d", "--", "sh", "-c", serverThenClient(port, common+" -d efa_0", common+" -d efa_1"))
			assert.Regexp(t, `(?m)^ 4096\s+500\s+\d`, out)
		})
	}
	t.Run("ib_send_lat with events", func(t *testing.T) {
		for range 6 { // an event too many failed most runs
			port := freePort(t)
			common := fmt.Sprintf("ib_send_lat -e -c UD -x 0 -F -s 64 -n 500 --source_ip 127.0.0.1 -p %d", port)
			out := sim(t, "--profile", "p4d", "--", "sh", "-c", serverThenClient(port, common+" -d efa_0", common+" -d efa_1"))
			require.Regexp(t, `(?m)^ 64\s+500\s+\d`, out)
		}
	})
	t.Run("ucx_info", func(t *testing.T) {
		prefix := os.Getenv("UCX_PREFIX")
		require.NotEmpty(t, prefix, "install conda-forge's ucx, and set UCX_PREFIX to its folder")
		out := sim(t, "--profile", "p5", "--", "env", "-u", "UCX_PREFIX", prefix+"/bin/ucx_info", "-d")
		assert.Regexp(t, `Transport: srd\n#\s+Device: efa_0:1`, out)
	})
	for endpoint, largest := range map[string]string{"rdm": "1m", "dgram": "4k"} {
		t.Run("fi_pingpong "+endpoint, func(t *testing.T) {
			port, common := freePort(t), "fi_pingpong -p efa -c -e "+endpoint
			out := sim(t, "--", "sh", "-c", serverThenClient(port, fmt.Sprint(common, " -B ", port), fmt.Sprint(common, " -P ", port)))
			assert.Regexp(t, `(?m)^`+largest+`\s+10\s+=10\s`, out)
		})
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

//go:build ci

package main

import (
	"bufio"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// provided returns the path of something that .ci/command has built or unpacked.
func provided(t *testing.T, name string) string {
	path := efatest.Must(filepath.Abs(filepath.Join("../../.cache/command", name)))(t)
	_, err := os.Stat(path)
	require.NoError(t, err, "run these tests through .ci/command")
	return path
}

// startProgram is start for another program than the command.
func startProgram(t *testing.T, env []string, path string, args ...string) *process {
	cmd := exec.CommandContext(efatest.Context(t), path, args...)
	cmd.Env = env
	stdout, stderr := efatest.Must(cmd.StdoutPipe())(t), efatest.Must(cmd.StderrPipe())(t)
	require.NoError(t, cmd.Start())
	return &process{t, cmd, bufio.NewReader(stdout), bufio.NewReader(stderr)}
}

func TestOutsidePromtoolAcceptsTheMetrics(t *testing.T) {
	env := underSim(t, "--host", "p5.48xlarge")
	for _, text := range []string{start(t, env, "stats", "--prometheus").wait().succeeded(t), get(t, startExporter(t, env))} {
		require.Equal(t, 32, strings.Count(text, "\nefa_tx_bytes_total{"))
		check := exec.Command(provided(t, "prometheus/usr/bin/promtool"), "check", "metrics")
		check.Stdin = strings.NewReader(text)
		out, err := check.CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
}

func TestOutsidePrometheusScrapesAKnownTransfer(t *testing.T) {
	fabric, env := newFabric(t, efasim.Config{})
	moved := knownTransfer(t, fabric, env)
	exporter := efatest.Must(url.Parse(startExporter(t, env)))(t)

	dir := t.TempDir()
	config := filepath.Join(dir, "prometheus.yml")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil,
		"scrape_configs: [{job_name: efa, scrape_interval: 1s, static_configs: [{targets: [%q]}]}]\n", exporter.Host), 0o600))
	server := startProgram(t, nil, provided(t, "prometheus/usr/bin/prometheus"),
		"--config.file", config, "--storage.tsdb.path", filepath.Join(dir, "data"), "--web.listen-address", anyLoopbackPort)
	defer func() {
		require.NoError(t, server.cmd.Process.Kill())
		server.wait()
	}()
	address := server.await(server.stderr, `msg="Listening on" address=`)

	query := "http://" + address + "/api/v1/query?query=" + url.QueryEscape(`efa_rdma_read_bytes_total{device="efa_0"}`)
	answer := ""
	for ctx := efatest.Context(t); !strings.Contains(answer, `"value"`) && ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
		answer = get(t, query)
	}
	require.Contains(t, answer, fmt.Sprintf(`,"%d"]`, moved))
}

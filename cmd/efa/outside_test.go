//go:build ci

package main

import (
	"bufio"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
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

// withReleased runs this version against the released one, and returns the outcome of each.
func withReleased(t *testing.T, env []string, weListen bool, shared string, ours ...string) (current, released outcome) {
	ours, theirs := slices.Concat(strings.Fields(shared), ours, []string{"--device", "efa_0,efa_1"}), strings.Fields(shared+" --device efa_2,efa_3")
	if weListen {
		listener, address := listen(t, env, ours...)
		released = startProgram(t, env, provided(t, "efa-released"), append(theirs, "--connect", address)...).wait()
		return listener.wait(), released
	}
	listener := startProgram(t, env, provided(t, "efa-released"), append(theirs, "--listen", anyLoopbackPort)...)
	current = start(t, env, append(ours, listener.await(listener.stderr, "listening on"))...).wait()
	return current, listener.wait()
}

func TestOutsideTheReleasedCommandIsAPeer(t *testing.T) {
	fabric, env := newFabric(t, efasim.Config{Devices: efatest.Profiles("p5", "p5", "p5", "p5")})
	for _, weListen := range []bool{false, true} {
		for _, command := range []string{"bw", "bw --verify", "pingpong", "pingpong --verify"} {
			for _, op := range opsOf(t, efatest.Profiles("p5")[0]) {
				current, released := withReleased(t, env, weListen, command+" --json --size 1,8k --duration 2ms --op "+op)
				ours, theirs := decode[perfReport](t, current.succeeded(t)), decode[perfReport](t, released.succeeded(t))
				require.Len(t, ours.Results, 2)
				for i, r := range ours.Results {
					require.Equal(t, theirs.Results[i].Measurement, r.Measurement)
				}
			}
		}
		current, released := withReleased(t, env, weListen, "bw", "--bidirectional")
		current.failedWith(t, "too old for --bidirectional")
		released.failedWith(t, "too old for --bidirectional")
	}

	require.NoError(t, fabric.CutLink("efa_3"))
	current, released := withReleased(t, env, false, "bw")
	current.failedWith(t, "efa_1 with the peer's efa_3")
	released.failedWith(t, "the peer stopped", "efa_3")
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

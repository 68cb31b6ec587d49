package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"flag"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

const envAsCommand = "EFA_TEST_AS_COMMAND"

// TestMain makes the test binary stand for the command, which spares a build. These
// tests choose their own fabrics, so they run the same on hardware.
func TestMain(m *testing.M) {
	if os.Getenv(envAsCommand) != "" {
		main()
		return
	}
	os.Setenv(envAsCommand, "1")
	os.Setenv("GORACE", "atexit_sleep_ms=0")
	os.Unsetenv("EFASIM")
	_ = flag.Set("test.parallel", "6") // the parallel tests mostly wait for time-outs
	os.Exit(m.Run())
}

// efaCommand returns the command, in a process group of its own, as a shell would
// start it. It is killed if it outlasts the test.
func efaCommand(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(efatest.Context(t), efatest.Must(os.Executable())(t), args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

type outcome struct {
	stdout, stderr string
	status         int
}

// process is a command that has started.
type process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr *bufio.Reader
}

// start runs the command in env, or with nil in this process's environment.
func start(t *testing.T, env []string, args ...string) *process {
	cmd := efaCommand(t, args...)
	cmd.Env = env
	stdout, stderr := efatest.Must(cmd.StdoutPipe())(t), efatest.Must(cmd.StderrPipe())(t)
	require.NoError(t, cmd.Start())
	return &process{t, cmd, bufio.NewReader(stdout), bufio.NewReader(stderr)}
}

// wait returns the output that has not been read yet.
func (p *process) wait() outcome {
	stdout, stderr := efatest.Must(io.ReadAll(p.stdout))(p.t), efatest.Must(io.ReadAll(p.stderr))(p.t)
	_ = p.cmd.Wait() // the status says it all
	return outcome{string(stdout), string(stderr), p.cmd.ProcessState.ExitCode()}
}

// await reads lines until one has marker, and returns what follows it there.
func (p *process) await(from *bufio.Reader, marker string) string {
	for seen := ""; ; {
		line, err := from.ReadString('\n')
		seen += line
		require.NoError(p.t, err, "no %q in:\n%s", marker, seen)
		if _, rest, ok := strings.Cut(line, marker); ok {
			return strings.TrimSpace(rest)
		}
	}
}

// signal reaches the whole process group, as a terminal's Ctrl-C does.
func (p *process) signal(sig syscall.Signal) {
	require.NoError(p.t, syscall.Kill(-p.cmd.Process.Pid, sig))
}

func runEFA(t *testing.T, args ...string) outcome { return start(t, nil, args...).wait() }

// succeeded returns stdout.
func (o outcome) succeeded(t *testing.T) string {
	t.Helper()
	require.Equal(t, outcome{stdout: o.stdout}, o)
	return o.stdout
}

// failedWith requires status 1 and a single line on stderr.
func (o outcome) failedWith(t *testing.T, parts ...string) {
	t.Helper()
	require.Equal(t, 1, o.status, o)
	require.Regexp(t, "^efa: [^\n]+\n$", o.stderr)
	for _, part := range parts {
		require.Contains(t, o.stderr, part)
	}
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &value), text)
	return value
}

// newFabric returns a fabric and the environment that joins it.
func newFabric(t *testing.T, cfg efasim.Config) (*efasim.Fabric, []string) {
	fabric := efatest.Own(efasim.StartDetached(cfg))(t)
	return fabric, efatest.Must(fabric.Environ())(t)
}

// underSim starts one efa sim for the test, and returns the environment of its program.
func underSim(t *testing.T, flags ...string) []string {
	sim := efaCommand(t, slices.Concat([]string{"sim"}, flags, []string{"--", "sh", "-c", `env -0; printf '\0'; exec cat`})...)
	sim.Cancel = func() error { return nil } // closing its input ends it
	input, output := efatest.Must(sim.StdinPipe())(t), bufio.NewReader(efatest.Must(sim.StdoutPipe())(t))
	require.NoError(t, sim.Start())
	t.Cleanup(func() {
		input.Close()
		_ = sim.Wait() // it reports the test's ended context
		require.True(t, sim.ProcessState.Success())
	})
	var env []string
	for {
		entry := efatest.Must(output.ReadBytes(0))(t)
		if len(entry) == 1 {
			return env
		}
		env = append(env, string(bytes.TrimSuffix(entry, []byte{0})))
	}
}

// withoutLibrary returns an environment in which libibverbs cannot be loaded.
func withoutLibrary(t *testing.T) []string {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "libibverbs.so.1"), nil, 0o600))
	return append(os.Environ(), "LD_LIBRARY_PATH="+dir)
}

// withoutDevices returns an environment in which libibverbs lists nothing, on any host.
func withoutDevices(t *testing.T) []string {
	_, env := newFabric(t, efasim.Config{})
	return append(env, "SYSFS_PATH="+t.TempDir())
}

// The releases of rdma-core that brought what the tests ask for.
const (
	releaseWrite  = 46
	releaseDirect = 60
)

// opsOf lists what a profile can do on the loaded rdma-core.
func opsOf(t *testing.T, profile efasim.Profile) []string {
	ops := []string{"send", "send-imm"}
	if profile.RDMAWrite && efatest.Release(t) >= releaseWrite {
		ops = append(ops, "write", "write-imm")
	}
	if profile.RDMARead {
		ops = append(ops, "read")
	}
	return ops
}

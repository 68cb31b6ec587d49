package efatest

import (
	"context"
	"flag"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efasim"
)

// EnvChild names the environment variable that holds the test of a process from Child.
const EnvChild = "EFATEST_CHILD"

// IsChild reports whether this process was started by Child, for t or a test around it.
func IsChild(t testing.TB) bool {
	name := os.Getenv(EnvChild)
	return name != "" && strings.HasPrefix(t.Name()+"/", name+"/")
}

// Child returns the command that runs t alone in a new process, on the same fabric,
// with env added to its environment. IsChild is true there.
func Child(t testing.TB, env ...string) *exec.Cmd {
	t.Helper()
	run := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	// Unlike t.Context, this outlasts a later cleanup that waits for the child.
	ctx, kill := context.WithCancel(context.WithoutCancel(t.Context()))
	t.Cleanup(kill)
	cmd := exec.CommandContext(ctx, Must(os.Executable())(t), "-test.run="+run, "-test.v", "-test.timeout=4m",
		"-test.short="+strconv.FormatBool(testing.Short()))
	cmd.Args = append(cmd.Args, "-test.skip="+flag.Lookup("test.skip").Value.String())
	if dir := flag.Lookup("test.gocoverdir").Value.String(); dir != "" {
		cmd.Args = append(cmd.Args, "-test.gocoverdir="+dir)
	}
	// The race detector would otherwise sleep for a second at exit.
	cmd.Env = append(append(os.Environ(), EnvChild+"="+t.Name(), "GORACE=atexit_sleep_ms=0"), env...)
	return cmd
}

// Run runs a command from Child, and requires that t passed there.
func Run(t testing.TB, cmd *exec.Cmd) {
	t.Helper()
	out, err := cmd.CombinedOutput()
	RequirePassed(t, out, err)
}

// RequirePassed requires that t passed in a command from Child, which printed out and ended with err.
func RequirePassed(t testing.TB, out []byte, err error) {
	t.Helper()
	require.NoError(t, err, "%s", out)
	require.Contains(t, string(out), "--- PASS: "+t.Name()+" ")
	require.NotContains(t, string(out), "--- SKIP")
}

// OwnFabric moves the rest of a test to a child process that has a fabric of its own,
// and reports whether this is that process. The child fails if it leaves an object open.
//
//	if !efatest.OwnFabric(t, cfg) {
//		return
//	}
func OwnFabric(t testing.TB, cfg efasim.Config) bool {
	t.Helper()
	if !IsChild(t) {
		if os.Getenv("EFASIM") == "off" { // the run is for a real device, which this test would not meet
			t.Skip("needs the emulator")
		}
		Run(t, Child(t, "EFASIM=off"))
		return false
	}
	fabric := Own(efasim.Start(cfg))(t)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("EFASIM_SEED=%d", fabric.Seed())
		}
		require.Empty(t, Must(fabric.Objects())(t), "objects left open")
	})
	return true
}

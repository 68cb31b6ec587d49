//go:build linux && cgo

package conformance

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/cardctl"
)

// cards are the profiles that the series expects, in the order of their GIDs.
var cards = []string{"c5n", "p5", "p6"}

var printSeries = flag.Bool("series", false, "run no tests, and print the transcript of the series on the devices that there are")

// The series gives up its privileges, which belong to a thread, and the stand-in asks about the first.
func init() { runtime.LockOSThread() }

func TestMain(m *testing.M) {
	flag.Parse()
	if *printSeries {
		runSeries()
		return
	}
	os.Exit(m.Run())
}

// transcript gives the result of each step.
type transcript map[string]string

func parse(t *testing.T, text []byte) transcript {
	steps := transcript{}
	for line := range strings.Lines(string(text)) {
		step, result, ok := strings.Cut(strings.TrimSpace(line), separator)
		require.True(t, ok, "not a step: %q", line)
		require.NotContains(t, steps, step, "two steps have one name")
		steps[step] = result
	}
	require.Contains(t, steps, lastStep)
	return steps
}

func run(t *testing.T, program string, env []string) transcript {
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), program, "-series")
	cmd.Env = slices.Concat(env, []string{"GORACE=atexit_sleep_ms=0"})
	cmd.Stderr = &stderr
	text, err := cmd.Output()
	require.NoError(t, err, "%s\nafter:\n%s", &stderr, text[max(0, len(text)-300):])
	return parse(t, text)
}

func onStandIn(t *testing.T) transcript {
	for _, name := range []string{"EFASIM_FLUSH", "EFASIM_QPN", "EFASIM_RDMA_QKEY", "EFASIM_SECOND_AH"} {
		t.Setenv(name, "") // the guest's cards have the defaults
	}
	cfg := efasim.Config{EnforceRLimit: true}
	for _, name := range cards {
		cfg.Devices = append(cfg.Devices, must(efasim.ProfileNamed(name)))
	}
	fabric := must(efasim.StartDetached(cfg))
	defer fabric.Close()
	return run(t, os.Args[0], append(must(fabric.Environ()), "EFASIM=on"))
}

// inGuest reports whether the real driver has efasim's cards.
func inGuest() bool {
	card, err := cardctl.Open("efa_0")
	return err == nil && card.Close() == nil
}

func release() int { return must(verbs.LoadedRelease()).Major }

func recording(t *testing.T) transcript {
	text, err := os.ReadFile(fmt.Sprintf("testdata/rdma-core-%d.txt", release()))
	if os.IsNotExist(err) || os.Getpagesize() != page {
		t.Skip("the real driver's results are recorded on rdma-core 44 and 65, with 4 KiB pages")
	}
	require.NoError(t, err)
	return parse(t, text)
}

// intended lists every step at which the stand-in differs on purpose, with both results.
// All but the last are features of the newest driver, which the stand-in is for and
// Linux 6.12's lacks. So nothing holds the stand-in's side of them to a real driver.
var intended = []struct {
	feature               string
	since                 int    // a release that shows it
	step, driver, standIn string // regular expressions
}{
	{"the link's speed", 44, `p6 PortAttr\.ActiveSpeed(Ex)?`, "32", "64"},
	{"the link's width", 44, `p6 PortAttr\.ActiveWidth`, "2", "4"},
	{"the link's rate", 44, `p6 sysfs ports/1/rate`, `100 Gb/sec \(4X EDR\)`, `400 Gb/sec \(8X HDR\)`},
	{"the network's counters", 44, `\w+ counter (retrans_\w+|unresponsive_remote_events|impaired_remote_conn_events)`, "", "0"},
	{"CQs in a dma-buf", 65, `\w+ can CQ_WITH_EXT_MEM_DMABUF`, "", "yes"},
	{"service levels", 65, `\w+ create a QP with a service level`, "EINVAL", "ok .*"},
	{"128-byte requests", 65, `p6 EFADeviceAttr\.InlineBufSizeEx`, "32", "80"},
	{"128-byte requests", 65, `p6 create a QP with 33 inline bytes`, "EINVAL", "ok .*"},
	{"completion counters", 65, `p6 can COMP_CNTR`, "", "yes"},
	{"completion counters", 65, `p6 create a completion counter`, "EPROTONOSUPPORT", "ok"},
	{"completion counters", 65, `(c5n|p5) create a completion counter`, "EPROTONOSUPPORT", "EOPNOTSUPP"},
	{"a memfd in place of a dma-buf", 44, `p5 register as a dma-buf a memfd`, "EINVAL", "ok"},
}

// differences describes each step whose results differ, and each of intended that does not.
func differences(driver, standIn transcript) (found []string) {
	both := maps.Clone(driver)
	maps.Copy(both, standIn)
	seen := make([]bool, len(intended))
	for _, step := range slices.Sorted(maps.Keys(both)) {
		explained := driver[step] == standIn[step]
		for i, known := range intended {
			if !explained && matches(known.step, step) && matches(known.driver, driver[step]) && matches(known.standIn, standIn[step]) {
				explained, seen[i] = true, true
			}
		}
		if !explained {
			found = append(found, fmt.Sprintf("%s: the driver gives %q, and the stand-in %q", step, driver[step], standIn[step]))
		}
	}
	for i, known := range intended {
		if !seen[i] && release() >= known.since {
			found = append(found, fmt.Sprintf("%s: no longer differs by %s", known.step, known.feature))
		}
	}
	return found
}

func matches(pattern, text string) bool {
	return regexp.MustCompile("^(?:" + pattern + ")$").MatchString(text)
}

func TestTheStandInAgreesWithTheDriver(t *testing.T) {
	var driver transcript
	if inGuest() {
		driver = run(t, os.Args[0], os.Environ())
	} else {
		driver = recording(t)
	}
	standIn := onStandIn(t)
	for _, difference := range differences(driver, standIn) {
		t.Error(difference)
	}
	equal := 0
	for step, result := range driver {
		if standIn[step] == result {
			equal++
		}
	}
	t.Logf("live: %v; %d of the driver's %d steps are equal", inGuest(), equal, len(driver))
	if inGuest() {
		assert.Equal(t, recording(t), driver, "testdata is out of date: see the package's comment")
	}
}

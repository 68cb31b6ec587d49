package main

import (
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/efatest"
)

func TestVersionNamesBothReleases(t *testing.T) {
	text := runEFA(t, "version").succeeded(t)
	require.Regexp(t, "generated from +rdma-core "+verbs.GeneratedRelease.String(), text)
	require.Regexp(t, "loaded +rdma-core "+efatest.Must(verbs.LoadedRelease())(t).String(), text)
	require.NotContains(t, text, emulatedNotice)
}

func TestVersionWorksWithNoLibrary(t *testing.T) {
	s := decode[inventory.Software](t, start(t, withoutLibrary(t), "version", "--json").wait().succeeded(t))
	require.Equal(t, verbs.GeneratedRelease.String(), s.GeneratedRelease)
	require.Empty(t, s.LoadedRelease)
	require.Contains(t, s.LoadError, "rdma-core is not installed")
}

func TestAReleaseBuildSetsTheVersion(t *testing.T) {
	version = "v1.2.3"
	defer func() { version = "" }()
	var out strings.Builder
	root := newRootCommand()
	root.SetOut(&out)
	root.SetArgs([]string{"version"})
	require.NoError(t, root.Execute())
	require.Regexp(t, `^efa +v1\.2\.3 `, out.String())
}

func TestDevicesListsEach(t *testing.T) {
	_, env := newFabric(t, efasim.Config{Devices: efatest.Profiles("c5n", "p4d")})
	text := start(t, env, "devices").wait().succeeded(t)
	require.Regexp(t, `\nefa_0 +fe80:\S+ +0000:\S+ +\d +0xefa0 +8928 B +- +4096 +256 `, text)
	require.Regexp(t, `\nefa_1 +fe80:\S+ +0000:\S+ +\d +0xefa0 +8928 B +1 GiB +4096 +256 +read`, text)

	listed := decode[struct{ Devices []inventory.Device }](t, start(t, env, "devices", "--json").wait().succeeded(t)).Devices
	require.Len(t, listed, 2)
	require.NotEqual(t, listed[0].GID, listed[1].GID)
	require.NotContains(t, listed[0].Capabilities, "read")
	require.Equal(t, "efa", listed[1].Driver)
}

func TestDevicesSaysWhyThereAreNone(t *testing.T) {
	start(t, withoutDevices(t), "devices").wait().failedWith(t, "open device: ", "EFA")
	start(t, withoutLibrary(t), "devices").wait().failedWith(t, "rdma-core is not installed", "install libibverbs1")
}

var quickRuns = [][]string{
	{"version"}, {"devices"}, {"doctor"},
	{"pingpong", "--duration", "1ms"}, {"bw", "--duration", "1ms", "--size", "1k"},
}

func TestEmulatedOutputSaysSo(t *testing.T) {
	inherited := underSim(t)
	for _, args := range quickRuns {
		text := runEFA(t, append(args, "--sim")...).succeeded(t)
		require.True(t, strings.HasPrefix(text, emulatedNotice+"\n"), text)
		object := start(t, inherited, append(args, "--json")...).wait().succeeded(t)
		require.Equal(t, label{true, emulatedNotice}, decode[label](t, object))
	}
}

func TestBadInputIsRefusedWithItsCure(t *testing.T) {
	for line, want := range map[string]string{
		"frobnicate":                                      "unknown command",
		"bw --sim --bogus":                                "see efa bw --help",
		"bw --sim --size 4 k":                             "put quotes around",
		"bw --sim --size 4KB":                             "ambiguous",
		"bw --sim --size 2G":                              "from 1 B to 1 GiB",
		"bw --sim --op atomic":                            "choose from [send send-imm write write-imm read]",
		"bw --sim --depth 4097":                           "from 1 to 4096",
		"bw --sim --duration 25h":                         "from 1ms to 24h",
		"bw --sim --device ,":                             "give a name",
		"bw --sim --device efa_7":                         `no device is named "efa_7"; use one of efa_0, efa_1`,
		"bw --sim --op send --size 9k":                    "one send on efa_0 is limited to 8928 B, and 9 KiB is more",
		"bw --sim --verify --size 1G --depth 2":           "a buffer is limited to 1 GiB",
		"bw --sim --profile c5n --op read --size 1M":      "lacks RDMA read",
		"bw --sim --listen 127.0.0.1:0":                   "under one efa sim",
		"bw --listen 7471":                                "give a host and a port",
		"bw --listen 127.0.0.1:0 --connect 127.0.0.1:0":   "--listen to one end",
		"doctor --profile p5":                             "add --sim",
		"doctor --sim --profile m1":                       "choose one of c5n",
		"doctor --device " + strings.Repeat("efa_0,", 33): "more than 32 devices",
	} {
		o := runEFA(t, strings.Fields(line)...)
		o.failedWith(t, want)
		require.Empty(t, o.stdout, line)
	}
}

func TestTimesReadAsTyped(t *testing.T) {
	for text, want := range map[string]time.Duration{"2": 2 * time.Second, "0.5": time.Second / 2, "10 MS": 10 * time.Millisecond, "1m30s": 90 * time.Second} {
		require.Equal(t, want, efatest.Must(parseTime(text))(t), text)
	}
	for _, text := range []string{"", "0", "-1s", "nan", "1e9", "soon"} {
		_, err := parseTime(text)
		require.Error(t, err, text)
	}
}

func TestOutputThatCannotBeWrittenIsAFailure(t *testing.T) {
	for _, args := range [][]string{{"version"}, {"version", "--json"}} {
		_, closed := io.Pipe()
		closed.Close()
		root := newRootCommand()
		root.SetOut(closed)
		root.SetArgs(args)
		require.ErrorIs(t, root.Execute(), io.ErrClosedPipe)
	}
}

func TestTheManualHasEveryFlagAndField(t *testing.T) {
	manual := string(efatest.Must(os.ReadFile("../../docs/command.md"))(t))
	for _, cmd := range newRootCommand().Commands() {
		require.Contains(t, cmd.Example, "efa "+cmd.Name())
		cmd.Flags().VisitAll(func(f *pflag.Flag) { require.Regexp(t, "`--"+f.Name+"[ `]", manual) })
	}
	fields := map[string]bool{}
	for _, args := range quickRuns {
		object := runEFA(t, append(args, "--sim", "--json")...).succeeded(t)
		for _, key := range regexp.MustCompile(`(?m)^ *"(\w+)":`).FindAllStringSubmatch(object, -1) {
			fields[key[1]] = true
		}
	}
	require.Contains(t, fields, "p50_ns")
	require.Empty(t, slices.DeleteFunc(slices.Sorted(maps.Keys(fields)), func(name string) bool { return strings.Contains(manual, "`"+name+"`") }))
}

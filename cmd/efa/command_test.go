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
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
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

func TestTheVersionIsTheChangelogs(t *testing.T) {
	changelog := efatest.Must(os.ReadFile("../../CHANGELOG.md"))(t)
	newest := regexp.MustCompile(`(?m)^## (\S+)`).FindSubmatch(changelog)
	s := decode[inventory.Software](t, runEFA(t, "version", "--json").succeeded(t))
	require.Equal(t, string(newest[1]), s.Version)
}

func TestDevicesListsEach(t *testing.T) {
	_, env := newFabric(t, efasim.Config{Devices: efatest.Profiles("c5n", "p4d")})
	text := start(t, env, "devices").wait().succeeded(t)
	require.Regexp(t, `\nefa_1 +fe80:\S+ +0000:\S+ +\d +0xefa0 +100 Gbit/s\n`, text)
	require.Regexp(t, `\nefa_0:\s+max send +8928 B\s+max RDMA +-\s+send depth +4096\s+QPs +256\n`, text)
	require.Regexp(t, `\nefa_1:\s+max send +8928 B\s+max RDMA +1 GiB\n.*\n.*\s+capabilities +read`, text)

	listed := decode[struct{ Devices []inventory.Device }](t, start(t, env, "devices", "--json").wait().succeeded(t)).Devices
	require.Len(t, listed, 2)
	require.NotEqual(t, listed[0].GID, listed[1].GID)
	require.NotContains(t, listed[0].Capabilities, "read")
	require.Equal(t, "efa", listed[1].Driver)
}

func TestCompletionCountersAreNotTakenForHardwareCounters(t *testing.T) {
	text := describeFeatures(inventory.Device{Capabilities: []string{"read", "counters"}})
	require.Contains(t, text, "read, completion-counters\n")
}

func TestDevicesSaysWhyThereAreNone(t *testing.T) {
	start(t, withoutDevices(t), "devices").wait().failedWith(t, "open device: ", "EFA")
	start(t, withoutLibrary(t), "devices").wait().failedWith(t, "rdma-core is not installed", "install libibverbs1")
}

var quickRuns = [][]string{
	{"version"}, {"devices"}, {"doctor"}, {"topo"}, {"stats"},
	{"pingpong", "--duration", "1ms"}, {"bw", "--duration", "1ms", "--size", "1k"},
}

func TestOutputNamesItsHostAndSaysThatItIsEmulated(t *testing.T) {
	inherited := underSim(t)
	for _, args := range quickRuns {
		text := runEFA(t, append(args, "--sim")...).succeeded(t)
		require.True(t, strings.HasPrefix(text, emulatedNotice+"\n"), text)
		object := start(t, inherited, append(args, "--json")...).wait().succeeded(t)
		require.Equal(t, label{efatest.Must(os.Hostname())(t), true, emulatedNotice}, decode[label](t, object))
	}
}

func TestBadInputIsRefusedWithAdvice(t *testing.T) {
	for line, want := range map[string]string{
		"frobnicate":                                      "unknown command",
		"bw --sim --bogus":                                "see efa bw --help",
		"bw --sim --size 4 k":                             "put quotes around",
		"bw --sim --verify false":                         "as --json=false",
		"devices --sim --json True":                       "as --json=true",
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
		"bw --listen 74710":                               "give a port, or a host and a port",
		"bw 7471":                                         "give a host, with or without a port",
		"bw --sim --device efa_0 efa_1":                   "put quotes around",
		"bw --sim 127.0.0.1":                              "under one efa sim",
		"bw --sim Write":                                  "write --op write",
		"pingpong --sim read node1":                       "write --op read",
		"bw --sim --op write imm":                         "put quotes around",
		"bw --sim -D 5 ms":                                "put quotes around",
		"doctor --sim efa_0":                              "after --device",
		"devices --sim efa_0":                             "after --device",
		"doctor --sim -d efa_7":                           "use one of efa_0, efa_1",
		"devices --sim -d efa_7":                          "use one of efa_0, efa_1",
		"check --sim -D 1ms -d efa_0,efa_7":               "use one of efa_0, efa_1",
		"bw --sim -n 1000":                                "use --duration or -D",
		"pingpong --sim --iters=1000":                     "use --duration or -D",
		"bw --sim -p 18515":                               "give the port with the address",
		"bw --sim -a -s 4k":                               "either it or --size",
		"bw --sim --gpu --gpus 0":                         "only one of them",
		"bw --sim --gpus first":                           "indexes or PCI addresses",
		"stats --sim --watch --prometheus":                "drop them",
		"stats --sim -w 2":                                "a time after --interval",
		"stats --sim --count 1":                           "add --watch",
		"stats --sim -d efa_7":                            "use one of efa_0, efa_1",
		"stats --sim --listen localhost":                  "give a port",
		"topo --sim --like gpu0":                          "not a PCI address",
		"topo --sim --like fe:00.0":                       "no PCI function at 0000:fe:00.0",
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

func TestLongInputGetsAShortRefusal(t *testing.T) {
	long := strings.Repeat("1,", 50_000)
	for _, args := range [][]string{
		{"bw", "--size", long}, {"bw", "--verify=" + long}, {"bw", long}, {"bw", "--" + long}, {"bw", "-" + long},
		{"doctor", "--device", long}, {"doctor", "--sim", "--profile", long}, {"topo", "--like", long}, {long},
	} {
		o := runEFA(t, args...)
		require.Equal(t, 1, o.status)
		require.Less(t, len(o.stderr), 700, o.stderr[:50])
	}
	runEFA(t, "bw", "--size", long).failedWith(t, "--size: a value is limited to 8192 bytes")
}

func TestFlagsStandForSubcommands(t *testing.T) {
	require.Equal(t, runEFA(t, "version").succeeded(t), runEFA(t, "--version").succeeded(t))
	require.Contains(t, runEFA(t, "--devices", "--sim", "--profile", "p5.48xlarge").succeeded(t), "0xefa1")
}

func TestAddressesReadAsTyped(t *testing.T) {
	for _, c := range []struct{ line, listen, connect string }{
		{"--listen", ":7471", ""},
		{"--listen 7000", ":7000", ""},
		{"--listen=7000", ":7000", ""},
		{"--listen 10.0.0.1 --verify", "10.0.0.1:7471", ""},
		{"--listen [::1]:0", "[::1]:0", ""},
		{"node1", "", "node1:7471"},
		{"--verify 10.0.0.1:7000", "", "10.0.0.1:7000"},
		{"fd00::1", "", "[fd00::1]:7471"},
		{"--connect [fd00::1]", "", "[fd00::1]:7471"},
	} {
		var m measurement
		cmd := &cobra.Command{}
		m.addTrafficFlags(cmd, "", "")
		require.NoError(t, m.attach(cmd).ParseFlags(strings.Fields(c.line)))
		require.NoError(t, cmd.ValidateArgs(cmd.Flags().Args()))
		require.Equal(t, []string{c.listen, c.connect}, []string{m.listen, m.connect}, c.line)
	}
}

func TestOutputFitsATerminalWith32Cards(t *testing.T) {
	t.Setenv("EFASIM_RDMA_QKEY", "") // the line counts are for one fault, and a card that ignores the qkey has a second
	env := underSim(t, "--host", "p5.48xlarge", "--cut", "efa_5")
	for line, most := range map[string]int{
		"devices": 45, "topo": 60, "stats": 35, "stats --all": 400, "stats -w --count 1 --interval 1ms": 40,
		"doctor --timeout 50s": 30, "bw -d all -s 1,2,4,8,16,32,1k -t 1 -D 1ms --timeout 1m": 90,
		"pingpong -d efa_4,efa_5,efa_30,efa_31 -b -s 1-16 -D 1ms": 50,
		"--help": 30, "bw --help": 60, "pingpong --help": 60, "stats --help": 40, "topo --help": 30, "doctor --help": 35, "devices --help": 30,
	} {
		o := start(t, env, strings.Fields(line)...).wait()
		lines := strings.Split(o.stdout, "\n")
		require.True(t, len(lines) > 10 && len(lines) <= most, "efa %s prints %d lines: %v", line, len(lines), o)
		for _, printed := range lines {
			require.LessOrEqual(t, utf8.RuneCountInString(printed), 80, "efa %s prints %q", line, printed)
		}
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
		page := manual
		if cmd.Name() == "check" {
			page += string(efatest.Must(os.ReadFile("../../docs/cluster.md"))(t))
		}
		if cmd.Name() == "bcast" {
			page += string(efatest.Must(os.ReadFile("../../docs/broadcast.md"))(t))
		}
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			require.True(t, regexp.MustCompile("`--"+f.Name+"[ `]").MatchString(page), "efa %s --%s", cmd.Name(), f.Name)
		})
	}
	fields := map[string]bool{}
	env := underSim(t, "--host", "p4d.24xlarge", "--cut", "efa_3")
	for _, args := range append(slices.Clip(quickRuns), []string{"bw", "-d", "all", "-D", "1ms", "-s", "1k"}) {
		object := start(t, env, append(args, "--json")...).wait().stdout
		object = regexp.MustCompile(`"counters": {[^}]*}`).ReplaceAllString(object, `"counters": {}`) // the kernel names those
		for _, key := range regexp.MustCompile(`(?m)^ *"(\w+)":`).FindAllStringSubmatch(object, -1) {
			fields[key[1]] = true
		}
	}
	require.Subset(t, slices.Collect(maps.Keys(fields)), []string{"p50_ns", "peer_device", "pci_path", "counters"})
	require.Empty(t, slices.DeleteFunc(slices.Sorted(maps.Keys(fields)), func(name string) bool { return strings.Contains(manual, "`"+name+"`") }))
}

func TestAnUnknownShellOrTopicIsRefused(t *testing.T) {
	runEFA(t, "completion", "nosuch").failedWith(t, `"nosuch"`, "bash, fish, powershell, zsh")
	runEFA(t, "help", "nosuch").failedWith(t, `"nosuch"`, "efa --help")
	require.Contains(t, runEFA(t, "completion", "PowerShell").succeeded(t), "Register-ArgumentCompleter")
	require.Contains(t, runEFA(t, "completion").succeeded(t), "powershell")
	require.Equal(t, runEFA(t, "bw", "--help").succeeded(t), runEFA(t, "help", "bw").succeeded(t))
}

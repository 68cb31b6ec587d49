package main

import (
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/cmd/efa/internal/stats"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// knownTransfer has efa_0 read from efa_1, and returns the bytes once the counters are current.
func knownTransfer(t *testing.T, fabric *efasim.Fabric, env []string) uint64 {
	listener, connector := pair(t, env, "bw", "--json", "--verify", "--op", "read", "-s", "1000", "-t", "3", "-D", "1ms")
	report := decode[perfReport](t, connector.wait().succeeded(t))
	listener.wait().succeeded(t)
	fabric.Drain()
	return 1000 * report.Results[0].Messages
}

// startExporter returns the URL of the metrics.
func startExporter(t *testing.T, env []string) string {
	exporter := start(t, env, "stats", "--listen", anyLoopbackPort)
	return exporter.await(exporter.stderr, "serving")
}

func get(t *testing.T, url string) string {
	response := efatest.Must(http.Get(url))(t)
	defer response.Body.Close()
	return string(efatest.Must(io.ReadAll(response.Body))(t))
}

func TestEveryFormOfStatsAgreesWithAKnownTransfer(t *testing.T) {
	fabric, env := newFabric(t, efasim.Config{})
	url := startExporter(t, env)
	require.Contains(t, get(t, url), `efa_rdma_read_bytes_total{device="efa_0"} 0`+"\n")
	moved := knownTransfer(t, fabric, env)

	devices := decode[statsReport](t, start(t, env, "stats", "--json").wait().succeeded(t)).Devices
	require.Equal(t, moved, devices[0].Counters["rdma_read_bytes"])
	require.Equal(t, moved, devices[1].Counters["rdma_read_resp_bytes"])
	require.Regexp(t, fmt.Sprintf(`\nrdma_read_bytes +%d +0\n`, moved), start(t, env, "stats", "--all").wait().succeeded(t))
	require.Regexp(t, `\nefa_0 +0 B +[\d.]+ KiB +0 `, start(t, env, "stats").wait().succeeded(t))
	for _, text := range []string{get(t, url), start(t, env, "stats", "--prometheus").wait().succeeded(t)} {
		require.Contains(t, text, fmt.Sprintf(`efa_rdma_read_bytes_total{device="efa_0"} %v`+"\n", float64(moved)))
		require.Contains(t, text, `efa_device_info{device="efa_1",driver_version="",emulated="true",numa_node="0",part_id="0xefa3"`)
		require.NotContains(t, text, "lifespan")
	}
}

// fakeSysfs is a tree of EFA devices whose counters a test sets.
type fakeSysfs struct {
	t    *testing.T
	root string
}

func (s fakeSysfs) env() []string { return append(os.Environ(), "SYSFS_PATH="+s.root) }

func (s fakeSysfs) write(path, text string) {
	path = filepath.Join(s.root, path)
	require.NoError(s.t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(s.t, os.WriteFile(filepath.Join(s.root, "next"), []byte(text+"\n"), 0o600))
	require.NoError(s.t, os.Rename(filepath.Join(s.root, "next"), path))
}

func (s fakeSysfs) set(device, counter string, value uint64) {
	s.setAt(fmt.Sprintf("0000:%02x:00.0", byte(crc32.ChecksumIEEE([]byte(device)))), device, counter, value)
}

// plug puts a card with no driver on the bus, and returns its folder.
func (s fakeSysfs) plug(address string) string {
	card := "devices/pci0000:00/" + address
	s.write(card+"/vendor", "0x1d0f")
	s.write(card+"/device", "0xefa1")
	require.NoError(s.t, os.MkdirAll(filepath.Join(s.root, "bus/pci/devices"), 0o700))
	_ = os.Symlink(filepath.Join(s.root, card), filepath.Join(s.root, "bus/pci/devices", address)) // it may be there
	return card
}

func (s fakeSysfs) remove(path string) {
	require.NoError(s.t, os.RemoveAll(filepath.Join(s.root, path)))
}

func (s fakeSysfs) setAt(address, device, counter string, value uint64) {
	card := s.plug(address)
	s.write("class/infiniband/"+device+"/ports/1/hw_counters/"+counter, fmt.Sprint(value))
	_ = os.Symlink(filepath.Join(s.root, card), filepath.Join(s.root, "class/infiniband", device, "device")) // it may be there
}

func TestCountersThatADriverLacksAreLeftOut(t *testing.T) {
	s := fakeSysfs{t, t.TempDir()}
	s.set("rdmap201s0", "tx_bytes", 1<<50)
	s.set("rdmap201s0", "rx_drops", 1_234_567)
	s.set("rdmap79s0", "tx_bytes", 0)
	s.write("class/infiniband/mlx5_0/ports/1/hw_counters/tx_bytes", "1")
	require.Equal(t, ""+
		"DEVICE            TX  DROPS\n"+
		"rdmap79s0        0 B      -\n"+
		"rdmap201s0  1.00 PiB   1.2M\n", start(t, s.env(), "stats").wait().succeeded(t))
	text := start(t, s.env(), "stats", "--prometheus").wait().succeeded(t)
	require.Equal(t, 1, strings.Count(text, "\nefa_rx_drops_total{"))
	require.NotRegexp(t, "retrans|mlx5", text)
}

func TestTheExporterFollowsEachCardByItsPlaceOnTheBus(t *testing.T) {
	const first, second, third = "0000:10:00.0", "0000:11:00.0", "0000:12:00.0"
	s := fakeSysfs{t, t.TempDir()}
	s.setAt(first, "efa_0", "tx_bytes", 1)
	s.plug(third)
	exporter := start(t, s.env(), "stats", "--listen", anyLoopbackPort)
	url := exporter.await(exporter.stderr, "serving")
	requireUp := func(want ...string) {
		t.Helper()
		var got []string
		for _, match := range regexp.MustCompile(`efa_device_up\{device="(.*)"\} (.)`).FindAllStringSubmatch(get(t, url), -1) {
			got = append(got, match[1]+" "+match[2])
		}
		require.ElementsMatch(t, want, got)
	}
	requireUp("efa_0 1", third+" 0")

	s.remove("class/infiniband/efa_0")
	s.setAt(first, `a"b`, "new-counter", 2)
	s.setAt(second, "efa_1", "tx_bytes", 1)
	requireUp(`a\"b 1`, "efa_1 1", third+" 0")
	require.Contains(t, get(t, url), `efa_new_counter_total{device="a\"b"} 2`)

	s.remove("class/infiniband/efa_1")
	requireUp(`a\"b 1`, "efa_1 0", third+" 0")
	s.remove("bus/pci/devices/" + second)
	requireUp(`a\"b 1`, "efa_1 0", third+" 0")
	s.setAt(third, "efa_1", "tx_bytes", 1)
	requireUp(`a\"b 1`, second+" 0", "efa_1 1")
	exporter.signal(syscall.SIGTERM)
	exporter.wait().succeeded(t)
}

func TestACounterThatCannotBeReadFailsOnlyItsDevice(t *testing.T) {
	s := fakeSysfs{t, t.TempDir()}
	start(t, s.env(), "stats").wait().failedWith(t, "no EFA device", "efa doctor")
	s.set("efa_0", "tx_bytes", 1)
	s.set("efa_1", "tx_bytes", 1)
	s.write("class/infiniband/efa_0/hw_counters/cmds_err", "?")
	o := start(t, s.env(), "stats").wait()
	o.failedWith(t, "efa_0: ", "not a count")
	require.Regexp(t, `\nefa_0 +-\nefa_1 +1 B\n`, o.stdout)
}

func TestWatchGivesRates(t *testing.T) {
	s := fakeSysfs{t, t.TempDir()}
	s.set("efa_0", "tx_bytes", 1000)
	watcher := start(t, s.env(), "stats", "--watch", "--json", "--interval", "10ms")
	// next returns the rates of the first sample that has this count.
	next := func(count uint64) map[string]float64 {
		s.set("efa_0", "tx_bytes", count)
		for {
			sample := decode[statsReport](t, efatest.Must(watcher.stdout.ReadString('\n'))(t)).Devices[0]
			if sample.Counters["tx_bytes"] == count {
				return sample.Rates
			}
		}
	}
	require.Equal(t, map[string]float64{"tx_bytes": 0}, next(1000))
	require.Greater(t, next(1_001_000)["tx_bytes"], 1e6/efatest.Patience.Seconds())
	require.Empty(t, next(5), "a counter that was reset has no rate")
	watcher.signal(syscall.SIGINT)
	require.Zero(t, watcher.wait().status)
}

func TestWatchFitsItsWindowAndKeepsTheTotalAndTheCardsThatMatter(t *testing.T) {
	var samples []stats.Sample
	for i := range 32 {
		rates := map[string]float64{"tx_bytes": 1 << 20, "rx_drops": 0}
		samples = append(samples, stats.Sample{Name: fmt.Sprint("efa_", i), Rates: rates, Counters: map[string]uint64{"tx_bytes": 1, "rx_drops": 1}})
	}
	samples[29].Rates = map[string]float64{"tx_bytes": 0, "rx_drops": 2}
	samples[30].Rates["tx_bytes"] = 3 << 20
	samples[31] = stats.Sample{Name: "efa_31", Error: "has gone"}
	require.Equal(t, 35, strings.Count(ratesText(samples, false, 0), "\n"))

	text := ratesText(samples, false, 21)
	require.Regexp(t, `^DEVICE +TX +DROPS\nTOTAL +32.0 MiB +2\nefa_0 `, text)
	require.Regexp(t, `\nefa_29 .*\nefa_30 .*\nefa_31 .*\nefa_31: has gone\nand 15 quieter`, text)
	for height := range 30 {
		for _, all := range []bool{false, true} {
			require.LessOrEqual(t, len(slices.Collect(strings.Lines(ratesText(samples, all, height+1)))), height+1)
		}
	}
}

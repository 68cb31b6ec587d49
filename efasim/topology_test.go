//go:build linux && cgo

package efasim_test

import (
	_ "embed"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim"
)

func sysfsText(path string) string {
	return strings.TrimSpace(string(must(os.ReadFile(filepath.Join(os.Getenv("SYSFS_PATH"), path)))))
}

func TestHostsHaveTheirCardsAndGPUs(t *testing.T) {
	for name, want := range map[string]struct {
		cards, gpus int
		lastGPU     string
	}{
		"p4d.24xlarge": {4, 8, "pci0000:a0/0000:a0:1d.0"},
		"P5":           {32, 8, "pci0000:bb/0000:bb:00.0/0000:bc:00.0/0000:bd:01.4/0000:ca:00.0"},
		"p5en":         {16, 8, "pci0000:8f/0000:8f:00.0/0000:90:00.0/0000:91:02.3/0000:a5:00.0"},
	} {
		host := must(efasim.HostNamed(" " + name))
		assert.Len(t, host.Devices, want.cards, name)
		require.Len(t, host.GPUs, want.gpus, name)
		assert.Equal(t, efasim.PCIPlace{Path: want.lastGPU, NUMANode: 1}, host.GPUs[want.gpus-1])
	}
}

func TestSysfsShowsThePCITree(t *testing.T) {
	host := must(efasim.HostNamed("p5en.48xlarge"))
	if ranInChild(t, host) {
		return
	}
	card := must(filepath.EvalSymlinks(os.Getenv("SYSFS_PATH") + "/class/infiniband/efa_15/device"))
	assert.True(t, strings.HasSuffix(card, "/sys/devices/"+host.Devices[15].Place.Path), card)
	assert.Equal(t, "1", sysfsText("class/infiniband/efa_15/device/numa_node"))
	assert.Equal(t, "0x020000", sysfsText("class/infiniband/efa_15/device/class"))
	assert.Equal(t, "0x060400", sysfsText("bus/pci/devices/0000:90:00.0/class"))
	assert.Equal(t, "0x10de", sysfsText("bus/pci/devices/0000:a5:00.0/vendor"))
	works(pair(t))
}

func listedDevices() (names []string) {
	var n int32
	list := must(verbs.GetDeviceList(&n))
	defer verbs.FreeDeviceList(list) //nolint:errcheck // It cannot fail once the list exists.
	for _, device := range unsafe.Slice(list, n) {
		names = append(names, must(verbs.GetDeviceName(device)))
	}
	return names
}

func TestACardWithNoDriverAndOneThatFailsToOpen(t *testing.T) {
	cards := []efasim.Profile{profile("p5"), profile("p5"), profile("p5")}
	cards[0].NoDriver = true
	cards[1].OpenFails = true
	if ranInChild(t, efasim.Config{Devices: cards}) {
		return
	}
	assert.Equal(t, []string{"efa_1", "efa_2"}, listedDevices())
	assert.Equal(t, "0xefa1", sysfsText("bus/pci/devices/0000:10:00.0/device"))
	for _, absent := range []string{"bus/pci/devices/0000:10:00.0/driver", "bus/pci/devices/0000:10:00.0/infiniband", "class/infiniband/efa_0"} {
		assert.ErrorIs(t, errOf(os.Stat(filepath.Join(os.Getenv("SYSFS_PATH"), absent))), os.ErrNotExist)
	}
	assert.ErrorIs(t, errOf(openDevice(0)), syscall.ENODEV)
	assert.Equal(t, "efa_2", newHost(t, 1).name)
}

func TestLinkRatesAreReportedAsTheDriverDoes(t *testing.T) {
	const releaseXDR = 49
	links := []struct {
		gbps, width, speed int
		text               string
	}{
		{0, 2, 32, "100 Gb/sec (4X EDR)"}, {10, 1, 32, "25 Gb/sec (1X EDR)"}, {300, 2, 64, "200 Gb/sec (4X HDR)"},
		{800, 4, 128, "800 Gb/sec (8X NDR)"}, {1600, 4, 256, "1600 Gb/sec (8X XDR)"},
	}
	var cfg efasim.Config
	for i, link := range links {
		cfg.Devices = append(cfg.Devices, profile("p6"))
		cfg.Devices[i].LinkGbps = link.gbps
	}
	if ranInChild(t, cfg) {
		return
	}
	for i, link := range links {
		h := newHost(t, i)
		var port verbs.PortAttr
		require.NoError(t, verbs.QueryPort(h.ctx, 1, &port))
		assert.EqualValues(t, link.width, port.ActiveWidth, link.text)
		assert.EqualValues(t, min(link.speed, 128), port.ActiveSpeed, link.text)
		if has(releaseXDR) {
			assert.EqualValues(t, link.speed, port.ActiveSpeedEx, link.text)
		}
		assert.Equal(t, link.text, sysfsText("class/infiniband/"+h.name+"/ports/1/rate"))
	}
}

func TestDevicesThatAreNotEFAOrCannotBeOpened(t *testing.T) {
	other, hidden := profile("p5"), profile("p5")
	other.NotEFA = true
	hidden.Inaccessible = true
	if ranInChild(t, efasim.Config{Devices: []efasim.Profile{other, hidden, profile("p5")}}) {
		return
	}
	assert.Equal(t, []string{"rxe_0", "efa_2"}, listedDevices())
	assert.Equal(t, "0x1d0f", sysfsText("class/infiniband/efa_1/device/vendor"))

	ctx := keep(t, verbs.CloseDevice)(openDevice(0))
	var attr verbs.EFADeviceAttr
	assert.ErrorIs(t, verbs.EFAQueryDevice(ctx, &attr, sizeOf(&attr)), syscall.EOPNOTSUPP)
	assert.NoError(t, verbs.QueryDevice(ctx, new(verbs.DeviceAttr)))
}

//go:embed testdata/probe.c
var probeSource string

func TestEveryWayToProbeADeviceFileFindsIt(t *testing.T) {
	_, env := detached(t, efasim.Config{})
	probe := filepath.Join(t.TempDir(), "probe")
	cc := exec.Command("cc", "-o", probe, "-x", "c", "-")
	cc.Stdin = strings.NewReader(probeSource)
	out, err := cc.CombinedOutput()
	require.NoError(t, err, "%s", out)
	for file, want := range map[string]string{"uverbs1": "1", "uverbs2": "0"} {
		cmd := exec.Command(probe, "/dev/infiniband/"+file)
		cmd.Env = env
		assert.Equal(t, strings.Repeat(want, 10)+" uverbs files: 2\n", string(must(cmd.Output())))
	}
}

func TestHugePagesStretchThePageBudget(t *testing.T) {
	const hugePage = 2 << 20
	scarce := profile("p5")
	scarce.MaxPages = 600
	if ranInChild(t, efasim.Config{Devices: []efasim.Profile{scarce}}) {
		return
	}
	h := newHost(t, devA)
	mem := memory(t, 5*hugePage)
	mem = mem[-addressOf(mem)%hugePage:][:4*hugePage]
	require.ErrorIs(t, errOf(h.tryRegister(mem[:3*hugePage], 0)), syscall.ENOMEM)

	require.NoError(t, unix.Madvise(mem[:3*hugePage], unix.MADV_HUGEPAGE))
	for range 10 {
		keep(t, verbs.DeregMR)(h.tryRegister(mem[:hugePage], 0))
		keep(t, verbs.DeregMR)(h.tryRegister(mem[page:3*hugePage], 0))
	}
	assert.ErrorIs(t, errOf(h.tryRegister(mem[:3*hugePage+1], 0)), syscall.ENOMEM, "one small page makes all of them small")
}

func TestGPUsAreInSysfsWithoutACompiler(t *testing.T) {
	if inChild() {
		t.Setenv("XDG_CACHE_HOME", t.TempDir())
		t.Setenv("PATH", "")
		f := must(efasim.StartDetached(must(efasim.HostNamed("p4d"))))
		require.NoError(t, f.Close())
		return
	}
	fabric(t)
	out, err := self(t, "test", os.Environ()).CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Regexp(t, "warning: the GPUs are in sysfs, but have no driver: .*install gcc", string(out))
}

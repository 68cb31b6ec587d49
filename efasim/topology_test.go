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

func TestDevicesThatAreNotEFAOrCannotBeOpened(t *testing.T) {
	other, hidden := profile("p5"), profile("p5")
	other.NotEFA, hidden.Inaccessible = true, true
	if ranInChild(t, efasim.Config{Devices: []efasim.Profile{other, hidden, profile("p5")}}) {
		return
	}
	var n int32
	list := must(verbs.GetDeviceList(&n))
	defer verbs.FreeDeviceList(list) //nolint:errcheck // It cannot fail once the list exists.
	var names []string
	for _, device := range unsafe.Slice(list, n) {
		names = append(names, must(verbs.GetDeviceName(device)))
	}
	assert.Equal(t, []string{"rxe_0", "efa_2"}, names)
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

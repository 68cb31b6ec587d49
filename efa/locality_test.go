package efa_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// shareOf returns the names of the devices of the GPU at a place.
func shareOf(t *testing.T, gpu efasim.PCIPlace) (names []string) {
	for _, d := range efatest.Must(efa.DevicesForGPU(filepath.Base(gpu.Path)))(t) {
		names = append(names, d.Name)
	}
	return names
}

func deviceNames(first, count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprint("efa_", first+i))
	}
	return names
}

func TestEachGPUOfAnInstanceGetsItsShare(t *testing.T) {
	g5 := efasim.Config{Devices: efatest.Profiles("c5n")}
	g5.Devices[0].Place = efasim.PCIPlace{Path: "pci0000:00/0000:00:08.0", NUMANode: -1}
	for slot := range 8 {
		g5.GPUs = append(g5.GPUs, efasim.PCIPlace{Path: fmt.Sprintf("pci0000:00/0000:00:1%d.0", slot), NUMANode: -1})
	}
	for name, each := range map[string]int{"p5": 4, "p5en": 2, "p4d": 1, "g5": 1} {
		t.Run(name, func(t *testing.T) {
			host := g5
			if name != "g5" {
				host = efatest.Must(efasim.HostNamed(name))(t)
			}
			if !efatest.OwnFabric(t, host) {
				return
			}
			require.Len(t, host.GPUs, 8)
			for i, gpu := range host.GPUs {
				require.Equal(t, deviceNames(i*len(host.Devices)/8, each), shareOf(t, gpu))
			}
		})
	}
}

func TestAContainerGetsTheCardsThatItCanOpen(t *testing.T) {
	host := efatest.Must(efasim.HostNamed("p5en.48xlarge"))(t)
	for i := range host.Devices {
		host.Devices[i].Inaccessible = i/4 != 1 && i != 9
	}
	if !ownFabricInParallel(t, host) {
		return
	}
	require.Equal(t, deviceNames(4, 2), shareOf(t, host.GPUs[2]), "its own share")
	require.Equal(t, deviceNames(9, 1), shareOf(t, host.GPUs[4]), "what opens of its share")
	require.Equal(t, deviceNames(9, 1), shareOf(t, host.GPUs[5]), "the share of the other GPU on its switch")
	require.Equal(t, deviceNames(4, 4), shareOf(t, host.GPUs[0]), "the other switch on its NUMA node")
}

func TestACardIsLeftOutUnlessTheProcessIsOutOfResources(t *testing.T) {
	host := efatest.Must(efasim.HostNamed("p4d"))(t)
	if !ownFabricInParallel(t, host) {
		return
	}
	share := func(failing string, errno syscall.Errno) ([]efa.Device, error) {
		return efa.DevicesForGPUWith(filepath.Base(host.GPUs[0].Path), func(d efa.Device) (*efa.Context, error) {
			if d.Name == failing {
				return nil, efa.Failed("open device", errno)
			}
			return d.Open()
		})
	}
	for _, errno := range []syscall.Errno{syscall.EACCES, syscall.EPERM, syscall.ENOENT, syscall.EIO, syscall.ENODEV} {
		require.Equal(t, "efa_1", efatest.Must(share("efa_0", errno))(t)[0].Name)
	}
	for _, errno := range []syscall.Errno{syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM} {
		require.ErrorIs(t, second(share("efa_0", errno)), errno)
		require.Equal(t, "efa_0", efatest.Must(share("efa_1", errno))(t)[0].Name, "another GPU's card does not matter")
	}
}

func TestWithOneSwitchsCardsEveryGPUGetsThose(t *testing.T) {
	host := efatest.Must(efasim.HostNamed("p5.48xlarge"))(t)
	for i := range host.Devices {
		host.Devices[i].Inaccessible = i/4 != 6
	}
	if ownFabricInParallel(t, host) {
		for _, gpu := range host.GPUs {
			require.Equal(t, deviceNames(24, 4), shareOf(t, gpu))
		}
	}
}

func TestDevicesForGPUSaysWhatIsWrong(t *testing.T) {
	host := efasim.Config{Devices: efatest.Profiles("p5"), GPUs: []efasim.PCIPlace{{Path: "pci0000:00/0000:00:1a.0"}}}
	host.Devices[0].Inaccessible = true
	if !ownFabricInParallel(t, host) {
		return
	}
	refused(t, second(efa.DevicesForGPU("GPU 0")), syscall.EINVAL, `"GPU 0" is not a PCI address`)
	require.Less(t, len(second(efa.DevicesForGPU(strings.Repeat("0", 1<<20))).Error()), 300)
	refused(t, second(efa.DevicesForGPU("1:00:1a.0")), efa.ErrNoDevice, "no PCI function at 0001:00:1a.0")

	require.EqualError(t, second(efa.DevicesForGPU(" 00000000:00:1A.0\n")), second(efa.Open("")).Error())
}

package cudatest

import (
	"fmt"

	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// Topology returns a fabric that has the stand-in's two GPUs at their PCI addresses. GPU 0
// shares a switch with efa_0 and efa_1, and GPU 1 with efa_2 and efa_3. efa_4 shares only
// GPU 0's root bus.
func Topology() efasim.Config {
	cfg := efasim.Config{Devices: efatest.Profiles("p6", "p6", "p6", "p6", "p6")}
	for gpu := range 2 {
		root := 0x20 + 0x10*gpu
		below := func(bridge, bus int) efasim.PCIPlace {
			return efasim.PCIPlace{Path: fmt.Sprintf("pci0000:%02x/0000:%02[1]x:00.0/0000:%02x:00.0/0000:%02x:%02x.0/0000:%02x:00.0",
				root, root+1, root+2, bridge, bus)}
		}
		cfg.Devices[2*gpu].Place = below(0, root+3)
		cfg.Devices[2*gpu+1].Place = below(1, root+4)
		cfg.GPUs = append(cfg.GPUs, below(2, 0xca+gpu))
	}
	cfg.Devices[4].Place.Path = "pci0000:20/0000:20:01.0"
	return cfg
}

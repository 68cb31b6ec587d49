package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/cmd/efa/internal/topo"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/cudatest"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestTopoDrawsEachGPUsShare(t *testing.T) {
	host := cudatest.Topology()
	host.Devices[3].Inaccessible = true
	host.Devices[2].Place.NUMANode = 1
	host.Devices[3].Place.NUMANode = 1
	host.GPUs[1].NUMANode = 1
	_, env := newFabric(t, host)
	env = cudatest.Environ(env, cudatest.Build(t))
	require.Equal(t, emulatedNotice+`
NUMA node 0
└─ root bus 0000:20
   ├─ switch 0000:21:00.0
   │  ├─ card 0000:23:00.0  efa_0
   │  ├─ card 0000:24:00.0  efa_1
   │  └─ GPU  0000:ca:00.0  GPU 0 gets efa_0, efa_1
   └─ card 0000:20:01.0  efa_4
NUMA node 1
└─ root bus 0000:30
   └─ switch 0000:31:00.0
      ├─ card 0000:33:00.0  efa_2
      ├─ card 0000:34:00.0  efa_3, which this process cannot open
      └─ GPU  0000:cb:00.0  GPU 1 gets efa_2
`, start(t, env, "topo").wait().succeeded(t))

	found := decode[topo.Host](t, start(t, env, "topo", "--json").wait().succeeded(t))
	require.Equal(t, topo.GPU{
		Place: topo.Place{PCIAddress: "0000:cb:00.0", Path: host.GPUs[1].Path, NUMANode: 1},
		Index: new(1), Name: "Stand-in GPU", Devices: []string{"efa_2"},
	}, found.GPUs[1])
	require.Len(t, found.Cards, 5)
}

func TestTopoTakesAnyFunctionForAGPU(t *testing.T) {
	require.Contains(t, runEFA(t, "topo", "--sim").succeeded(t), "No GPU is on the PCI bus.")
	require.Len(t, decode[topo.Host](t, runEFA(t, "topo", "--sim", "--like", "10:00.0", "--json").succeeded(t)).GPUs, 2)
}

func TestTopoDrawsCardsThatDoNotOpenAndSaysWhy(t *testing.T) {
	host := efasim.Config{Devices: efatest.Profiles("p5")}
	host.Devices[0].Inaccessible = true
	_, env := newFabric(t, host)
	o := start(t, env, "topo").wait()
	o.failedWith(t, "open device")
	require.Contains(t, o.stdout, "efa_0, which this process cannot open")
}

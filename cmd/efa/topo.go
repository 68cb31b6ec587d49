package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/efa-go/verbs/cmd/efa/internal/topo"
	"github.com/efa-go/verbs/internal/sysfs"
)

func newTopoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "topo",
		Short: "Draw the tree of GPUs and cards, with each GPU's share",
		Long: `Draw the tree of NUMA nodes, PCI switches, GPUs and EFA cards. Each GPU has the
cards that efa.DevicesForGPU gives it in this process, and CUDA's index if CUDA
shows it. If no card can be opened, it fails and says why.`,
		Example: `  efa topo
  efa sim --host p5en.48xlarge -- efa topo --json`,
	}
	var example *sysfs.Address
	addFlag(cmd, &example, "like", func(text string) (*sysfs.Address, error) {
		address, err := sysfs.ParseAddress(text)
		return &address, err
	}, "take as GPUs the PCI functions of the same kind as the one at this `address`")
	return new(common).attach(cmd, func(_ context.Context, out *output) error {
		host, err := topo.Find(example)
		if len(host.Cards)+len(host.GPUs) == 0 && err != nil {
			return err
		}
		out.printf("%s", host.Draw())
		if len(host.GPUs) == 0 {
			out.printf("No GPU is on the PCI bus.\n")
		}
		return cmp.Or(err, out.finish(struct {
			label
			topo.Host
		}{out.label, host}))
	})
}

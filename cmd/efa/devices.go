package main

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
	"github.com/efa-go/verbs/cmd/efa/internal/perf"
)

func newDevicesCommand() *cobra.Command {
	return new(common).attach(&cobra.Command{
		Use:   "devices",
		Short: "List the EFA devices, with their capabilities and limits",
		Long: `List the EFA devices that this process may open. The capabilities are those that
both the device and the loaded rdma-core have. With no device, it fails and says why.`,
		Example: `  efa devices
  efa devices --sim --profile p4d --json`,
	}, func(_ context.Context, out *output) error {
		devices, err := inventory.Select([]string{inventory.All})
		if err != nil {
			return err
		}
		rows := [][]string{{"NAME", "GID", "PCI", "NUMA", "PART", "MAX SEND", "MAX RDMA", "DEPTH", "QPS", "CAPABILITIES"}}
		for _, d := range devices {
			rows = append(rows, deviceRow(d))
		}
		out.table(rows)
		return out.finish(struct {
			label
			Devices []inventory.Device `json:"devices"`
		}{out.label, devices})
	})
}

func deviceRow(d inventory.Device) []string {
	const none = "-"
	numa, rdma := none, none
	if d.NUMANode >= 0 {
		numa = strconv.Itoa(d.NUMANode)
	}
	if perf.Read.In(d.Caps) {
		rdma = d.Limits.RDMABytes.String()
	}
	return []string{
		d.Name, d.GID.String(), cmp.Or(d.PCIAddress, none), numa, d.PartID, d.Limits.SendBytes.String(), rdma,
		strconv.Itoa(d.Limits.SendDepth), strconv.Itoa(d.Limits.MaxQP), cmp.Or(strings.Join(d.Capabilities, ","), none),
	}
}

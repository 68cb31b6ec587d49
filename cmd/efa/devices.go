package main

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
	"github.com/efa-go/verbs/cmd/efa/internal/layout"
	"github.com/efa-go/verbs/cmd/efa/internal/perf"
)

func newDevicesCommand() *cobra.Command {
	return new(common).attach(&cobra.Command{
		Use:   "devices",
		Short: "List the EFA devices, with their capabilities and limits",
		Long: `List the EFA devices that this process may open. The capabilities are those that
both the device and the loaded rdma-core have. With no device, it fails and says
why. For the hardware counters, see efa stats.`,
		Example: `  efa devices
  efa devices --sim --profile p4d --json`,
	}, func(_ context.Context, out *output) error {
		devices, err := inventory.Select([]string{inventory.All})
		if err != nil {
			return err
		}
		printDevices(out, devices)
		return out.finish(struct {
			label
			Devices []inventory.Device `json:"devices"`
		}{out.label, devices})
	})
}

const none = "-"

// printDevices has a row for each device, and then says once what alike devices can do.
func printDevices(out *output, devices []inventory.Device) {
	rows := [][]string{{"NAME", "GID", "PCI", "NUMA", "PART"}}
	for _, d := range devices {
		numa := none
		if d.NUMANode >= 0 {
			numa = strconv.Itoa(d.NUMANode)
		}
		rows = append(rows, []string{d.Name, d.GID.String(), cmp.Or(d.PCIAddress, none), numa, d.PartID})
	}
	out.table(rows)
	for features, alike := range groupBy(devices, describeFeatures) {
		out.printf("\n")
		out.paragraph("", describeDevices(inventory.Names(alike), len(devices))+":")
		out.printf("%s", features)
	}
}

func describeFeatures(d inventory.Device) string {
	rdma := none
	if perf.Read.In(d.Caps) {
		rdma = d.Limits.RDMABytes.String()
	}
	capabilities := slices.Clone(d.Capabilities)
	if i := slices.Index(capabilities, "counters"); i >= 0 {
		capabilities[i] = "completion-counters" // every device has the hardware counters of efa stats
	}
	return layout.Table([][]string{
		{"  max send", d.Limits.SendBytes.String()},
		{"  max RDMA", rdma},
		{"  send depth", strconv.Itoa(d.Limits.SendDepth)},
		{"  QPs", strconv.Itoa(d.Limits.MaxQP)},
		{"  capabilities", cmp.Or(strings.Join(capabilities, ", "), none)},
	})
}

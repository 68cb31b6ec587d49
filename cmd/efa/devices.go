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

const deviceAdvice = "put a device after --device, as in -d efa_0"

func newDevicesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "devices",
		Short: "List the EFA devices, with their capabilities and limits",
		Long: `List the EFA devices that this process may open, and name the cards on the PCI
bus that it cannot. The capabilities are those that both the device and the
loaded rdma-core have. With no device, it fails and says why. For the hardware
counters, see efa stats.`,
		Example: `  efa devices
  efa devices --sim --profile p4d --json`,
	}
	asked := []string{inventory.All}
	addShortFlag(cmd, &asked, "device", "d", adding(parseNames), "`names` of the devices to list")
	new(common).attach(cmd, func(_ context.Context, out *output) error {
		cards, err := inventory.Survey(asked)
		if err != nil {
			return err
		}
		devices := inventory.Usable(cards)
		if len(devices) == 0 {
			return cards[0].Err
		}
		printDevices(out, devices)
		unusable := printUnusable(out, cards)
		return out.finish(struct {
			label
			Devices  []inventory.Device `json:"devices"`
			Unusable []unusableCard     `json:"unusable"`
		}{out.label, devices, unusable})
	}).Args = refuseArguments(deviceAdvice)
	return cmd
}

// unusableCard has a JSON form that is promised.
type unusableCard struct {
	Name       string            `json:"name"`
	PCIAddress string            `json:"pci_address"`
	Problem    inventory.Problem `json:"problem"`
	Error      string            `json:"error"`
}

// printUnusable has a paragraph for each problem, and returns the cards that have one.
func printUnusable(out *output, cards []inventory.Card) []unusableCard {
	unusable := []unusableCard{}
	for _, c := range cards {
		if c.Problem != "" {
			unusable = append(unusable, unusableCard{c.Name, c.PCIAddress, c.Problem, c.Err.Error()})
		}
	}
	for _, alike := range groupBy(unusable, func(c unusableCard) inventory.Problem { return c.Problem }) {
		var names []string
		for _, c := range alike {
			names = append(names, c.Name)
		}
		out.printf("\n")
		out.paragraph("", "Cannot use "+strings.Join(names, ", ")+": "+alike[0].Error)
	}
	return unusable
}

const none = "-"

// printDevices has a row for each device, and then says once what alike devices can do.
func printDevices(out *output, devices []inventory.Device) {
	rows := [][]string{{"NAME", "GID", "PCI", "NUMA", "PART", "LINK"}}
	for _, d := range devices {
		numa := none
		if d.NUMANode >= 0 {
			numa = strconv.Itoa(d.NUMANode)
		}
		rows = append(rows, []string{d.Name, d.GID.String(), cmp.Or(d.PCIAddress, none), numa, d.PartID, d.LinkRate()})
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

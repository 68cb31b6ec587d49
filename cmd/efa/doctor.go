package main

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/efa-go/verbs/cmd/efa/internal/doctor"
	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
)

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that EFA works on this host, and say how to mend it",
		Long: `Check rdma-core, each card on the PCI bus, and the locked-memory limit.
Then move and compare bytes through each device, with each of its operations,
and to and from its GPU's memory. Check that a fence keeps late RDMA writes out.

The status is 1 if a check fails or does not finish. A warning, as for a device
that is only out of QPs, leaves it 0. The JSON has each check of each device,
and is all that a report about hardware needs.`,
		Example: `  efa doctor
  efa doctor --direct --json
  efa doctor --sim --profile c5n`,
	}
	o := doctor.Options{Devices: []string{inventory.All}, Timeout: 10 * time.Second}
	addShortFlag(cmd, &o.Devices, "device", "d", adding(parseNames), "`names` of the devices to check")
	cmd.Flags().BoolVar(&o.Direct, "direct", false, "check the direct path too")
	cmd.Flags().BoolVar(&o.NoFence, "no-fence", false, "leave out the checks of fences, which add to the devices' error counters")
	cmd.Flags().BoolVar(&o.NoGPU, "no-gpu", false, "leave the GPUs alone")
	addFlag(cmd, &o.Timeout, "timeout", parseTime, "`time` that all checks together may take")
	new(common).attach(cmd, func(ctx context.Context, out *output) error {
		if err := inventory.CheckNames(o.Devices); err != nil {
			return err
		}
		report := doctor.Examine(ctx, o)
		out.table(summarizeChecks(report))
		return cmp.Or(report.Failure(), out.finish(struct {
			label
			inventory.Software
			doctor.Report
		}{out.label, inventory.DescribeSoftware(version), report}))
	}).Args = refuseArguments(deviceAdvice)
	return cmd
}

// requestID differs between failures that are otherwise alike.
var requestID = regexp.MustCompile(`request \d+`)

// summarizeChecks has one row for the devices on which an operation ended alike.
func summarizeChecks(report doctor.Report) (rows [][]string) {
	finding := func(c doctor.Check) doctor.Check {
		if c.Device != "" {
			c.Detail = strings.NewReplacer("device "+c.Device, "the device", c.Device, "the device").Replace(c.Detail)
			c.Detail = requestID.ReplaceAllString(c.Detail, "a request")
		}
		c.Device = ""
		return c
	}
	said := map[doctor.Check]string{} // the first row that gave a status and a detail for some devices
	for _, ofOneName := range groupBy(report.Checks, func(c doctor.Check) string { return finding(c).Title() }) {
		for c, alike := range groupBy(ofOneName, finding) {
			var names []string
			for _, each := range alike {
				names = append(names, each.Device)
			}
			where := describeDevices(names, len(report.Devices))
			if (c.Status == doctor.OK || c.Status == doctor.Unfinished) && len(names) > 2 && len(names) < len(report.Devices) {
				where = fmt.Sprintf("%d of %d devices", len(names), len(report.Devices))
			}
			if key := (doctor.Check{Device: strings.Join(names, ","), Status: c.Status, Detail: c.Detail}); c.Status != doctor.OK && said[key] != "" {
				c.Detail = "as for " + said[key]
			} else {
				said[key] = c.Title()
			}
			if !slices.Contains(names, "") {
				c.Detail = where + ": " + c.Detail
			}
			rows = append(rows, []string{string(c.Status), c.Title(), c.Detail})
		}
	}
	return rows
}

package main

import (
	"cmp"
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/efa-go/verbs/cmd/efa/internal/doctor"
	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
)

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that EFA works on this host, and say how to mend it",
		Long: `Check rdma-core, access to the devices, the driver and the locked-memory limit.
Then move and compare bytes through each device, with each operation that it has.

The status is 1 if a check fails. A warning, as for a device that is only out of
QPs, leaves it 0. The JSON is all that a report about hardware needs.`,
		Example: `  efa doctor
  efa doctor --direct --json
  efa doctor --sim --profile c5n`,
	}
	o := doctor.Options{Devices: []string{inventory.All}, Timeout: 10 * time.Second}
	addFlag(cmd, &o.Devices, "device", adding(parseNames), "`names` of the devices to check")
	cmd.Flags().BoolVar(&o.Direct, "direct", false, "check the direct path too")
	addFlag(cmd, &o.Timeout, "timeout", parseTime, "`time` that all checks together may take")
	return new(common).attach(cmd, func(ctx context.Context, out *output) error {
		report := doctor.Examine(ctx, o)
		var rows [][]string
		for _, c := range report.Checks {
			rows = append(rows, []string{string(c.Status), c.Title(), c.Detail})
		}
		out.table(rows)
		return cmp.Or(report.Failure(), out.finish(struct {
			label
			inventory.Software
			doctor.Report
		}{out.label, inventory.DescribeSoftware(version), report}))
	})
}

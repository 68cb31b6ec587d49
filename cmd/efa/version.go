package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
)

// version is the newest in CHANGELOG.md.
const version = "0.2.0"

func newVersionCommand() *cobra.Command {
	return new(common).attach(&cobra.Command{
		Use:   "version",
		Short: "Print this command's version and rdma-core's",
		Long: `Print this command's version, the rdma-core release that its bindings were
generated from, and the release that it loads here. It works with no rdma-core.`,
		Example: `  efa version
  efa version --json`,
	}, func(_ context.Context, out *output) error {
		s := inventory.DescribeSoftware(version)
		out.table([][]string{
			{"efa", s.Version + " (" + s.Go + ", " + s.Platform + ")"},
			{"generated from", "rdma-core " + s.GeneratedRelease},
			{"loaded", cmp.Or(s.LoadError, "rdma-core "+s.LoadedRelease)},
		})
		return out.finish(struct {
			label
			inventory.Software
		}{out.label, s})
	})
}

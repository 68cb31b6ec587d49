// Command efa inspects, tests and emulates AWS Elastic Fabric Adapters.
// docs/command.md is its reference.
package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
)

// exitStatus is an error that sets the command's status and prints nothing.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func main() {
	err := newRootCommand().Execute()
	if status, ok := errors.AsType[exitStatus](err); ok {
		os.Exit(int(status))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "efa:", describe(err))
		os.Exit(1)
	}
}

// describe leaves out the library's prefix, which is also the command's.
func describe(err error) string {
	return strings.Replace(strings.TrimPrefix(err.Error(), "efa: "), ": efa: ", ": ", 1)
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "efa",
		Short: "Inspect, test and emulate AWS Elastic Fabric Adapters",
		Example: `  efa doctor
  efa bw --sim --verify`,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if cmd == root {
			return fmt.Errorf("%w; name a subcommand first, as in efa version or efa devices --sim (see efa --help)", err)
		}
		return fmt.Errorf("%w (see %s --help)", err, cmd.CommandPath())
	})
	root.AddCommand(newDevicesCommand(), newDoctorCommand(), newPingPongCommand(), newBandwidthCommand(), newSimCommand(), newVersionCommand())
	return root
}

// Command efa inspects, tests and emulates AWS Elastic Fabric Adapters.
// docs/command.md is its reference.
package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// exitStatus is an error that sets the command's status and prints nothing.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// flagCommands are the flags that people type in place of a subcommand.
var flagCommands = map[string]string{"--version": "version", "-V": "version", "--devices": "devices"}

// longWord matches an argument that cobra's errors would repeat in full, however long.
var longWord = regexp.MustCompile(`(\S{200})\S+`)

func main() {
	cobra.EnableCaseInsensitive = true
	root := newRootCommand()
	addBuiltinCommands(root)
	// With a value, --devices is the flag of a subcommand that has been left out.
	if args := os.Args[1:]; len(args) > 0 && flagCommands[args[0]] != "" && (len(args) == 1 || strings.HasPrefix(args[1], "-")) {
		root.SetArgs(append([]string{flagCommands[args[0]]}, args[1:]...))
	}
	err := root.Execute()
	if status, ok := errors.AsType[exitStatus](err); ok {
		os.Exit(int(status))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "efa:", longWord.ReplaceAllString(err.Error(), "$1..."))
		os.Exit(1)
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "efa",
		Short: "Inspect, test and emulate AWS Elastic Fabric Adapters",
		Example: `  efa doctor
  efa bw --sim --verify
  efa --version`,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetUsageTemplate(strings.Replace(root.UsageTemplate(), ".LocalFlags.FlagUsages", ".LocalFlags.FlagUsagesWrapped 80", 1))
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok && len(invalid.GetValue()) > maxQuoted {
			err = fmt.Errorf("invalid argument %.*q... for --%s: %.400v", maxQuoted, invalid.GetValue(), invalid.GetFlag().Name, invalid.Unwrap())
		}
		if cmd == root {
			return fmt.Errorf("%w; name a subcommand first, as in efa version or efa devices --sim (see efa --help)", err)
		}
		return fmt.Errorf("%w (see %s --help)", err, cmd.CommandPath())
	})
	root.AddCommand(newDevicesCommand(), newDoctorCommand(), newPingPongCommand(), newBandwidthCommand(), newSimCommand(), newVersionCommand(),
		newCheckCommand(), newBcastCommand(), newStatsCommand(), newTopoCommand())
	return root
}

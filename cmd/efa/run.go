package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/efa-go/verbs/efasim"
)

// common holds the flags that every subcommand but sim has.
type common struct {
	json, sim bool
	profile   string
}

// flagAliases are other names that people type for a flag. The last two are perftest's.
var flagAliases = map[string]string{"devices": "device", "sizes": "size", "ib-dev": "device", "tx-depth": "depth"}

// isBoolWord reports whether arg looks like the value of a flag such as --verify.
func isBoolWord(arg string) bool {
	return strings.EqualFold(arg, "true") || strings.EqualFold(arg, "false")
}

func strayArgument(cmd *cobra.Command, arg string) error {
	if isBoolWord(arg) {
		return fmt.Errorf("%s cannot use the argument %q; give a flag such as --json alone, or as --json=%s", cmd.Name(), arg, strings.ToLower(arg))
	}
	return fmt.Errorf("%s cannot use the argument %.40q; put quotes around a value with a space in it (see %s --help)",
		cmd.Name(), arg, cmd.CommandPath())
}

// refuseArguments is for a subcommand whose argument, if people give one, is likely a flag's value.
func refuseArguments(advice string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return nil
		}
		return fmt.Errorf("%w; %s", strayArgument(cmd, args[0]), advice)
	}
}

// action is a subcommand's own work.
type action func(context.Context, *output) error

// attach gives cmd the common flags, and has it run act.
func (c *common) attach(cmd *cobra.Command, act action) *cobra.Command {
	names := efasim.ProfileNames()
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.BoolVar(&c.json, "json", false, "print one JSON object")
	flags.BoolVar(&c.sim, "sim", false, "run on two emulated devices, with no hardware")
	flags.StringVar(&c.profile, "profile", names[len(names)-1], "instance `type` that --sim emulates: "+strings.Join(names, ", "))
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(cmp.Or(flagAliases[name], name))
	})
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return strayArgument(cmd, args[0])
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return c.run(cmd, act) }
	return cmd
}

func (c *common) run(cmd *cobra.Command, act action) (err error) {
	ctx, stop := untilSignal(cmd.Context())
	defer stop()
	if c.sim {
		fabric, startErr := c.emulate()
		if startErr != nil {
			return startErr
		}
		defer func() {
			if closeErr := fabric.Close(); closeErr != nil {
				err = errors.Join(err, closeErr)
			}
		}()
	} else if cmd.Flags().Changed("profile") {
		return errors.New("--profile chooses what --sim emulates; add --sim")
	}
	err = act(ctx, newOutput(cmd, c.json))
	if cause, ok := errors.AsType[interruption](context.Cause(ctx)); ok && err != nil {
		cmd.PrintErrln("efa:", cause)
		return statusSignaled + exitStatus(cause)
	}
	return err
}

func (c *common) emulate() (*efasim.Fabric, error) {
	profile, err := efasim.ProfileNamed(c.profile)
	if err != nil {
		return nil, err
	}
	return efasim.Start(efasim.Config{Devices: []efasim.Profile{profile, profile}})
}

// interruption is the signal that ended a context.
type interruption syscall.Signal

func (interruption) Error() string { return "interrupted" }

// untilSignal is signal.NotifyContext that keeps the signal, for the exit status.
// Another signal kills the process only after a while, as a terminal and efa sim both
// pass on the one Ctrl-C.
func untilSignal(parent context.Context) (ctx context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(parent)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		defer signal.Stop(signals)
		select {
		case sig := <-signals:
			cancel(interruption(sig.(syscall.Signal)))
			time.Sleep(2 * time.Second)
		case <-ctx.Done():
		}
	}()
	return ctx, func() { cancel(nil) }
}

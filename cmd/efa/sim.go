package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
	"github.com/efa-go/verbs/efasim"
)

// The statuses that shells give.
const (
	statusCannotRun = 126
	statusNotFound  = 127
	statusSignaled  = 128
)

type simOptions struct {
	config  efasim.Config
	profile string
	host    string
	devices int
	trace   bool

	cut       []string
	slow      []slowDevice
	bandwidth int
}

type slowDevice struct {
	name string
	rate int
}

func newSimCommand() *cobra.Command {
	o := simOptions{devices: 2}
	cmd := &cobra.Command{
		Use:   "sim [flags] -- program [arguments]",
		Short: "Run a program on emulated EFA devices",
		Long: `Run a program on emulated EFA devices, with no hardware and no root.

The program and all that it starts share one fabric, under the real libibverbs
and libefa. The exit status is the program's, or 128 plus the signal that killed
it. Timing on the emulator says nothing about EFA's.`,
		Example: `  efa sim -- ibv_devinfo -v
  efa sim --profile p4d --devices 4 --trace -- ./my-program
  efa sim --host p5.48xlarge -- efa topo
  efa sim --devices 4 --cut efa_1 --slow efa_2=10MB/s -- efa doctor`,
		RunE: o.run,
	}
	names := efasim.ProfileNames()
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringVar(&o.profile, "profile", names[len(names)-1], "instance `type` to emulate: "+strings.Join(names, ", ")+", or one with the same card")
	addFlag(cmd, &o.devices, "devices", upTo(efasim.MaxDevices), fmt.Sprintf("`number` of devices, up to %d", efasim.MaxDevices))
	flags.StringVar(&o.host, "host", "", "whole instance `type` to emulate, with its GPUs and PCI tree: p4d.24xlarge, p5.48xlarge, p5en.48xlarge")
	addFlag(cmd, &o.cut, "cut", adding(parseNames), "`devices` that reach nothing")
	addFlag(cmd, &o.slow, "slow", adding(parseSlow), "limit one device's bandwidth, as `DEVICE=RATE`; may be repeated")
	addFlag(cmd, &o.bandwidth, "bandwidth", parseRate, "limit each device to this `rate`, as in 30MB/s or 1Gbit/s")
	addFlag(cmd, &o.config.Seed, "seed", parseSeed, "`number` that decides the shuffle (default $EFASIM_SEED, or random)")
	flags.BoolVar(&o.config.InOrder, "in-order", false, "deliver and complete in the order posted, which SRD does not promise")
	flags.BoolVar(&o.config.EnforceRLimit, "memlock", false, "enforce the locked-memory limit (ulimit -l), as the kernel does")
	flags.BoolVar(&o.trace, "trace", false, "print each command, request and completion on stderr")
	return cmd
}

func (o *simOptions) run(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return errors.New("sim needs a program to run, as in: efa sim -- ibv_devinfo")
	}
	if err := o.chooseDevices(cmd); err != nil {
		return err
	}
	if o.trace {
		o.config.Trace = cmd.ErrOrStderr()
	}
	fabric, err := efasim.StartDetached(o.config)
	if err != nil {
		return err
	}
	defer fabric.Close()
	if err := o.injectFaults(fabric); err != nil {
		return err
	}

	program := exec.Command(args[0], args[1:]...)
	program.Stdin = cmd.InOrStdin()
	program.Stdout = cmd.OutOrStdout()
	program.Stderr = cmd.ErrOrStderr()
	if program.Env, err = fabric.Environ(); err != nil {
		return err
	}
	status := runForwardingSignals(program)
	if seed := fabric.Seed(); status != 0 && program.Process != nil && seed != 0 && !o.config.InOrder {
		cmd.PrintErrf("efa sim: to shuffle the same way again, add --seed %d\n", seed)
	}
	overflows, _ := fabric.Overflows() // Close reports a fabric that has died
	for _, overflow := range overflows {
		cmd.PrintErrln("efa sim: warning:", overflow)
	}
	if err := fabric.Close(); err != nil {
		cmd.PrintErrln(err)
		status = max(status, 1)
	}
	if status != 0 {
		return status
	}
	return nil
}

func (o *simOptions) chooseDevices(cmd *cobra.Command) error {
	flags := cmd.Flags()
	if !flags.Changed("host") {
		profile, err := efasim.ProfileNamed(o.profile)
		o.config.Devices = slices.Repeat([]efasim.Profile{profile}, o.devices)
		return err
	}
	if flags.Changed("profile") || flags.Changed("devices") {
		return errors.New("--host gives the type and the number of devices; leave out --profile and --devices")
	}
	host, err := efasim.HostNamed(o.host)
	o.config.Devices = host.Devices
	o.config.GPUs = host.GPUs
	return err
}

func (o *simOptions) injectFaults(fabric *efasim.Fabric) (err error) {
	var all []string
	for i := range o.config.Devices {
		all = append(all, fmt.Sprintf("efa_%d", i))
		err = errors.Join(err, fabric.LimitBandwidth(all[i], o.bandwidth))
	}
	if inventory.SelectsAll(o.cut) {
		o.cut = all
	}
	for _, device := range o.slow {
		err = errors.Join(err, fabric.LimitBandwidth(strings.ToLower(device.name), device.rate))
	}
	for _, name := range o.cut {
		err = errors.Join(err, fabric.CutLink(strings.ToLower(name)))
	}
	return err
}

func parseSlow(text string) (devices []slowDevice, err error) {
	for item := range strings.SplitSeq(text, ",") {
		name, rate, ok := strings.Cut(item, "=")
		if !ok {
			return nil, errors.New("give a device and its rate, as in efa_1=10MB/s")
		}
		device := slowDevice{name: strings.TrimSpace(name)}
		if device.rate, err = parseRate(rate); err != nil {
			return nil, err
		}
		devices = append(devices, device)
	}
	return devices, nil
}

func runForwardingSignals(program *exec.Cmd) exitStatus {
	signals := make(chan os.Signal, 8)
	for _, sig := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT} {
		if !signal.Ignored(sig) { // as under nohup, which the program should inherit
			signal.Notify(signals, sig)
		}
	}
	defer close(signals)
	defer signal.Stop(signals)
	if err := program.Start(); err != nil {
		fmt.Fprintln(program.Stderr, "efa sim:", err)
		if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
			return statusNotFound
		}
		return statusCannotRun
	}
	go func() {
		for sig := range signals {
			_ = program.Process.Signal(sig) // fails only if the program has just ended
		}
	}()
	_ = program.Wait() // the status says it all
	if status, ok := program.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return statusSignaled + exitStatus(status.Signal())
	}
	return exitStatus(program.ProcessState.ExitCode())
}

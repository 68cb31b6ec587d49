package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
	"github.com/efa-go/verbs/cmd/efa/internal/perf"
	"github.com/efa-go/verbs/cmd/efa/internal/size"
	"github.com/efa-go/verbs/internal/sysfs"
)

const twoHosts = `

With no host, --listen or launcher, both ends run here. On two hosts, a setting
that only one end is given holds for both. Each device is paired with the peer's
at the same place in its list.
A size is like 4096, 4k or 1MiB, counted in 1024s; 4k-1M doubles from 4k to 1M.`

func newPingPongCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   string(perf.PingPong) + " [host[:port]]",
		Short: "Measure round-trip latency",
		Long: `Measure round-trip latency, one message at a time. A send, or a write with
immediate, is echoed. A read or a plain write is timed to its completion.` + twoHosts,
		Example: `  efa pingpong --sim
  srun --nodes 2 efa pingpong
  efa pingpong --listen              # on node1
  efa pingpong node1 --size 64,4k    # on another host`,
	}
	m := &measurement{}
	m.config.Test = perf.PingPong
	m.addTrafficFlags(cmd, "send", "64")
	return m.attach(cmd)
}

func newBandwidthCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   string(perf.Bandwidth) + " [host[:port]]",
		Short: "Measure throughput and message rate",
		Long:  `Measure throughput and message rate, with many requests in flight.` + twoHosts,
		Example: `  efa bw --sim --verify
  srun --nodes 2 efa bw --device all
  efa bw --listen                           # on node1
  efa bw node1 --device all --size 4k-1M    # on another host`,
	}
	m := &measurement{}
	m.config.Test = perf.Bandwidth
	m.addTrafficFlags(cmd, "the first of write, read and send that the devices have", "4k,64k,1M, or 1k,8k for sends")
	addShortFlag(cmd, &m.config.Depth, "depth", "t", upTo(perf.MaxDepth), "`number` of requests in flight on each device (default 64, or fewer above 4 MiB)")
	return m.attach(cmd)
}

// measurement is a run of pingpong or bw.
type measurement struct {
	common
	ends
	config        perf.Config
	devices, gpus []string
	firstGPU      bool
}

func (m *measurement) addTrafficFlags(cmd *cobra.Command, defaultOp, defaultSizes string) {
	m.addEndFlags(cmd)
	addFlag(cmd, &m.config.Op, "op", perf.ParseOp, "`operation`: send, send-imm, write, write-imm or read (default "+defaultOp+")")
	addShortFlag(cmd, &m.config.Sizes, "size", "s", adding(size.Parse), "message `sizes` and ranges, with commas between (default "+defaultSizes+")")
	cmd.Flags().BoolVarP(&m.config.AllSizes, "all", "a", false, "every power of two from 2 bytes to 8 MiB, or to the largest send")
}

func (m *measurement) attach(cmd *cobra.Command) *cobra.Command {
	c, flags := &m.config, cmd.Flags()
	c.Duration = time.Second
	c.Timeout = 10 * time.Second
	addShortFlag(cmd, &c.Duration, "duration", "D", parseTime, "`time` to spend on each size")
	addShortFlag(cmd, &m.devices, "device", "d", adding(parseNames), "`names` of the devices to use side by side, or all (default the first)")
	flags.BoolVarP(&c.Bidirectional, "bidirectional", "b", false, "post requests at both ends at once")
	flags.BoolVar(&c.Verify, "verify", false, "compare every byte that is moved, which slows the run")
	flags.BoolVar(&c.Direct, "direct", false, "post and poll on the direct path, without libefa")
	flags.BoolVar(&m.firstGPU, "gpu", false, "keep this end's buffers on the first visible GPU")
	addFlag(cmd, &m.gpus, "gpus", adding(parseGPUs), "use these `GPUs`, each with its own devices: indexes, PCI addresses or all")
	addFlag(cmd, &c.Timeout, "timeout", parseTime, "`time` that the peer or a device may be silent")
	cmd.PreRunE = func(*cobra.Command, []string) error { return m.checkFlags(flags) }
	cmd.SetFlagErrorFunc(nameEquivalent)
	m.common.attach(cmd, m.run).Args = m.takeAddress
	return cmd
}

// perftestFlags says what to use for the flags of perftest that we lack.
var perftestFlags = map[string]string{
	"n": timedNotCounted, "iters": timedNotCounted,
	"p": portInAddress, "port": portInAddress,
	"use_cuda": "use --gpus with the GPU's index",
}

const (
	timedNotCounted = "a run is timed and not counted, so use --duration or -D"
	portInAddress   = "give the port with the address, as in --listen 7472 and node1:7472"
)

func nameEquivalent(cmd *cobra.Command, err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && perftestFlags[unknown.GetSpecifiedName()] != "" {
		err = fmt.Errorf("%w; %s", err, perftestFlags[unknown.GetSpecifiedName()])
	}
	return cmd.Root().FlagErrorFunc()(cmd, err)
}

// isRestOfAValue reports whether text is what follows a space in a size, a time, an operation or a
// list of devices. The flags' own parsers decide.
func isRestOfAValue(text string) bool {
	if isNumber(text) { // a port
		return false
	}
	_, notSize := size.ParseOne("1"+text, size.Max)
	_, notTime := parseTime("1" + text)
	_, notOp := perf.ParseOp("send " + text)
	isDevice := strings.HasPrefix(strings.ToLower(text), "efa_") || sysfs.Root().RDMADevice(text).PCI != nil
	return notSize == nil || notTime == nil || notOp == nil || isDevice
}

func isNumber(text string) bool {
	_, err := strconv.Atoi(text)
	return err == nil
}

// isGPUs reports whether --gpus would take text. An index of over two digits is more likely a port.
func isGPUs(text string) bool {
	_, err := parseGPUs(text)
	return err == nil && len(text) <= maxQuoted && (!isNumber(text) || len(text) <= 2)
}

// takeAddress reads the argument, which is the peer's address or else that of --listen:
// a flag whose value is optional gets it from pflag only after an equals sign.
func (m *measurement) takeAddress(cmd *cobra.Command, args []string) (err error) {
	if len(args) == 0 {
		return nil
	}
	text := strings.TrimSpace(args[0])
	op, notOp := perf.ParseOp(text)
	switch {
	case notOp == nil:
		return fmt.Errorf("%s is an operation; write --op %[1]s, or if it is a host, give it as HOST:PORT", op)
	case len(args) > 1:
		return strayArgument(cmd, args[1])
	case m.firstGPU && isGPUs(text):
		return fmt.Errorf("--gpu takes no value, and is the first GPU; write --gpus %s, or if that is an address, give it as HOST:PORT", text)
	case len(text) > maxValue || isBoolWord(text) || isRestOfAValue(text):
		return strayArgument(cmd, text)
	case m.listen == anyInterface:
		m.listen, err = parseOwnAddress(text)
	case m.connect != "":
		return strayArgument(cmd, text)
	default:
		m.connect, err = parsePeerAddress(text)
	}
	if err != nil {
		return fmt.Errorf("%.40q is not an address: %w (see %s --help)", text, err, cmd.CommandPath())
	}
	return nil
}

func (m *measurement) checkFlags(flags *pflag.FlagSet) error {
	c := &m.config
	switch {
	case c.AllSizes && c.Sizes != nil:
		return errors.New("--all chooses the sizes; give either it or --size")
	case m.firstGPU && m.gpus != nil:
		return errors.New("--gpu is the first GPU, and --gpus chooses some; give only one of them")
	}
	for _, name := range []string{"op", "size", "depth", "duration", "verify", "bidirectional"} {
		if flags.Changed(name) || name == "size" && c.AllSizes {
			c.Given = append(c.Given, name)
		}
	}
	return m.findEnds(m.sim)
}

func (m *measurement) run(ctx context.Context, out *output) (err error) {
	if m.group.Rank == 0 && m.devices == nil && m.gpus == nil {
		m.config.UseDevices = m.useFirstDevices
	}
	if err := m.selectDevices(); err != nil {
		return err
	}
	if err := m.config.Check(); err != nil {
		return err
	}
	if m.group.Rank == 1 && m.place.Launcher.MergesOutput() {
		return m.measure(ctx, out, m.config, perf.Quiet{})
	}
	report := &perfReport{
		out: out, label: out.label, Results: []perf.Result{}, Failures: []pairFailure{},
		local: m.group.Size < 2, listens: m.group.Size == 2 && m.group.Rank == 0,
	}
	err = m.measure(ctx, out, m.config, report)
	return cmp.Or(err, report.finish(err))
}

func (m *measurement) useFirstDevices(c *perf.Config, count int) error {
	names, err := inventory.Resolve([]string{inventory.All})
	if err != nil {
		return err
	}
	if len(names) < count {
		return fmt.Errorf("the connecting end has %d devices, and the listener %d; name fewer with --device", count, len(names))
	}
	c.Devices, err = inventory.Select(names[:count])
	if m.firstGPU {
		c.GPUs = make([]int, count)
	}
	return err
}

func (m *measurement) selectDevices() (err error) {
	gpu := 0
	if m.gpus != nil {
		gpus, err := selectGPUs(m.gpus)
		switch {
		case err != nil:
			return err
		case m.devices == nil:
			m.config.Devices, m.config.GPUs, err = devicesOfGPUs(gpus)
			return err
		case len(gpus) > 1:
			return errors.New("each of several GPUs gets its own devices; drop --device, or name one GPU")
		}
		gpu = gpus[0].Index
	}
	if m.devices == nil {
		m.devices = []string{""}
	}
	if m.config.Devices, err = inventory.Select(m.devices); err == nil && (m.firstGPU || m.gpus != nil) {
		for range m.config.Devices {
			m.config.GPUs = append(m.config.GPUs, gpu)
		}
	}
	return err
}

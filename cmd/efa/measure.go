package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/spf13/cobra"

	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
	"github.com/efa-go/verbs/cmd/efa/internal/perf"
	"github.com/efa-go/verbs/cmd/efa/internal/size"
)

const twoHosts = `

With neither --listen nor --connect, both ends run here. On two hosts, give both
the same --op, --size, --duration, --verify and number of devices%s.
A size is like 4096, 4k or 1MiB, counted in 1024s; 4k-1M doubles from 4k to 1M.`

func newPingPongCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   string(perf.PingPong),
		Short: "Measure round-trip latency",
		Long: `Measure round-trip latency, one message at a time. A send, or a write with
immediate, is echoed. A read or a plain write is timed to its completion.` + fmt.Sprintf(twoHosts, ""),
		Example: `  efa pingpong --sim
  efa pingpong --listen 10.0.0.1:7471 --size 64,4k     # on one host
  efa pingpong --connect 10.0.0.1:7471 --size 64,4k    # on the other`,
	}
	m := &measurement{}
	m.config.Test = perf.PingPong
	m.addTrafficFlags(cmd, "send", "64")
	return m.attach(cmd)
}

func newBandwidthCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   string(perf.Bandwidth),
		Short: "Measure throughput and message rate",
		Long:  `Measure throughput and message rate, with many requests in flight.` + fmt.Sprintf(twoHosts, ", and --depth"),
		Example: `  efa bw --sim --verify
  efa bw --listen 10.0.0.1:7471 --device all --size 4k-1M     # on one host
  efa bw --connect 10.0.0.1:7471 --device all --size 4k-1M    # on the other`,
	}
	m := &measurement{}
	m.config.Test = perf.Bandwidth
	m.addTrafficFlags(cmd, "the first of write, read and send that the devices have", "4k,64k,1M, or 1k,8k for sends")
	addFlag(cmd, &m.config.Depth, "depth", upTo(perf.MaxDepth), "`number` of requests in flight on each device (default 64, or fewer above 4 MiB)")
	return m.attach(cmd)
}

// measurement is a run of pingpong or bw.
type measurement struct {
	common
	config          perf.Config
	devices         []string
	listen, connect string
}

func (m *measurement) addTrafficFlags(cmd *cobra.Command, defaultOp, defaultSizes string) {
	addFlag(cmd, &m.listen, "listen", parseAddress, "wait at this `host:port` for the other end, and serve one run")
	addFlag(cmd, &m.connect, "connect", parseAddress, "run against the end that listens at this `host:port`")
	addFlag(cmd, &m.config.Op, "op", perf.ParseOp, "`operation`: send, send-imm, write, write-imm or read (default "+defaultOp+")")
	addFlag(cmd, &m.config.Sizes, "size", adding(size.Parse), "message `sizes` and ranges, with commas between (default "+defaultSizes+")")
}

func (m *measurement) attach(cmd *cobra.Command) *cobra.Command {
	c, flags := &m.config, cmd.Flags()
	c.Duration, c.Timeout = time.Second, 10*time.Second
	addFlag(cmd, &c.Duration, "duration", parseTime, "`time` to spend on each size")
	addFlag(cmd, &m.devices, "device", adding(parseNames), "`names` of the devices to use side by side, or all (default the first)")
	flags.BoolVar(&c.Verify, "verify", false, "compare every byte that is moved, which slows the run")
	flags.BoolVar(&c.Direct, "direct", false, "post and poll on the direct path, without libefa")
	flags.BoolVar(&c.GPU, "gpu", false, "keep this end's buffers on the first visible GPU")
	addFlag(cmd, &c.Timeout, "timeout", parseTime, "`time` that the peer or a device may be silent")
	cmd.PreRunE = func(*cobra.Command, []string) error { return m.checkEnds() }
	return m.common.attach(cmd, m.run)
}

func (m *measurement) checkEnds() error {
	switch {
	case m.listen != "" && m.connect != "":
		return errors.New("give --listen to one end and --connect to the other")
	case m.sim && m.listen+m.connect != "":
		return errors.New("no other process can reach the devices of --sim; drop it, and start both ends under one efa sim")
	}
	return nil
}

func (m *measurement) run(ctx context.Context, out *output) (err error) {
	if len(m.devices) == 0 {
		m.devices = []string{""}
	}
	if m.config.Devices, err = inventory.Select(m.devices); err != nil {
		return err
	}
	if err := m.config.Check(); err != nil {
		return err
	}
	report := &perfReport{out: out, label: out.label, Results: []perf.Result{}}
	err = m.measure(ctx, report)
	return cmp.Or(err, report.finish(err))
}

func (m *measurement) measure(ctx context.Context, report *perfReport) error {
	switch {
	case m.listen != "":
		conn, err := perf.Accept(ctx, m.listen, func(at net.Addr) { fmt.Fprintln(report.out.stderr, "listening on", at) })
		if err != nil {
			return err
		}
		return perf.Follow(ctx, conn, m.config, report)
	case m.connect != "":
		conn, err := perf.Dial(ctx, m.connect, m.config.Timeout)
		if err != nil {
			return err
		}
		return perf.Lead(ctx, conn, m.config, report)
	}
	return perf.Local(ctx, m.config, report)
}

package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
	"github.com/efa-go/verbs/cmd/efa/internal/layout"
	"github.com/efa-go/verbs/cmd/efa/internal/perf"
	"github.com/efa-go/verbs/cmd/efa/internal/stats"
)

type statsOptions struct {
	common
	devices                []string
	all, watch, prometheus bool
	interval               time.Duration
	count                  int
	listen                 string
}

func newStatsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stats",
		Short: "Show the devices' hardware counters, or export them to Prometheus",
		Long: `Show the driver's counters for each EFA device. They count for all processes
together. A counter that the driver lacks is left out. This reads only sysfs,
so it needs neither rdma-core nor access to the devices.`,
		Example: `  efa stats --watch
  efa stats --all --device efa_0
  efa stats --listen 127.0.0.1:9471`,
	}
	o := &statsOptions{devices: []string{inventory.All}, interval: time.Second}
	flags := cmd.Flags()
	addShortFlag(cmd, &o.devices, "device", "d", adding(parseNames), "`names` of the devices to show")
	flags.BoolVarP(&o.all, "all", "a", false, "show every counter, by the kernel's name")
	flags.BoolVarP(&o.watch, "watch", "w", false, "show the rates in each interval, until Ctrl-C")
	addFlag(cmd, &o.interval, "interval", parseTime, "`time` between the samples of --watch")
	addFlag(cmd, &o.count, "count", upTo(math.MaxInt32), "`number` of intervals after which --watch ends")
	flags.BoolVar(&o.prometheus, "prometheus", false, "print the counters once, in Prometheus's text format")
	addFlag(cmd, &o.listen, "listen", parseListenAddress, "serve "+stats.Path+" over HTTP at this port or `host:port`")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		switch {
		case (o.prometheus || o.listen != "") && (o.watch || o.json):
			return errors.New("--prometheus and --listen give Prometheus's format; drop them, or --watch and --json")
		case !o.watch && (flags.Changed("interval") || flags.Changed("count")):
			return errors.New("--interval and --count pace --watch; add --watch")
		}
		return nil
	}
	o.attach(cmd, o.run).Args = refuseArguments("put a device after --device, and a time after --interval")
	return cmd
}

func (o *statsOptions) run(ctx context.Context, out *output) error {
	source, err := stats.Select(o.devices)
	switch {
	case err != nil:
		return err
	case o.listen != "":
		listener, err := perf.Listen(ctx, o.listen)
		if err != nil {
			return err
		}
		fmt.Fprintf(out.stderr, "serving http://%v%s\n", listener.Addr(), stats.Path)
		return stats.NewExporter(source, out.Emulated).Serve(ctx, listener)
	case o.prometheus:
		return stats.NewExporter(source, out.Emulated).Write(out.stdout)
	case o.watch:
		return o.watchRates(ctx, out, source)
	}
	samples := source.Read()
	o.print(out, samples)
	if err := out.finish(statsReport{out.label, time.Now(), samples}); err != nil {
		return err
	}
	if at := slices.IndexFunc(samples, func(s stats.Sample) bool { return s.Error != "" }); at >= 0 {
		return fmt.Errorf("%s: %s", samples[at].Name, samples[at].Error)
	}
	return nil
}

// statsReport is the JSON object, whose form is promised.
type statsReport struct {
	label
	Time    time.Time      `json:"time"`
	Devices []stats.Sample `json:"devices"`
}

const clearScreen = "\x1b[H\x1b[2J"

// watchRates takes a signal as its usual end.
func (o *statsOptions) watchRates(ctx context.Context, out *output, source *stats.Source) error {
	earlier, ticks := source.Read(), time.Tick(o.interval)
	for shown := 0; out.err == nil && (o.count == 0 || shown < o.count); shown++ {
		select {
		case <-ctx.Done():
			return nil
		case <-ticks:
		}
		samples, now := source.Read(), time.Now()
		stats.SetRates(samples, earlier)
		earlier = samples
		switch {
		case o.json:
			out.err = json.NewEncoder(out.stdout).Encode(statsReport{out.label, now, samples})
			continue
		case isTerminal(out.stdout):
			fmt.Fprint(out.stdout, clearScreen)
			out.begun = false // the notice has gone with the rest
		case shown > 0:
			out.printf("\n")
		}
		out.printf("Rates per second at %s\n", now.Format(time.DateTime))
		o.print(out, samples)
	}
	return out.err
}

// statsColumn is a figure of the table: the sum of those of its counters that exist.
type statsColumn struct {
	title    string
	counters []string
}

var mainColumns = []statsColumn{
	{"TX", []string{"tx_bytes"}},
	{"RX", []string{"rx_bytes"}},
	{"DROPS", []string{"rx_drops"}},
	{"RETRANS", []string{"retrans_pkts"}},
	{"TIMEOUTS", []string{"retrans_timeout_events"}},
	{"UNRESP", []string{"unresponsive_remote_events"}},
	{"RDMA ERR", []string{"rdma_read_wr_err", "rdma_write_wr_err"}},
}

func (o *statsOptions) print(out *output, samples []stats.Sample) {
	if o.all {
		out.printf("%s", allCounters(samples))
	} else {
		out.printf("%s", mainCounters(samples))
	}
	for _, s := range samples {
		if s.Error != "" {
			out.paragraph("", s.Name+": "+s.Error)
		}
	}
}

// mainCounters has a row for each device, and leaves out a column that none of them has.
func mainCounters(samples []stats.Sample) string {
	rows := [][]string{{"DEVICE"}}
	for _, s := range samples {
		rows = append(rows, []string{s.Name})
	}
	for _, column := range mainColumns {
		if !slices.ContainsFunc(samples, func(s stats.Sample) bool { return column.cell(s) != "" }) {
			continue
		}
		rows[0] = append(rows[0], column.title)
		for i, s := range samples {
			rows[i+1] = append(rows[i+1], cmp.Or(column.cell(s), none))
		}
	}
	return layout.Matrix(rows, 1)
}

// cell is short, and so is rounded. It is empty if s has none of the counters.
func (c statsColumn) cell(s stats.Sample) string {
	total, found := 0.0, false
	for _, name := range c.counters {
		if rate, ok := s.Rates[name]; ok {
			total, found = total+rate, true
		} else if count, ok := s.Counters[name]; ok && s.Rates == nil {
			total, found = total+float64(count), true
		}
	}
	switch {
	case !found:
		return ""
	case strings.HasSuffix(c.counters[0], "_bytes"):
		return humanize.IBytesN(uint64(total), 3)
	case total < 1e4:
		return formatRate(total)
	}
	return strings.ReplaceAll(humanize.SIWithDigits(total, 1, ""), " ", "")
}

// formatRate never rounds a rare event down to 0.
func formatRate(rate float64) string {
	if rate < 10 {
		return strconv.FormatFloat(math.Ceil(rate*100)/100, 'f', -1, 64)
	}
	return strconv.FormatFloat(rate, 'f', 0, 64)
}

// allCounters has a row for each counter, and a column for each device.
func allCounters(samples []stats.Sample) string {
	rows, names := [][]string{{"COUNTER"}}, map[string]uint64{}
	for _, s := range samples {
		rows[0] = append(rows[0], s.Name)
		maps.Copy(names, s.Counters)
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		row := []string{name}
		for _, s := range samples {
			cell := none
			if rate, ok := s.Rates[name]; ok {
				cell = formatRate(rate)
			} else if count, ok := s.Counters[name]; ok && s.Rates == nil {
				cell = strconv.FormatUint(count, 10)
			}
			row = append(row, cell)
		}
		rows = append(rows, row)
	}
	return layout.Matrix(rows, 1)
}

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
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
		listener, err := listenAt(ctx, o.listen)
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
	out.printf("%s", statsText(samples, o.all))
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
		out.printf("%s", ratesText(samples, o.all, tableHeight(out)))
	}
	return out.err
}

// tableHeight is how many lines the terminal has left for the table, or 0 if there is no limit.
func tableHeight(out *output) int {
	const otherLines = 3 // the notice, the title and the cursor's
	if file, ok := out.stdout.(*os.File); ok {
		if _, rows, err := term.GetSize(int(file.Fd())); err == nil && rows > 0 {
			return max(rows-otherLines, 1)
		}
	}
	return 0
}

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/efa-go/verbs/cmd/efa/internal/check"
	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
	"github.com/efa-go/verbs/cmd/efa/internal/layout"
	"github.com/efa-go/verbs/cmd/efa/internal/perf"
	"github.com/efa-go/verbs/cmd/efa/internal/size"
)

// clusterCheck is one rank's run of efa check.
type clusterCheck struct {
	common
	rankFlags
	config check.Config
}

func newCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Find the bad cards of a cluster",
		Long: `Find the bad cards of a cluster. Run it once on each host, under Slurm,
Open MPI, torchrun or a Kubernetes indexed job, or by hand with --rank and
--size. With none of those it checks this host only.

In each round the ranks work in pairs, each card with its counterpart, and
measure round trips and bandwidth each way on verified data. After three rounds,
each doubtful card is tested against one that is known to be good. Before a job
of up to 8 ranks passes, each card also runs against itself. Rank 0 prints the
verdict, and its flags decide the traffic and the thresholds.

The status is 1 on every rank if there is a suspect, or a card went untested.`,
		Example: `  srun --nodes 64 --ntasks-per-node 1 efa check
  mpirun --hostfile hosts -N 1 efa check --rendezvous FIRST-HOST
  efa check --rank 1 --size 2 --rendezvous 10.0.0.1:7472`,
	}
	k := &clusterCheck{}
	c, flags := &k.config, cmd.Flags()
	c.Rounds = 3
	c.MinPercent = 70
	c.Duration = 500 * time.Millisecond
	c.Timeout = 10 * time.Second
	k.addRankFlags(cmd)
	addFlag(cmd, &c.Cards, "cards", upTo(perf.MaxDevices), "`number` of cards that this rank should have")
	addFlag(cmd, &c.Rounds, "rounds", upTo(check.MaxRounds), "`number` of rounds before any retests")
	flags.BoolVar(&c.AllPairs, "all-pairs", false, "run rounds until every rank has met every other")
	addFlag(cmd, &c.MinBandwidth, "min-bandwidth", parseThreshold, "suspect a card below this `rate`, as in 80Gbit/s (default a twentieth of its link rate)")
	addFlag(cmd, &c.MinPercent, "min-percent", parsePercent, "suspect a card below this `percentage` of the best of its kind")
	addFlag(cmd, &c.MaxRoundTrip, "max-latency", parseRoundTrip, "suspect a card whose round trip is over this `time`")
	addShortFlag(cmd, &c.Duration, "duration", "D", parseTime, "`time` for each direction of a round")
	addFlag(cmd, &c.Size, "message-size", parseMessageSize, "`size` of a request (default 512k, or 8k for sends)")
	addFlag(cmd, &c.Depth, "depth", upTo(perf.MaxDepth), "`number` of requests in flight (default 16, or 256 sends)")
	addFlag(cmd, &c.Timeout, "timeout", parseTime, "`time` that a card or a rank may be silent")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if c.AllPairs && flags.Changed("rounds") {
			return errors.New("--all-pairs decides the number of rounds; give it or --rounds")
		}
		group, err := k.groupConfig(k.sim)
		if _, notNumber := strconv.Atoi(k.size); err != nil && k.size != "" && notNumber != nil {
			return fmt.Errorf("%w; here --size counts ranks, and a request's size is --message-size", err)
		}
		c.Rank = group.Rank
		c.Ranks = group.Size
		c.SizeSource = k.sizeSource()
		c.Job = group.Job
		c.Rendezvous = group.Rendezvous
		c.Wait = k.wait
		return err
	}
	k.attach(cmd, k.run).Args = refuseArguments("put a device after --device, and rank 0's address after --rendezvous")
	return cmd
}

func (k *clusterCheck) run(ctx context.Context, out *output) error {
	if err := inventory.CheckNames(k.devices); err != nil {
		return err
	}
	c := k.config
	printer := &checkPrinter{out: out, roundTime: 2 * c.Duration}
	c.Host = out.Hostname
	c.Meter = check.NewMeter(check.Host{Devices: k.devices, Cards: c.Cards, Emulated: out.Emulated})
	c.Observer = printer
	verdict, err := check.Run(ctx, c)
	if err := cmp.Or(k.explainSize(err), printer.err); err != nil {
		return err
	}
	if c.Rank > 0 && !k.place.Launcher.MergesOutput() {
		fmt.Fprintf(out.stderr, "%s (rank 0 has the report)\n", verdict.Summary)
	}
	if !verdict.Passed {
		return exitStatus(1)
	}
	return nil
}

// checkPrinter writes rank 0's output.
type checkPrinter struct {
	out       *output
	roundTime time.Duration
	bar       *progress
	err       error
}

func (p *checkPrinter) Waiting(ranks string) { fmt.Fprintln(p.out.stderr, "waiting for", ranks) }

func (p *checkPrinter) RoundStarted(round, rounds int) {
	p.bar.stop()
	title := fmt.Sprintf("round %d of %d", round, rounds)
	if round > rounds {
		title = fmt.Sprint("retest ", round-rounds)
	}
	p.bar = startProgress(p.out, title, p.roundTime)
}

func (p *checkPrinter) Judged(report *check.Report) {
	p.bar.stop()
	p.out.printf("%s", report.Text(cmp.Or(terminalColumns(p.out.stdout), layout.Width)))
	p.err = p.out.finish(struct {
		label
		*check.Report
	}{p.out.label, report})
}

// terminalColumns is 0 unless w is a terminal that has a size, which a launcher's has not.
func terminalColumns(w io.Writer) int {
	if file, ok := w.(*os.File); ok {
		if columns, _, err := term.GetSize(int(file.Fd())); err == nil {
			return columns
		}
	}
	return 0
}

func parseThreshold(text string) (check.Rate, error) {
	bytesPerSecond, err := parseRate(text)
	return check.Rate(bytesPerSecond), err
}

func parsePercent(text string) (int, error) {
	percent, err := strconv.Atoi(strings.TrimSpace(strings.TrimSuffix(text, "%")))
	if err != nil || percent < 0 || percent > 100 {
		return 0, errors.New("give a whole percentage up to 100, as in 70, or 0 to turn it off")
	}
	return percent, nil
}

// parseRoundTrip wants a unit, as a bare number is seconds to the other flags.
func parseRoundTrip(text string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
	if err != nil || d <= 0 {
		return 0, errors.New("give a time with its unit, as in 200us or 1ms")
	}
	return d, nil
}

func parseMessageSize(text string) (size.Bytes, error) {
	sizes, err := size.Parse(text)
	if err != nil {
		return 0, err
	}
	if len(sizes) > 1 {
		return 0, errors.New("give one size, as in 512k; efa bw measures several")
	}
	return sizes[0], nil
}

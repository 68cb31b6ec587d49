package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"regexp"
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
	"github.com/efa-go/verbs/internal/launcher"
)

const rendezvousPort = "7472"

// clusterCheck is one rank's run of efa check.
type clusterCheck struct {
	common
	config     check.Config
	rank, size string
	devices    []string
	launcher   launcher.Name
}

func newCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Find the bad cards of a cluster",
		Long: `Find the bad cards of a cluster. Run it once on each host, under Slurm,
Open MPI, torchrun or a Kubernetes indexed job, or by hand with --rank and
--size. With none of those it checks this host only.

In each round the ranks work in pairs, each card with its counterpart, and
measure round trips and bandwidth each way on verified data. A few rounds with
different partners tell a bad card from its partner. Rank 0 prints the verdict,
and its flags decide the traffic and the thresholds.

The status is 1 on every rank if a card or a rank is a suspect.`,
		Example: `  srun --nodes 64 --ntasks-per-node 1 efa check
  mpirun --hostfile hosts -N 1 efa check --rendezvous FIRST-HOST
  efa check --rank 1 --size 2 --rendezvous 10.0.0.1:7472`,
	}
	k := &clusterCheck{devices: []string{inventory.All}}
	c, flags := &k.config, cmd.Flags()
	c.Rounds, c.MinPercentOfMedian = 3, 70
	c.Duration, c.Timeout, c.Wait = 500*time.Millisecond, 10*time.Second, time.Minute
	flags.StringVar(&k.rank, "rank", "", "this host's `number`, from 0 (default the launcher's)")
	flags.StringVar(&k.size, "size", "", "`number` of ranks (default the launcher's)")
	addFlag(cmd, &c.Rendezvous, "rendezvous", parseRendezvous, "rank 0's `host:port` (default the launcher's host, port "+rendezvousPort+")")
	flags.StringVar(&c.Job, "job", "", "`name` that all ranks share (default the launcher's)")
	addShortFlag(cmd, &k.devices, "device", "d", adding(parseNames), "`names` of this rank's cards")
	addFlag(cmd, &c.Rounds, "rounds", upTo(check.MaxRounds), "`number` of rounds")
	flags.BoolVar(&c.AllPairs, "all-pairs", false, "run rounds until every rank has met every other")
	addFlag(cmd, &c.MinBandwidth, "min-bandwidth", parseThreshold, "suspect a card below this `rate`, as in 80Gbit/s")
	addFlag(cmd, &c.MinPercentOfMedian, "min-percent", parsePercent, "suspect a card below this `percentage` of the median")
	addFlag(cmd, &c.MaxRoundTrip, "max-latency", parseRoundTrip, "suspect a card whose round trip is over this `time`")
	addFlag(cmd, &c.Duration, "duration", parseTime, "`time` for each direction of a round")
	addFlag(cmd, &c.Size, "message-size", parseMessageSize, "`size` of a request (default 512k, or 8k for sends)")
	addFlag(cmd, &c.Depth, "depth", upTo(perf.MaxDepth), "`number` of requests in flight (default 16, or 256 sends)")
	addFlag(cmd, &c.Wait, "wait", parseTime, "`time` that the ranks have to meet")
	addFlag(cmd, &c.Timeout, "timeout", parseTime, "`time` that a card or a rank may be silent")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if c.AllPairs && flags.Changed("rounds") {
			return errors.New("--all-pairs decides the number of rounds; give it or --rounds")
		}
		return k.findPlace(os.Getenv)
	}
	k.attach(cmd, k.run).Args = refuseArguments("if it is rank 0's address, put it after --rendezvous")
	return cmd
}

// findPlace takes from the launcher what the flags left open.
func (k *clusterCheck) findPlace(getenv launcher.Getenv) (err error) {
	c, place := &k.config, launcher.Place{Size: 1}
	if k.rank != "" || k.size != "" || c.Rendezvous != "" || launcher.Present(getenv) {
		if place, err = launcher.Find(k.rank, k.size, getenv); err != nil && k.size != "" && k.rank == "" {
			return fmt.Errorf("%w; here --size counts ranks, and a request's size is --message-size", err)
		} else if err != nil {
			return err
		}
	}
	c.Rank, c.Ranks, c.Job, k.launcher = place.Rank, place.Size, cmp.Or(strings.TrimSpace(c.Job), place.Job), place.Launcher
	if c.Ranks == 1 {
		return nil
	}
	if k.sim {
		return errors.New("no other rank can reach the devices of --sim; drop it, and start the launcher under efa sim")
	}
	host, port, _ := net.SplitHostPort(c.Rendezvous) // it is valid or empty
	if host = cmp.Or(host, place.Host); host == "" && k.launcher == launcher.Slurm {
		return fmt.Errorf("this Slurm job has %d tasks; start the check with srun, or for this host only give --rank 0 --size 1", c.Ranks)
	} else if host == "" {
		return errors.New("the ranks need a place to meet; give all of them rank 0's address, as --rendezvous HOST:PORT")
	}
	c.Rendezvous = net.JoinHostPort(host, cmp.Or(port, rendezvousPort))
	return nil
}

func (k *clusterCheck) run(ctx context.Context, out *output) error {
	c, printer := k.config, &checkPrinter{out: out}
	c.Host, c.Meter, c.Observer = out.Hostname, check.NewMeter(k.devices), printer
	verdict, err := check.Run(ctx, c)
	if err := cmp.Or(err, printer.err); err != nil {
		return err
	}
	// The other launchers put all ranks' output together, where rank 0's is enough.
	if c.Rank > 0 && (k.launcher == "" || k.launcher == launcher.Kubernetes) {
		fmt.Fprintf(out.stderr, "%s (rank 0 has the report)\n", verdict.Summary)
	}
	if !verdict.Passed {
		return exitStatus(1)
	}
	return nil
}

// checkPrinter writes rank 0's output.
type checkPrinter struct {
	out *output
	err error
}

func (p *checkPrinter) Waiting(ranks string) { fmt.Fprintln(p.out.stderr, "waiting for", ranks) }

func (p *checkPrinter) RoundStarted(round, rounds int) {
	p.status(fmt.Sprintf("round %d of %d", round, rounds))
}

// status replaces the line that the cursor is on, if all the output goes to a terminal.
func (p *checkPrinter) status(text string) {
	if terminalColumns(p.out.stdout) > 0 && terminalColumns(p.out.stderr) > 0 {
		fmt.Fprint(p.out.stderr, "\r\x1b[K", text)
	}
}

func (p *checkPrinter) Judged(report *check.Report) {
	p.status("")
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

var hostName = regexp.MustCompile(`^[\w.-]*$`)

// parseRendezvous takes a host, a port or both, and leaves the other empty.
func parseRendezvous(text string) (string, error) {
	host, port, err := net.SplitHostPort(text)
	if _, notNumber := strconv.Atoi(text); notNumber == nil {
		host, port = "", text
	} else if err != nil {
		host, port = strings.Trim(text, "[]"), ""
	}
	_, notIP := netip.ParseAddr(host)
	number, err := strconv.ParseUint(cmp.Or(port, rendezvousPort), 10, 16)
	if err != nil || number == 0 || host+port == "" || notIP != nil && !hostName.MatchString(host) {
		return "", errors.New("give rank 0's host and a port, as in 10.0.0.1:7472, gpu-1 or [fd00::1]:7472")
	}
	return net.JoinHostPort(host, port), nil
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

package main

import (
	"context"
	"errors"
	"fmt"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/efa-go/verbs/cmd/efa/internal/bcast"
	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
	"github.com/efa-go/verbs/cmd/efa/internal/size"
	"github.com/efa-go/verbs/helpers"
)

const maxBcastMemory = 1024 * size.GiB

// fileBroadcast is one rank's run of efa bcast.
type fileBroadcast struct {
	common
	rankFlags
	group  helpers.GroupConfig
	config bcast.Config
	memory size.Bytes
}

func newBcastCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bcast SRC DEST",
		Short: "Copy a file or a folder to every host",
		Long: `Copy a file or a folder to every host, in about the time of one copy. Run it
once on each host, under a launcher, or by hand with --rank and --size.

SRC is read at rank 0, and its links are followed. Each rank's DEST becomes a
copy of it, and so does rank 0's unless that is SRC. A file gets its name only
when it is whole, checked and synced. Files that are equal already are kept.

A rank that dies, or is slow or late, does not hold up the others. Rank 0 names
those that went without, and its status is 0 only if every rank has its copy.

The ranks need one key: $EFA_JOB_KEY, or a home folder that they share.`,
		Example: `  srun --nodes 64 --ntasks-per-node 1 efa bcast /fsx/llama /scratch/llama
  mpirun --hostfile hosts -N 1 efa bcast --rendezvous FIRST-HOST model model
  efa sim -- mpirun -n 4 sh -c 'efa bcast model copy$OMPI_COMM_WORLD_RANK'`,
	}
	b := &fileBroadcast{memory: bcast.DefaultMemory}
	cmd.Flags().BoolVarP(&b.config.Force, "force", "f", false, "replace files in DEST that differ")
	addFlag(cmd, &b.memory, "memory", parseBcastMemory, "`size` of this rank's buffers")
	b.addRankFlags(cmd)
	cmd.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		b.config.Src = args[0]
		b.config.Dest = args[1]
		b.group, err = b.groupConfig(b.sim)
		return err
	}
	b.attach(cmd, b.run).Args = requireSrcAndDest
	return cmd
}

func requireSrcAndDest(cmd *cobra.Command, args []string) error {
	switch {
	case len(args) > 2 && isBoolWord(args[0]):
		return strayArgument(cmd, args[0])
	case len(args) > 2:
		return fmt.Errorf("bcast takes one SRC and one DEST, and got %d arguments; to send several files, name their folder", len(args))
	case len(args) < 2 || args[0] == "" || args[1] == "":
		return errors.New("bcast needs SRC and DEST, as in: efa bcast /fsx/model /scratch/model")
	}
	return nil
}

func parseBcastMemory(text string) (size.Bytes, error) {
	memory, err := size.ParseOne(text, maxBcastMemory)
	if err == nil && memory < bcast.MinMemory {
		err = fmt.Errorf("give %v or more, as in 64M or 4G", size.Bytes(bcast.MinMemory))
	}
	return memory, err
}

func (b *fileBroadcast) run(ctx context.Context, out *output) error {
	// Losing the terminal or the output must not leave partial files.
	signal.Ignore(syscall.SIGPIPE)
	if !signal.Ignored(syscall.SIGHUP) {
		var stop func()
		ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP)
		defer stop()
	}
	b.config.Host = out.Hostname
	b.config.Memory = int64(b.memory)
	b.config.Wait = b.wait
	if !inventory.SelectsAll(b.devices) {
		b.config.Devices = b.devices
	}
	meeting, cancel := context.WithTimeout(ctx, b.wait)
	defer cancel()
	g, err := helpers.OpenGroup(meeting, b.group)
	if err != nil {
		return b.explainSize(err)
	}
	defer g.Close() // the result stands, whether or not the others hear of the departure
	if g.Rank == 0 {
		return b.send(ctx, g, out)
	}
	got, err := bcast.Receive(ctx, g, b.config)
	if err != nil {
		return fmt.Errorf("rank %d: %w", g.Rank, err)
	}
	if !b.place.Launcher.MergesOutput() {
		fmt.Fprintf(out.stderr, "received %s (rank 0 has the report)\n", describeContents(got))
	}
	return nil
}

func (b *fileBroadcast) send(ctx context.Context, g helpers.Group, out *output) error {
	progress := &bcastProgress{out: out, shown: time.Now()}
	report, err := bcast.Send(ctx, g, b.config, progress.show)
	progress.erase()
	if err != nil {
		return err
	}
	b.print(out, report)
	err = out.finish(struct {
		label
		*bcast.Report
	}{out.label, report})
	if err == nil && len(report.Failed) > 0 {
		return exitStatus(1)
	}
	return err
}

func (b *fileBroadcast) print(out *output, r *bcast.Report) {
	summary := fmt.Sprintf("%d of %d ranks have %s, after %.1f s", r.Ranks-len(r.Failed), r.Ranks, describeContents(r.Contents), r.Seconds)
	if r.Ranks == 1 {
		summary += "; there is one host only, as no launcher or --size names more"
	} else if r.BytesPerSecond > 0 {
		summary += fmt.Sprintf(", sent at %s/s", humanize.Bytes(uint64(r.BytesPerSecond)))
	}
	out.paragraph("", summary)
	someAbsent := false
	for _, f := range r.Failed {
		name := fmt.Sprintf("rank %d", f.Rank)
		if f.Host != "" {
			name += " on " + f.Host
		}
		out.printf("%s went without: %s\n", name, f.Reason)
		someAbsent = someAbsent || f.Host == ""
	}
	if someAbsent {
		out.paragraph("", "Check that all ranks start, and share the key; "+b.sizeSource()+".")
	}
}

func describeContents(c bcast.Contents) string {
	files := humanize.Comma(int64(c.Files)) + " files"
	if c.Files == 1 {
		files = "1 file"
	}
	return fmt.Sprintf("%s in %s", humanize.Bytes(uint64(c.Bytes)), files)
}

// bcastProgress keeps one line up to date on a terminal. Elsewhere, as under most launchers,
// it writes a line now and then.
type bcastProgress struct {
	out   *output
	shown time.Time
	last  string
}

func (p *bcastProgress) show(state bcast.Progress) {
	const logInterval = 2 * time.Second
	line := fmt.Sprintf("sent %s of %s", humanize.Bytes(uint64(state.Sent)), humanize.Bytes(uint64(state.Total)))
	if len(state.Absent) > 0 {
		line += "; waiting for " + someRanks(state.Absent)
	}
	switch {
	case line == p.last:
		return
	case terminalColumns(p.out.stderr) > 0:
		fmt.Fprintf(p.out.stderr, "\r\x1b[K%.*s", terminalColumns(p.out.stderr)-1, line)
	case time.Since(p.shown) >= logInterval:
		fmt.Fprintln(p.out.stderr, line)
	default:
		return
	}
	p.last = line
	p.shown = time.Now()
}

func (p *bcastProgress) erase() {
	if p.last != "" && terminalColumns(p.out.stderr) > 0 {
		fmt.Fprint(p.out.stderr, "\r\x1b[K")
	}
}

func someRanks(ranks []int) string {
	const shown = 6
	list := strings.ReplaceAll(strings.Trim(fmt.Sprint(ranks[:min(len(ranks), shown)]), "[]"), " ", ", ")
	switch {
	case len(ranks) == 1:
		return "rank " + list
	case len(ranks) > shown:
		return fmt.Sprintf("ranks %s and %d more", list, len(ranks)-shown)
	}
	return "ranks " + list
}

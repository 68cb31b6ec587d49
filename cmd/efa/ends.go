package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/efa-go/verbs/cmd/efa/internal/crew"
	"github.com/efa-go/verbs/cmd/efa/internal/perf"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/launcher"
)

const (
	// peerPort is where a listener waits, unless it is given another port.
	peerPort = "7471"
	// anyInterface is what a bare --listen stands for.
	anyInterface = ":" + peerPort
)

// ends says where the two ends of pingpong or bw run: here, at the addresses that were given, or
// as the two ranks of a launcher.
type ends struct {
	listen, connect string
	local           bool
	// Of rankFlags, only --rendezvous is a flag here.
	rankFlags
	// group is set by findEnds. It has fewer than two ranks if both ends run here.
	group helpers.GroupConfig
}

func (e *ends) addEndFlags(cmd *cobra.Command) {
	addFlag(cmd, &e.listen, "listen", parseOwnAddress, "wait at this host, port or `host:port` for the other end, and serve one run")
	cmd.Flags().Lookup("listen").NoOptDefVal = anyInterface
	addFlag(cmd, &e.connect, "connect", parsePeerAddress, "run against the end that listens at this `host[:port]`, as an argument does")
	e.addRendezvousFlag(cmd)
	cmd.Flags().BoolVar(&e.local, "local", false, "run both ends here, even under a launcher")
}

func parseOwnAddress(text string) (string, error) {
	if address, err := launcher.ParseAddress(text); err == nil {
		text = address.Or(launcher.Address{Port: peerPort}).String()
	}
	return parseListenAddress(text)
}

func (e *ends) findEnds(sim bool) (err error) {
	addressed := e.listen+e.connect != ""
	launched := !addressed && !e.local && !sim && launcher.StartsRanks(os.Getenv)
	switch {
	case e.listen != "" && e.connect != "":
		return errors.New("give --listen to one end and --connect to the other")
	case sim && addressed:
		return errors.New("no other process can reach the devices of --sim; drop it, and start both ends under one efa sim")
	case e.local && addressed:
		return errors.New("--local runs both ends here; drop it, or the address")
	case !launched && e.rendezvous != (launcher.Address{}):
		return errors.New("--rendezvous is for two ranks under a launcher; by hand, give --listen to one end and its address to the other")
	case e.listen != "":
		e.group = helpers.GroupConfig{Rank: 0, Size: 2}
		e.group.Rendezvous, err = exactly(e.listen)
	case e.connect != "":
		e.group = helpers.GroupConfig{Rank: 1, Size: 2, Rendezvous: e.connect}
	case launched:
		e.group, err = e.groupConfig(sim)
		if e.place.Size > 2 {
			err = e.explainSize(errors.New("this takes two ranks; start two, give --local to test each host by itself, or use efa check"))
		}
		if e.place.Size == 0 {
			err = errors.New("the launcher gives no size; give --listen to one end and its address to the other, or --local")
		}
	}
	return err
}

// exactly writes the address of --listen so that rank 0 listens there and nowhere else. To a group,
// a name stands for all addresses, and no host for the launcher's.
func exactly(listen string) (string, error) {
	if strings.HasPrefix(listen, ":") {
		return "all-addresses" + listen, nil
	}
	address, err := net.ResolveTCPAddr("tcp", listen)
	if err != nil {
		return "", fmt.Errorf("%w; give --listen an address of this host", err)
	}
	return address.String(), nil
}

func (e *ends) measure(ctx context.Context, out *output, c perf.Config, o perf.Observer) error {
	if e.group.Size < 2 {
		return perf.Local(ctx, c, o)
	}
	// By hand, the listener waits without limit. Under a launcher, each waits as long for the other.
	meeting, wait := ctx, c.Timeout
	if e.connect == "" {
		wait = max(wait, defaultWait)
	}
	if e.listen == "" {
		var cancel context.CancelFunc
		meeting, cancel = context.WithTimeoutCause(ctx, wait, e.explainSize(fmt.Errorf("rank 1 did not come within %v; see its output", wait)))
		defer cancel()
	}

	cfg := e.group
	cfg.Timeout = c.Timeout
	group, err := crew.Open(meeting, "measure", cfg)
	switch {
	case errors.Is(err, fs.ErrExist) && e.connect != "":
		return fmt.Errorf("the listener at %s is busy with another peer, and serves only one run; start another with --listen and a free port", e.connect)
	case err != nil && e.connect != "":
		return fmt.Errorf("%w; start the other end with --listen", err)
	case err != nil:
		return e.explainSize(err)
	case group.Rank == 1:
		return perf.Connect(ctx, group, c, o)
	case e.listen != "":
		fmt.Fprintln(out.stderr, "listening on", group.Addr())
	}
	return perf.Serve(ctx, meeting, group, c, o)
}

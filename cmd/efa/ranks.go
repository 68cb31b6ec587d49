package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/launcher"
)

const defaultWait = time.Minute

// rankFlags are those of a subcommand that runs once on each host.
type rankFlags struct {
	rank, size, job string
	rendezvous      launcher.Address
	devices         []string
	wait            time.Duration
	// place is set by groupConfig.
	place launcher.Place
}

func (r *rankFlags) addRankFlags(cmd *cobra.Command) {
	r.devices = []string{inventory.All}
	r.wait = defaultWait
	flags := cmd.Flags()
	flags.StringVar(&r.rank, "rank", "", "this host's `number`, from 0 (default the launcher's)")
	flags.StringVar(&r.size, "size", "", "`number` of ranks (default the launcher's)")
	r.addRendezvousFlag(cmd)
	flags.StringVar(&r.job, "job", "", "`name` that all ranks share (default the launcher's)")
	addShortFlag(cmd, &r.devices, "device", "d", adding(parseNames), "`names` of this rank's cards")
	addFlag(cmd, &r.wait, "wait", parseTime, "`time` that the ranks have to meet")
}

func (r *rankFlags) addRendezvousFlag(cmd *cobra.Command) {
	addFlag(cmd, &r.rendezvous, "rendezvous", parseRendezvous,
		"rank 0's `host:port` (default $EFA_RENDEZVOUS, or the launcher's host and port "+launcher.DefaultPort+")")
}

func parseRendezvous(text string) (launcher.Address, error) {
	address, err := launcher.ParseAddress(text)
	if err == nil && address.Port == "0" {
		err = errors.New("all ranks must know the port, so it cannot be 0")
	}
	return address, err
}

// groupConfig takes from the launcher what the flags left open. With neither, the job is this
// process alone. sim is the flag --sim.
func (r *rankFlags) groupConfig(sim bool) (cfg helpers.GroupConfig, err error) {
	r.place = launcher.Place{Size: 1}
	if r.rank != "" || r.size != "" || r.rendezvous != (launcher.Address{}) || launcher.Present(os.Getenv) {
		r.place, err = launcher.Find(r.rank, r.size, os.Getenv)
		if err != nil {
			return cfg, err
		}
	}
	cfg = helpers.GroupConfig{Rank: r.place.Rank, Size: r.place.Size, Job: cmp.Or(strings.TrimSpace(r.job), r.place.Job)}
	if cfg.Size == 1 {
		return cfg, nil
	}
	if sim {
		return cfg, errors.New("no other rank can reach the devices of --sim; drop it, and start the launcher under efa sim")
	}
	address, err := r.place.Rendezvous(r.rendezvous, os.Getenv)
	cfg.Rendezvous = address.String()
	return cfg, err
}

// explainSize adds to an error about ranks where their number came from.
func (r *rankFlags) explainSize(err error) error {
	if err == nil || r.place.Size < 2 {
		return err
	}
	return fmt.Errorf("%w (%s)", err, r.sizeSource())
}

func (r *rankFlags) sizeSource() string {
	return fmt.Sprintf("the size of %d is from %s", r.place.Size, r.place.SizeFrom)
}

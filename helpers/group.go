package helpers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/efa-go/verbs/internal/launcher"
)

// Group is one process's place among the processes of a job. [OpenGroup] makes one. For a
// Store from elsewhere, fill in the fields.
type Group struct {
	Store Store
	// Rank is from 0 to Size-1, and Size is at most 65,536.
	Rank, Size int
}

// GroupConfig describes a Group. Under a launcher, all of it may be left zero.
type GroupConfig struct {
	// Rank and Size are the launcher's if Size is 0. It is then an error that there is none.
	Rank, Size int
	// Rendezvous is rank 0's HOST:PORT, or either part. What it lacks comes from
	// $EFA_RENDEZVOUS, or else is the launcher's host and port 7472. With port 0, rank 0 takes a
	// free one, which [Group.Addr] tells.
	Rendezvous string
	// Job is a name of up to 256 bytes that all ranks share. The default is the launcher's.
	Job string
	// Key is the secret that admits a rank. Spaces around it do not count. The default is
	// $EFA_JOB_KEY, or else the file efa/key under [os.UserConfigDir], which is made if it is
	// missing. Use 16 random bytes or more: whoever reaches rank 0 can test guesses offline.
	Key []byte
	// Timeout is how long a rank may be silent before it counts as frozen. Ranks send
	// heartbeats by themselves, however busy the program is. Rank 0's Timeout holds for all. It is
	// 10 ms or more, and 5 seconds by default.
	Timeout time.Duration
}

const (
	opOpenGroup = "open group"

	maxGroupSize        = 1 << 16
	maxJobLength        = 256
	defaultGroupTimeout = 5 * time.Second
	minGroupTimeout     = 10 * time.Millisecond
)

// groupSettings is a GroupConfig with no default left.
type groupSettings struct {
	rank, size int
	// sizeFrom is the launcher's variable that gave size, if one did.
	sizeFrom string
	job      string
	address  launcher.Address
	key      []byte
	timeout  time.Duration
}

// OpenGroup joins the other ranks of a job, with no server: rank 0 keeps the Store, and the
// others reach it over TLS. Rank 0 returns once it listens. Each other rank tries until rank 0
// has admitted or refused it, or ctx ends, and waits for no third rank. If another process
// has this rank, the error matches fs.ErrExist. A job may open one group after another at the
// same address: a rank that has made a call and closed waits until rank 0 has opened the next.
//
// ctx bounds only the call. The Store ends with rank 0; package helpers/etcdstore has one
// that does not. A group of one rank opens no socket and needs no key.
func OpenGroup(ctx context.Context, cfg GroupConfig) (Group, error) {
	if ctx == nil {
		return Group{}, nilContext(opOpenGroup)
	}
	settings, err := cfg.resolve(os.Getenv)
	if err != nil {
		return Group{}, err
	}
	var store *groupStore
	if settings.rank == 0 {
		store, err = hostGroup(ctx, settings)
	} else {
		store, err = dialGroup(ctx, settings)
	}
	if err != nil {
		return Group{}, fmt.Errorf("%s: %w", opOpenGroup, err)
	}
	return Group{Store: store, Rank: settings.rank, Size: settings.size}, nil
}

func (cfg GroupConfig) resolve(getenv launcher.Getenv) (groupSettings, error) {
	const op = opOpenGroup
	place, err := cfg.place(getenv)
	if err != nil {
		return groupSettings{}, err
	}
	s := groupSettings{
		rank:    place.Rank,
		size:    place.Size,
		job:     cmp.Or(strings.TrimSpace(cfg.Job), place.Job),
		timeout: cmp.Or(cfg.Timeout, defaultGroupTimeout),
	}
	if cfg.Size == 0 {
		s.sizeFrom = place.SizeFrom
	}
	switch {
	case s.size > maxGroupSize:
		return s, invalid(op, "%s is %d, and the limit is %d ranks", place.SizeFrom, s.size, maxGroupSize)
	case len(s.job) > maxJobLength:
		return s, invalid(op, "the job's name has %d bytes, and the limit is %d", len(s.job), maxJobLength)
	case s.timeout < minGroupTimeout:
		return s, invalid(op, "Timeout is %v; use %v or more, or 0 for %v", s.timeout, minGroupTimeout, defaultGroupTimeout)
	}
	if cfg.Rendezvous != "" {
		s.address, err = launcher.ParseAddress(cfg.Rendezvous)
		if err != nil {
			return s, invalid(op, "Rendezvous is %.80q; %v", cfg.Rendezvous, err)
		}
	}
	if s.size == 1 {
		return s, nil
	}
	s.address, err = place.Rendezvous(s.address, getenv)
	if err != nil {
		return s, launcherError(err)
	}
	if s.rank != 0 && s.address.Port == "0" {
		return s, invalid(op, "rank %d cannot connect to port 0; give the port that rank 0 took", s.rank)
	}
	s.key, err = findKey(cfg.Key, getenv)
	if err != nil {
		return s, fmt.Errorf("%s: %w", op, err)
	}
	return s, nil
}

func (cfg GroupConfig) place(getenv launcher.Getenv) (launcher.Place, error) {
	const op = opOpenGroup
	if cfg.Size != 0 || cfg.Rank != 0 {
		if err := checkPlace(op, cfg.Rank, cfg.Size); err != nil {
			return launcher.Place{}, err
		}
		place, err := launcher.Find(strconv.Itoa(cfg.Rank), strconv.Itoa(cfg.Size), getenv)
		place.SizeFrom = "Size"
		return place, err
	}
	if !launcher.Present(getenv) {
		return launcher.Place{}, invalid(op, "no launcher started this process; set Rank and Size, or run it under srun, mpirun or torchrun")
	}
	place, err := launcher.Find("", "", getenv)
	if err != nil {
		return place, launcherError(err)
	}
	return place, nil
}

// launcherError names the fields of a GroupConfig where err names the command's flags.
func launcherError(err error) error {
	fields := strings.NewReplacer("--rank", "Rank", "--size", "Size", "--rendezvous", "Rendezvous")
	return invalid(opOpenGroup, "%s", fields.Replace(err.Error()))
}

// Addr returns the address of rank 0's listener. It is nil unless g is from [OpenGroup] and
// has several ranks.
func (g Group) Addr() net.Addr {
	if store, ok := g.Store.(*groupStore); ok {
		return store.addr
	}
	return nil
}

// Close leaves the group, and closes the Store if that is an [io.Closer]. Calls of other ranks
// that need this one then fail, but none that this rank has finished. On OpenGroup's store it
// waits until the others have been told, for the group's Timeout at most. Links stay open.
func (g Group) Close() error {
	if store, ok := g.Store.(io.Closer); ok {
		return store.Close()
	}
	return nil
}

func (g Group) check(ctx context.Context, op string) error {
	switch {
	case ctx == nil:
		return nilContext(op)
	case g.Store == nil:
		return invalid(op, "the Group has no Store; get one from OpenGroup")
	}
	return checkPlace(op, g.Rank, g.Size)
}

func checkPlace(op string, rank, size int) error {
	switch {
	case size < 1 || size > maxGroupSize:
		return invalid(op, "Size is %d; use 1 to %d", size, maxGroupSize)
	case rank < 0 || rank >= size:
		return invalid(op, "Rank is %d; with a Size of %d use 0 to %d", rank, size, size-1)
	}
	return nil
}

// Each rank has keys under "rank/N/" that last until it leaves.
const (
	ranksPrefix  = "rank/"
	presenceName = "here"
)

func rankPrefix(rank int) string { return ranksPrefix + strconv.Itoa(rank) + "/" }

// splitRankKey reads a key of the form PREFIX RANK/NAME.
func splitRankKey(key, prefix string) (rank int, name string, ok bool) {
	rest, hasPrefix := strings.CutPrefix(key, prefix)
	digits, name, _ := strings.Cut(rest, "/")
	number, err := strconv.ParseUint(digits, 10, 16)
	return int(number), name, hasPrefix && err == nil
}

// presenceKey is set while a rank is in the group. OpenGroup's store sets it by itself, and
// reports it as gone even to a Watch that begins after the rank has left.
func presenceKey(rank int) string { return rankPrefix(rank) + presenceName }

func presenceRank(key string) (rank int, ok bool) {
	rank, _, ok = splitRankKey(key, ranksPrefix)
	return rank, ok && key == presenceKey(rank)
}

// enter sets g's presence key, for a Store that does not.
func (g Group) enter(ctx context.Context) error {
	return g.explainTaken(g.Store.Put(ctx, presenceKey(g.Rank), nil))
}

// explainTaken is for the error of a Put of a key that only this rank sets.
func (g Group) explainTaken(err error) error {
	if errors.Is(err, os.ErrExist) {
		return fmt.Errorf("another process has rank %d; give each process its own rank, and each job its own id: %w", g.Rank, err)
	}
	return err
}

// formatRanks writes sorted ranks as in "1, 4-7", and cuts a long list short.
func formatRanks(ranks []int) string {
	const maxRuns = 32
	var runs []string
	for len(ranks) > 0 && len(runs) < maxRuns {
		n := 1
		for n < len(ranks) && ranks[n] == ranks[0]+n {
			n++
		}
		run := strconv.Itoa(ranks[0])
		if n > 1 {
			run += "-" + strconv.Itoa(ranks[n-1])
		}
		runs = append(runs, run)
		ranks = ranks[n:]
	}
	if len(ranks) > 0 {
		runs = append(runs, fmt.Sprintf("and %d more", len(ranks)))
	}
	return strings.Join(runs, ", ")
}

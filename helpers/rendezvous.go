package helpers

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
)

// Store is one process's handle on a set of keys that all ranks of a job share, and no
// other job. Package helpers/etcdstore has one on etcd.
type Store interface {
	// Put sets a key, which then belongs to this handle and may be set again through
	// it. If it belongs to another live process, the error matches fs.ErrExist.
	Put(ctx context.Context, key string, value []byte) error
	// Watch calls visit for each key that is set, and then for every later Put, in the
	// order in which they took effect. It returns nil once visit returns false, and an
	// error when ctx ends. The calls come one at a time, and may call Put.
	Watch(ctx context.Context, visit func(key string, value []byte) (more bool)) error
}

// Group is one process's place among the processes of a job.
type Group struct {
	Store Store
	// Rank is from 0 to Size-1, and Size is at most 65,536.
	Rank, Size int
}

const (
	opGather = "all-gather"

	gatherVersion = 1
	maxGroupSize  = 1 << 16
	maxGatherSize = 64 << 10 // of a value
	maxEntrySize  = maxGatherSize + 256

	rankPrefix = "rank/"
	commitKey  = "commit"
)

// AllGather returns the value of each rank of g, in order, once all have called it. A
// value travels as JSON, of up to 64 KiB: an [EndpointInfo], a [RemoteRegion], or a
// struct of such things. All ranks make the same calls in the same order, one at a time.
//
// Each rank sees every rank's two entries, so with the two calls of [Transport.Join] the
// store delivers about 4n² events to n ranks.
//
// It never returns a value that an earlier call, or an earlier run of the job, left in
// the store. If ctx ends, the error names the ranks that are missing. If another process
// has this rank, it matches fs.ErrExist. After an error the ranks may be out of step, so
// start the job again.
func AllGather[T any](ctx context.Context, g Group, mine T) ([]T, error) {
	value, err := json.Marshal(mine)
	if err != nil {
		return nil, errorf("%s: %w", opGather, err)
	}
	if err := g.check(ctx, len(value)); err != nil {
		return nil, err
	}
	r := &round{Group: g, entries: make([]gatherEntry, g.Size)}
	r.entries[g.Rank] = gatherEntry{Version: gatherVersion, Size: g.Size, Nonce: rand.Text(), Value: value}
	if err := r.run(ctx); err != nil {
		return nil, errorf("%s: %w", opGather, err)
	}
	all := make([]T, g.Size)
	for rank, entry := range r.entries {
		if err := json.Unmarshal(entry.Value, &all[rank]); err != nil {
			return nil, errorf("%s: the value of rank %d is no %T; check that all ranks make the same calls: %w", opGather, rank, mine, err)
		}
	}
	return all, nil
}

func (g Group) check(ctx context.Context, valueSize int) error {
	switch {
	case ctx == nil:
		return nilContext(opGather)
	case g.Store == nil:
		return invalid(opGather, "the Group has no Store")
	case g.Size < 1 || g.Size > maxGroupSize:
		return invalid(opGather, "Size is %d; use 1 to %d", g.Size, maxGroupSize)
	case g.Rank < 0 || g.Rank >= g.Size:
		return invalid(opGather, "Rank is %d; with a Size of %d use 0 to %d", g.Rank, g.Size, g.Size-1)
	case valueSize > maxGatherSize:
		return invalid(opGather, "the value has %d bytes as JSON, and the limit is %d; move more than that with a transfer", valueSize, maxGatherSize)
	}
	return nil
}

// gatherEntry is what a rank keeps under its key.
type gatherEntry struct {
	Version int `json:"version"`
	Size    int `json:"size"`
	// Nonce is new for each call. Echo is the nonce of rank 0 that this rank last saw.
	Nonce string          `json:"nonce"`
	Echo  string          `json:"echo"`
	Value json.RawMessage `json:"value"`
}

func decodeGatherEntry(data []byte, size int) (gatherEntry, error) {
	var e gatherEntry
	switch {
	case len(data) > maxEntrySize || json.Unmarshal(data, &e) != nil || e.Nonce == "" || e.Value == nil:
		return gatherEntry{}, fmt.Errorf("%.32q, which AllGather did not write", data)
	case e.Version != gatherVersion:
		return gatherEntry{}, fmt.Errorf("version %d, not %d", e.Version, gatherVersion)
	case e.Size != size:
		return gatherEntry{}, fmt.Errorf("a Size of %d, not %d", e.Size, size)
	}
	return e, nil
}

// round is one call of AllGather. The store may hold entries of earlier calls, so each rank
// must learn that the entries which it has seen are from this one:
//
//  1. Each rank puts its entry, with a new nonce.
//  2. Each other rank copies rank 0's nonce into its Echo, and puts its entry again.
//  3. When every Echo has its nonce, rank 0 puts a digest of all nonces under commitKey.
//  4. Each other rank is done when that digest matches the nonces that it has seen.
type round struct {
	Group
	entries []gatherEntry // zero until seen
	echoes  int           // ranks 1 to echoes are known to echo rank 0
	// ignored describes the last entry that could not be used, for the error of a time-out.
	// Such an entry is not an error by itself, since an earlier run may have left it.
	ignored string
}

func (r *round) run(ctx context.Context) error {
	if err := r.publish(ctx); err != nil {
		return err
	}
	var done bool
	var stepErr error
	err := r.Store.Watch(ctx, func(key string, value []byte) bool {
		done, stepErr = r.step(ctx, key, value)
		return !done && stepErr == nil
	})
	switch {
	case done && stepErr == nil:
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("%s: %w", r.describeMissing(), ctx.Err())
	case stepErr != nil:
		return stepErr
	case err == nil:
		return errors.New("the Store's Watch returned before it was told to")
	}
	return fmt.Errorf("watch the store: %w", err)
}

func (r *round) publish(ctx context.Context) error {
	data, err := json.Marshal(r.entries[r.Rank])
	if err == nil {
		err = r.Store.Put(ctx, rankPrefix+strconv.Itoa(r.Rank), data)
	}
	switch {
	case errors.Is(err, fs.ErrExist):
		return fmt.Errorf("another process has rank %d; give each process its own rank, and each job its own id: %w", r.Rank, err)
	case err != nil:
		return fmt.Errorf("announce rank %d: %w", r.Rank, err)
	}
	return nil
}

// step handles one key, and reports whether the round is over.
func (r *round) step(ctx context.Context, key string, value []byte) (done bool, err error) {
	if key == commitKey {
		return r.Rank != 0 && bytes.Equal(value, r.digest()), nil
	}
	r.record(key, value)
	leader, mine := &r.entries[0], &r.entries[r.Rank]
	if r.Rank != 0 {
		if mine.Echo == leader.Nonce {
			return false, nil
		}
		mine.Echo = leader.Nonce
		return false, r.publish(ctx)
	}
	for r.echoes < r.Size-1 && r.entries[r.echoes+1].Echo == leader.Nonce {
		r.echoes++
	}
	if r.echoes < r.Size-1 {
		return false, nil
	}
	if err := r.Store.Put(ctx, commitKey, r.digest()); err != nil {
		return false, fmt.Errorf("commit: %w", err)
	}
	return true, nil
}

// record keeps value if it is another rank's entry.
func (r *round) record(key string, value []byte) {
	digits, isRank := strings.CutPrefix(key, rankPrefix)
	rank, err := strconv.Atoi(digits)
	if !isRank || err != nil || rank < 0 || rank >= r.Size || rank == r.Rank {
		return
	}
	entry, err := decodeGatherEntry(value, r.Size)
	if err != nil {
		r.ignored = fmt.Sprintf(" (the entry of rank %d has %v)", rank, err)
		return
	}
	r.entries[rank] = entry
	r.echoes = min(r.echoes, max(rank-1, 0))
}

func (r *round) digest() []byte {
	sum := sha256.New()
	for _, entry := range r.entries {
		sum.Write([]byte(entry.Nonce + "\n"))
	}
	return hex.AppendEncode(nil, sum.Sum(nil))
}

// describeMissing names the ranks that have not been heard from in this round.
func (r *round) describeMissing() string {
	var missing []int
	leader := r.entries[0].Nonce
	for rank, entry := range r.entries {
		if rank != r.Rank && (entry.Nonce == "" || rank != 0 && leader != "" && entry.Echo != leader) {
			missing = append(missing, rank)
		}
	}
	if len(missing) == 0 {
		return "rank 0 did not confirm the round; check that it runs, and reaches the store" + r.ignored
	}
	return fmt.Sprintf("missing %d of %d ranks: %s; check that they run, with the same job id and size%s",
		len(missing), r.Size, formatRanks(missing), r.ignored)
}

// formatRanks writes sorted ranks as in "1, 4-7".
func formatRanks(ranks []int) string {
	var runs []string
	for len(ranks) > 0 {
		n := 1
		for n < len(ranks) && ranks[n] == ranks[0]+n {
			n++
		}
		run := strconv.Itoa(ranks[0])
		if n > 1 {
			run += "-" + strconv.Itoa(ranks[n-1])
		}
		runs, ranks = append(runs, run), ranks[n:]
	}
	return strings.Join(runs, ", ")
}

package helpers

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/broadcast"
)

const (
	opBroadcast = "broadcast"

	defaultBroadcastWait = time.Minute
	// maxBroadcastRegions leaves room among a link's leases, as each region takes one.
	maxBroadcastRegions = 1 << 15
)

// BroadcastConfig holds the options of [Transport.Broadcast].
type BroadcastConfig struct {
	// Root is the rank that has the bytes. All ranks name the same.
	Root int
	// Wait is how long the root waits for a rank to make the call, and a receiver for the
	// root: 1 minute by default. A missing receiver keeps no other receiver waiting.
	Wait time.Duration
	// Progress, if set, is told how many bytes this rank has, or at the root how many have
	// left it, as that number grows. It runs inside Broadcast while the transfer goes on, so
	// a slow one is only called less often.
	Progress func(done, total int)
}

// BroadcastError is the root's error when some ranks went without. All others have their copies.
type BroadcastError struct {
	// Failed has the reason of each such rank.
	Failed map[int]error
}

func (e *BroadcastError) Error() string {
	const shown = 4
	var reasons []string
	ranksWith := map[string][]int{}
	for _, rank := range slices.Sorted(maps.Keys(e.Failed)) {
		reason := fmt.Sprint(e.Failed[rank])
		if ranksWith[reason] == nil {
			reasons = append(reasons, reason)
		}
		ranksWith[reason] = append(ranksWith[reason], rank)
	}
	var text strings.Builder
	fmt.Fprintf(&text, "%s: %d of the ranks went without", opBroadcast, len(e.Failed))
	for _, reason := range reasons[:min(len(reasons), shown)] {
		fmt.Fprintf(&text, "; rank %s: %s", formatRanks(ranksWith[reason]), reason)
	}
	if len(reasons) > shown {
		fmt.Fprintf(&text, "; and for %d more reasons", len(reasons)-shown)
	}
	return text.String()
}

// Broadcast copies the root's regions to those of every other rank of g, in about the time
// that one copy takes. Every rank calls it with up to 32,768 regions of the same lengths, in
// host or GPU memory. They need AccessRemoteRead, and at the receivers AccessLocalWrite too.
// All ranks make the same calls on g in the same order, one at a time.
//
// The ranks form a chain, and each reads pieces from the one before it by RDMA. A rank that
// dies, freezes or never comes is left out. One that is slow or late gets its copy after the
// others, who do not wait for it. docs/broadcast.md has the details.
//
// A receiver's nil means that it has all of the root's bytes; after an error, each byte is
// unspecified. The root's nil means that every rank has them, and its error is a
// [*BroadcastError] if some went without. On return, with any result, no other rank reads
// the regions for this call, and nothing lands in them.
//
// Later calls use the same links, and do not wait for a rank that has left g.
func (t *Transport) Broadcast(ctx context.Context, g Group, regions []*Region, cfg BroadcastConfig) error {
	_, err := untilClosed(ctx, t, opBroadcast, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, t.broadcast(ctx, g, regions, cfg)
	})
	return err
}

func (t *Transport) broadcast(ctx context.Context, g Group, regions []*Region, cfg BroadcastConfig) error {
	if err := g.check(ctx, opBroadcast); err != nil {
		return err
	}
	c := newBroadcastCall(ctx, t, g, cfg.Root)
	if err := t.checkBroadcast(g, regions, cfg); err != nil {
		// The others need not wait for this rank.
		c.stop(err)
		c.close()
		return err
	}
	c.memory = newBroadcastMemory(regions, broadcast.StreamOf(ctx), g.Size-1)
	c.run(cmp.Or(cfg.Wait, defaultBroadcastWait), cfg.Progress)
	return c.result()
}

func (t *Transport) checkBroadcast(g Group, regions []*Region, cfg BroadcastConfig) error {
	const op = opBroadcast
	switch {
	case cfg.Root < 0 || cfg.Root >= g.Size:
		return invalid(op, "Root is %d; with a Size of %d use 0 to %d", cfg.Root, g.Size, g.Size-1)
	case cfg.Wait < 0:
		return invalid(op, "Wait is %v; it may not be negative, and 0 is the default", cfg.Wait)
	case len(regions) > maxBroadcastRegions:
		return invalid(op, "there are %d regions, and the limit is %d; make several calls", len(regions), maxBroadcastRegions)
	}
	for i, r := range regions {
		switch {
		case r.isClosed():
			return closed(fmt.Sprintf("%s: region %d", op, i), "Region")
		case r.state.transport != t.state:
			return invalid(op, "region %d belongs to another Transport; register the memory with this one", i)
		case r.first().Access()&efa.AccessRemoteRead == 0:
			return invalid(op, "other ranks cannot read region %d; register it with AccessRemoteRead", i)
		case r.first().Access()&efa.AccessLocalWrite == 0 && g.Rank != cfg.Root:
			return invalid(op, "region %d cannot be written to; a receiver registers it with AccessLocalWrite too", i)
		}
	}
	return nil
}

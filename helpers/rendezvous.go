package helpers

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
)

const (
	opGather = "all-gather"

	// maxGatherSize bounds what one rank gives another in a call.
	maxGatherSize = 64 << 10
	// A nonce in each rank's own entry proves that a result was made from this call of this process.
	nonceSize = 8
)

// AllGather returns the value of each rank of g, in order, once all have called it. A value
// travels as JSON, of up to 64 KiB: an [EndpointInfo], a [RemoteRegion], or a struct of such
// things. One that would not arrive as it is, such as a struct with an unexported field that
// is set, is refused, and that counts as no call. All ranks make the same calls in the same order, one
// at a time. A call costs each rank a constant number of messages, and one more for each MiB.
//
// It never returns a value of another call or another run of the job. If a rank leaves, dies or
// freezes, the error names it and matches [ErrRankLeft]. If ctx ends, the call takes up to two
// more seconds to tell the others, and the error names the ranks that are missing. If another
// process has this rank, it matches fs.ErrExist. Once a call has failed midway, later ones may
// fail too, so start the job again.
func AllGather[T any](ctx context.Context, g Group, mine T) ([]T, error) {
	if err := g.check(ctx, opGather); err != nil {
		return nil, err
	}
	value, err := encodeValue(mine)
	if err != nil {
		return nil, err
	}
	entry := slices.Concat(newNonce(), value)
	entries, err := g.exchange(ctx, entry)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", opGather, err)
	}
	all := make([]T, g.Size)
	for rank, entry := range entries {
		if err := decodeValue(entry[min(nonceSize, len(entry)):], &all[rank]); err != nil {
			return nil, fmt.Errorf("%s: the value of rank %d is no %T; check that all ranks make the same calls: %w", opGather, rank, mine, err)
		}
	}
	return all, nil
}

func newNonce() []byte {
	nonce := make([]byte, nonceSize)
	_, _ = rand.Read(nonce) // it never fails
	return nonce
}

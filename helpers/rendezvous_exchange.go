package helpers

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"
)

const (
	// maxGatherTotal bounds the result of an AllGather.
	maxGatherTotal = 1 << 30
	// farewellTime is how long a call may go on after its context has ended, to tell the others.
	farewellTime = 2 * time.Second
)

// exchange is one collective call. Each rank keeps its callState under a key that lasts as long
// as it does, and data under keys that hold the call's number:
//
//  1. Each other rank puts its entry, and says that it has entered.
//  2. When all have, rank 0 reads the entries, puts the result, and says that it is done.
//  3. Each other rank reads the result, and says that it is done.
//  4. Rank 0 returns when each is done or gone.
//
// No rank takes away what another has yet to read. So a call needs only the latest value of each
// key, and a rank may close its store as soon as it has returned.
type exchange struct {
	Group
	state callState
	// keys are the data that this rank has put.
	keys []string
}

// exchange returns an entry from each rank.
func (g Group) exchange(ctx context.Context, entry []byte) ([][]byte, error) {
	x := &exchange{Group: g, state: callState{Version: groupVersion, Size: g.Size, Call: g.Store.Next("gather")}}
	lasting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(farewellTime, cancel) })()

	run := x.follow
	if g.Rank == 0 {
		run = x.lead
	}
	result, err := run(ctx, entry)
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("%s: %w", x.describeMissing(lasting), ctx.Err())
	}
	// From here on a failure of the store changes nothing for this rank, and the others see it leave.
	if err != nil {
		x.state.setFailure(err)
		_ = x.announce(lasting, phaseFailed)
	} else if g.Rank != 0 {
		_ = x.announce(lasting, phaseDone)
	}
	for _, key := range x.keys {
		_ = g.Store.Delete(lasting, key)
	}
	return result, err
}

// follow is the part of a rank other than 0.
func (x *exchange) follow(ctx context.Context, entry []byte) ([][]byte, error) {
	if err := x.putList(ctx, x.prefix("in"), x.Rank, [][]byte{entry}); err != nil {
		return nil, err
	}
	if err := x.announce(ctx, phaseEntered); err != nil {
		return nil, err
	}
	if err := x.await(ctx, rankPrefix(0), []int{0}, phaseDone); err != nil {
		return nil, err
	}
	data, err := x.getData(ctx, x.prefix("out"))
	if err != nil {
		return nil, err
	}
	result, ok := decodeList(data[0], x.Size)
	if !ok || !bytes.Equal(result[x.Rank], entry) {
		return nil, fmt.Errorf("rank 0 has no result for rank %d, so it has given up, or this rank was restarted; start the job again", x.Rank)
	}
	return result, nil
}

// lead is rank 0's part.
func (x *exchange) lead(ctx context.Context, entry []byte) ([][]byte, error) {
	if err := x.announce(ctx, phaseEntered); err != nil {
		return nil, err
	}
	others := make([]int, x.Size-1)
	for i := range others {
		others[i] = i + 1
	}
	if err := x.await(ctx, ranksPrefix, others, phaseEntered); err != nil {
		return nil, err
	}
	data, err := x.getData(ctx, x.prefix("in"))
	if err != nil {
		return nil, err
	}
	entries, total := [][]byte{entry}, len(entry)
	for _, rank := range others {
		list, ok := decodeList(data[rank], 1)
		if !ok {
			return nil, leftf("rank %d has left or given up during the call; see its output", rank)
		}
		entries = append(entries, list[0])
		total += len(list[0])
	}
	if total > maxGatherTotal {
		return nil, fmt.Errorf("the values have %d bytes in all, and the limit is %d; move that much with transfers", total, maxGatherTotal)
	}
	if err := x.putList(ctx, x.prefix("out"), 0, entries); err != nil {
		return nil, err
	}
	if err := x.announce(ctx, phaseDone); err != nil {
		return nil, err
	}
	if err := x.await(ctx, ranksPrefix, others, phaseDone); err != nil {
		return nil, err
	}
	return entries, nil
}

// prefix begins the keys of this call's data, which go on with RANK/PART.
func (x *exchange) prefix(direction string) string {
	return fmt.Sprintf("gather/%d/%s/", x.state.Call, direction)
}

// putList splits a list into as many values as it needs.
func (x *exchange) putList(ctx context.Context, prefix string, rank int, list [][]byte) error {
	index := 0
	for part := range slices.Chunk(encodeList(list), MaxValueSize) {
		key := fmt.Sprintf("%s%d/%d", prefix, rank, index)
		index++
		x.keys = append(x.keys, key)
		if err := x.Store.Put(ctx, key, part); err != nil {
			return x.explainTaken(err)
		}
	}
	return nil
}

// getData joins the parts that putList made, for each rank that has keys under prefix.
func (x *exchange) getData(ctx context.Context, prefix string) (map[int][]byte, error) {
	parts := map[int]map[string][]byte{}
	err := x.Store.Watch(ctx, prefix, func(e Event) bool {
		if rank, index, ok := splitRankKey(e.Key, prefix); ok && e.Kind == KeySet {
			if parts[rank] == nil {
				parts[rank] = map[string][]byte{}
			}
			parts[rank][index] = e.Value
		}
		return e.Kind != Listed
	})
	data := map[int][]byte{}
	for rank, byIndex := range parts {
		ordered := make([][]byte, len(byIndex))
		for index := range ordered {
			ordered[index] = byIndex[strconv.Itoa(index)]
			if ordered[index] == nil {
				return nil, errors.Join(err, fmt.Errorf("a part of the data under %s%d is missing, so its rank has given up", prefix, rank))
			}
		}
		data[rank] = bytes.Join(ordered, nil)
	}
	return data, err
}

// encodeList puts each entry's length before it.
func encodeList(list [][]byte) []byte {
	var data []byte
	for _, entry := range list {
		data = binary.AppendUvarint(data, uint64(len(entry)))
		data = append(data, entry...)
	}
	return data
}

// decodeList fails unless data is exactly count entries.
func decodeList(data []byte, count int) (list [][]byte, ok bool) {
	for range count {
		length, n := binary.Uvarint(data)
		if n <= 0 || length > uint64(len(data)-n) {
			return nil, false
		}
		end := n + int(length)
		list = append(list, data[n:end:end])
		data = data[end:]
	}
	return list, len(data) == 0
}

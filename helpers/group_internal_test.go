package helpers

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAllGatherOfMoreThanOneValueOfTheStore(t *testing.T) {
	const size = 18
	var want []string
	for rank := range size {
		want = append(want, strings.Repeat(string(rune('a'+rank)), maxGatherSize-len(`""`)))
	}
	var ranks sync.WaitGroup
	address := "127.0.0.1:0"
	for rank := range size {
		g, err := OpenGroup(t.Context(), GroupConfig{Rank: rank, Size: size, Rendezvous: address, Key: []byte("secret")})
		require.NoError(t, err)
		address = g.Addr().String()
		ranks.Go(func() {
			defer g.Close()
			got, err := AllGather(t.Context(), g, want[rank])
			assert.NoError(t, err)
			assert.True(t, slices.Equal(want, got))
		})
	}
	ranks.Wait()
}

func TestGroupRefusesAnotherVersion(t *testing.T) {
	h := &groupHost{groupSettings: groupSettings{size: 2}}
	_, err := h.checkHello(frame{kind: frameHello, value: []byte(`{"version":3,"rank":1,"size":2}`)})
	require.ErrorContains(t, err, "run one version of efa on all hosts")
}

func TestGroupLimitsARanksBytes(t *testing.T) {
	table, value := newGroupTable(), make([]byte, MaxValueSize)
	member := table.admit(1, func(frame) {})
	put := func(key int) error {
		return table.put(member, frame{key: strconv.Itoa(key), value: value}).failure()
	}
	for key := range 256 {
		require.NoError(t, put(key))
	}
	require.ErrorContains(t, put(256), "256 MiB")
	require.NoError(t, put(0))
}

func TestGroupTellsAnIdleRankFromAFrozenOne(t *testing.T) {
	config, err := groupTLS([]byte("secret"))
	require.NoError(t, err)
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		left := make(chan leftError, 1)
		zero, one := newGroupConn(tls.Server(near, config)), newGroupConn(tls.Client(far, config))
		var tasks sync.WaitGroup
		tasks.Go(func() { assert.NoError(t, zero.conn.Handshake()) })
		require.NoError(t, one.conn.Handshake())
		tasks.Wait()
		tasks.Go(func() { zero.serve(1, defaultGroupTimeout, nil, func(why leftError) { left <- why }) })
		tasks.Go(func() { _, _ = io.Copy(io.Discard, one) })
		tasks.Go(one.write)
		tasks.Go(func() { one.beat(defaultGroupTimeout, leftError{}) })

		time.Sleep(time.Hour)
		require.Empty(t, left)
		require.NoError(t, far.SetWriteDeadline(time.Now()))
		frozen := time.Now()
		require.ErrorIs(t, <-left, ErrRankSilent)
		require.WithinRange(t, time.Now(), frozen.Add(4*time.Second), frozen.Add(7*time.Second))
		one.close()
		tasks.Wait()
	})
}

// A frame that waits keeps its value alive, though the key has long had another.
func TestGroupDropsARankThatAsksForMoreThanItReads(t *testing.T) {
	near, far := net.Pipe()
	defer far.Close()
	conn, table := newGroupConn(tls.Server(near, nil)), newGroupTable()
	member := table.admit(1, conn.send)
	require.NoError(t, table.handle(member, frame{kind: frameWatch}))
	put := frame{kind: framePut, key: "key", value: make([]byte, MaxValueSize)}
	for mebibytes := range 2049 {
		if mebibytes < 2040 {
			require.NoError(t, conn.closed.Err())
		}
		require.NoError(t, table.handle(member, put))
	}
	require.Error(t, conn.closed.Err())
}

func TestGroupEndsAWatchThatFallsBehind(t *testing.T) {
	store := newGroupStore(groupSettings{})
	set := frame{kind: frameSet, value: make([]byte, MaxValueSize)}
	store.send = func(request frame) {
		set.id = request.id
		for range 3000 {
			store.deliver(set)
		}
	}
	visits := 0
	err := store.Watch(t.Context(), "", func(Event) bool {
		visits++
		return visits < 3000
	})
	require.ErrorContains(t, err, "has fallen 2 GiB or 1048576 events behind")
}

// FuzzGroupFrames gives rank 0 any stream from two ranks.
func FuzzGroupFrames(f *testing.F) {
	var seed bytes.Buffer
	for _, next := range []frame{
		{kind: frameHello, value: []byte(`{"version":2,"rank":1,"size":3}`)},
		{kind: frameWatch, id: 1, key: "a"},
		{kind: framePut, id: 2, key: "ab", value: []byte("value")},
		{kind: framePut, id: 3, key: "rank/01/here"},
		{kind: frameDelete, id: 4, key: "ab"},
		{kind: frameUnwatch, id: 1},
	} {
		require.NoError(f, next.writeTo(&seed))
	}
	f.Add(seed.Bytes())
	f.Fuzz(func(t *testing.T, stream []byte) {
		h := &groupHost{groupSettings: groupSettings{size: 3}, table: newGroupTable()}
		members := []*groupMember{h.table.admit(1, func(frame) {}), h.table.admit(2, func(frame) {})}
		var again bytes.Buffer
		for reader := bytes.NewReader(stream); ; {
			next, err := readFrame(reader)
			if err != nil {
				break
			}
			require.NoError(t, next.writeTo(&again))
			require.NotContains(t, fmt.Sprint(next.failure(), next.departure()), "\x1b")
			if hello, err := h.checkHello(next); err == nil {
				require.Contains(t, []int{0, 1, 2}, hello.Rank)
			}
			_ = h.table.handle(members[next.id%2], next)
			require.Equal(t, slices.Sorted(maps.Keys(h.table.entries)), h.table.keys)
		}
		require.True(t, bytes.HasPrefix(stream, again.Bytes()))
		for _, m := range members {
			h.table.remove(m, leftf("left"))
		}
		require.Equal(t, []string{presenceKey(1), presenceKey(2)}, h.table.keys)
		require.Empty(t, h.table.watches)
	})
}

// FuzzGatherValues gives a call any key and value of another rank.
func FuzzGatherValues(f *testing.F) {
	f.Add("rank/1/gather", []byte(`{"version":2,"size":3,"call":1,"phase":"failed","error":"why"}`))
	f.Add("rank/-1/gather", encodeList([][]byte{nil, []byte("a"), []byte("bc")}))
	f.Fuzz(func(t *testing.T, key string, value []byte) {
		x := &exchange{Group: Group{Size: 3}, state: callState{Version: groupVersion, Size: 3, Call: 1}}
		w := x.newWaiter([]int{1, 2}, phaseEntered)
		w.see(Event{Kind: KeySet, Key: key, Value: value})
		require.NotEmpty(t, w.pending, "one key spoke for two ranks")
		for _, err := range w.failures {
			require.False(t, strings.ContainsAny(err.Error(), "\x1b\n"))
			require.Less(t, len(err.Error()), 5*maxPeerText)
		}
		if list, ok := decodeList(value, 3); ok {
			again, _ := decodeList(encodeList(list), 3)
			require.Equal(t, list, again)
		}
	})
}

package ring_test

// testdata holds the descriptors that libefa writes for one script of posts. This file holds
// the direct path to them on any CPU, and libefa_test.go holds them to libefa.

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/hand/internal/ring"
	"github.com/efa-go/verbs/internal/work"
)

// step is one batch of the script.
type step struct {
	kind     work.Kind
	segments bool
	hints    uint8
	count    int
}

// The script goes twice round a ring of scriptDepth, and two of its batches cross the end.
var script = []step{
	{work.KindSend, false, 0, 2}, {work.KindSend | work.KindImm, false, 1, 3}, {work.KindWrite, true, 0, 13},
	{work.KindWrite, false, 0, 1}, {work.KindRead, true, 0, 3}, {work.KindWrite | work.KindImm, false, 1, 11},
	{work.KindRead, false, 0, 2},
}

const (
	scriptDepth             = 16
	scriptQPN, scriptQKey   = 0xa1b2, 0x71727374
	scriptRemote, scriptKey = 0xfedcba9876543210, 0xc1c2c3c4
	// A transcript shows these in place of the address and the key of the local region.
	scriptLocal, scriptLKey = 0x1122334455667788, 0xd1d2d3
)

func scriptSegment(i int) work.Segment {
	return work.Segment{Local: 300 * i, Remote: 1<<32 + 7*i, Len: 257 + i}
}
func scriptImm(i int) uint32 { return 0xe1e2e300 + uint32(i) }

func transcriptFile(size uint32) string { return fmt.Sprintf("testdata/descriptors-%d.txt", size) }

// transcribe runs the script. post returns the ring and the doorbell after a step, and gets the
// number of the step's first request. Request ids are blanked, as each path picks its own.
func transcribe(size int, post func(s step, first int) (ring []byte, doorbell uint32)) string {
	var text strings.Builder
	first := 0
	for _, s := range script {
		descs, doorbell := post(s, first)
		for range s.count {
			desc := slices.Clone(descs[first%scriptDepth*size:][:size])
			clear(desc[0:2])
			fmt.Fprintf(&text, "%x\n", desc)
			first++
		}
		fmt.Fprintln(&text, "doorbell", doorbell)
	}
	return text.String()
}

func TestRequestsAndSegmentsAreWrittenAsLibefaWritesThem(t *testing.T) {
	for _, size := range []uint32{64, 128} {
		m, c, queue := newMemory(scriptDepth, size), newCompleter(t, 32, 0), newQueue(scriptDepth, 5)
		for i := range m.bytes[:scriptDepth*size] {
			m.bytes[i] = 0xff // so that a word that is left out shows
		}
		c.queues.Set(qpn, work.Sends, queue)
		sq, err := ring.NewSQ(m.workQueue(5))
		require.NoError(t, err)
		sq.UsePool(queue.Pool)

		got := transcribe(int(size), func(s step, first int) ([]byte, uint32) {
			header := work.NewHeader(s.kind, 0, 0, scriptQPN, scriptQKey, s.hints)
			segments, requests := make([]work.Segment, s.count), make([]work.Request, s.count)
			for i := range s.count {
				g := scriptSegment(first + i)
				segments[i] = g
				requests[i] = work.Request{
					ID:     1<<40 + uint64(first+i),
					Imm:    scriptImm(first + i),
					Remote: work.Remote{Addr: scriptRemote + uint64(g.Remote), RKey: scriptKey},
				}
				requests[i].List.SGEs[0] = work.SGE{Addr: scriptLocal + uint64(g.Local), Length: uint32(g.Len), LKey: scriptLKey}
			}
			if s.segments {
				from := work.Origins{Local: scriptLocal, Remote: scriptRemote, LKey: scriptLKey << 32, RKey: scriptKey << 32}
				sq.PostSegments(&header, &from, requests[0].ID, segments)
			} else {
				sq.PostRequests(&header, requests)
			}
			for i, r := range slices.Backward(requests) {
				c.complete(le.Uint16(m.entry(uint32(first+i))), 0, sendQueue)
				require.Equal(t, []work.Completion{{ID: r.ID, QPN: qpn}}, c.poll(2))
			}
			return m.bytes, m.doorbell
		})
		want, err := os.ReadFile(transcriptFile(size))
		require.NoError(t, err)
		require.Equal(t, string(want), got)
		require.Equal(t, make([]byte, size), m.bytes[scriptDepth*size:], "a store went past the ring")
	}
}

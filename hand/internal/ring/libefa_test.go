//go:build linux && cgo

package ring_test

import (
	"flag"
	"os"
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
	"github.com/efa-go/verbs/internal/work"
)

var update = flag.Bool("update", false, "rewrite testdata from what libefa writes")

func TestTheTranscriptsAreLibefas(t *testing.T) {
	if efatest.Release(t) < 64 {
		t.Skip("needs rdma-core 64")
	}
	fabric := efatest.Own(efasim.Start(efasim.Config{Devices: efatest.Profiles("p5en")}))(t)
	fabric.Pause()
	for size, inline := range map[uint32]int{64: 0, 128: 80} {
		n := efatest.NewNode(t, efatest.Config{QP: efa.QPConfig{MaxSendWR: scriptDepth, MaxInlineData: inline, ProcessingHints: true}})
		to, remote := n.Resolve(n), efa.Remote{Addr: scriptRemote, Len: 1 << 33, RKey: scriptKey}
		to.QPN = scriptQPN
		to.QKey = scriptQKey
		sq, _, err := n.QP.QueryWQs()
		require.NoError(t, err)

		got := transcribe(sq.EntrySize, func(s step, first int) ([]byte, uint32) {
			require.NoError(t, postStep(n, to, remote, s, first))
			descs := slices.Clone(unsafe.Slice(*(**byte)(unsafe.Pointer(&sq.Buffer)), sq.Entries*sq.EntrySize))
			for desc := range slices.Chunk(descs, sq.EntrySize) {
				le.PutUint16(desc[12:], le.Uint16(desc[12:])-to.AH.Num())
				if s.segments { // they can only come from a real region
					le.PutUint32(desc[52:], le.Uint32(desc[52:])-n.MR.LKey()+scriptLKey)
					le.PutUint64(desc[56:], le.Uint64(desc[56:])-n.MR.Addr()+scriptLocal)
				}
			}
			fabric.Drain()
			efatest.Collect(t, n.CQ, s.count) // they all fail, which frees their slots
			return descs, **(**uint32)(unsafe.Pointer(&sq.Doorbell))
		})
		if *update {
			require.NoError(t, os.WriteFile(transcriptFile(size), []byte(got), 0o666))
		}
		require.Equal(t, string(efatest.Must(os.ReadFile(transcriptFile(size)))(t)), got)
	}
}

// postStep posts on the provider path.
func postStep(n *efatest.Node, to efa.Dest, remote efa.Remote, s step, first int) error {
	op := map[work.Kind]efa.Op{
		work.KindSend: efa.OpSend, work.KindSend | work.KindImm: efa.OpSendImm,
		work.KindWrite: efa.OpWrite, work.KindWrite | work.KindImm: efa.OpWriteImm, work.KindRead: efa.OpRead,
	}[s.kind]
	segments, wrs := make([]efa.Segment, s.count), make([]efa.SendWR, s.count)
	for i := range wrs {
		g := efa.Segment(scriptSegment(first + i))
		wrs[i].SetWrite(0, to, efa.Remote{Addr: remote.Addr + uint64(g.Remote), Len: uint64(g.Len), RKey: remote.RKey},
			efa.SGE{Addr: scriptLocal + uint64(g.Local), Length: uint32(g.Len), LKey: scriptLKey})
		segments[i] = g
		wrs[i].Op = op
		wrs[i].Imm = scriptImm(first + i)
		wrs[i].Hints = efa.ProcessingHints(s.hints)
	}
	switch {
	case !s.segments:
		return n.QP.PostSend(wrs...)
	case op == efa.OpRead:
		return n.QP.PostReads(0, to, remote, n.MR, segments)
	}
	return n.QP.PostWrites(0, to, remote, n.MR, segments)
}

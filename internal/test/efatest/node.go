package efatest

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
)

// QKey is the qkey of every node that does not choose its own.
const QKey = 0x1234

// Config says how a Node differs from the defaults.
type Config struct {
	// Device is a name for efa.Open.
	Device string
	// CQ describes a classic CQ, unless CQEx is set.
	CQ   efa.CQConfig
	CQEx *efa.CQExConfig
	// QP needs no CQs.
	QP      efa.QPConfig
	Prepare efa.PrepareConfig
	// Size is that of the buffer, 64 KiB by default.
	Size int
}

// Node is an open device with a prepared QP, one CQ for both its queues, and a zeroed
// buffer that allows all that the device does. The test closes them when it ends.
type Node struct {
	Dev *efa.Context
	PD  *efa.PD
	CQ  *efa.CQ
	QP  *efa.QP
	MR  *efa.MR
	Buf []byte
	GID efa.GID

	t   testing.TB
	cfg Config
}

// NewNode fails the test if it cannot make the node.
func NewNode(t testing.TB, cfg Config) *Node {
	t.Helper()
	cfg.Prepare.QKey = cmp.Or(cfg.Prepare.QKey, QKey)
	n := &Node{t: t, cfg: cfg, Buf: make([]byte, cmp.Or(cfg.Size, 64<<10))}
	n.Dev = Own(efa.Open(cfg.Device))(t)
	n.GID = Must(n.Dev.QueryGID(1, 0))(t)
	n.PD = Own(n.Dev.AllocPD())(t)
	n.CQ = n.NewCQ()
	n.MR = n.Register(n.Buf)
	n.QP = n.NewQP(cfg.QP)
	return n
}

// NewCQ makes another CQ like n.CQ.
func (n *Node) NewCQ() *efa.CQ {
	n.t.Helper()
	if n.cfg.CQEx != nil {
		return Own(n.Dev.CreateCQEx(*n.cfg.CQEx))(n.t)
	}
	return Own(n.Dev.CreateCQ(n.cfg.CQ))(n.t)
}

// NewQP makes and prepares another QP. A CQ that cfg leaves nil is n.CQ.
func (n *Node) NewQP(cfg efa.QPConfig) *efa.QP {
	n.t.Helper()
	cfg.SendCQ = cmp.Or(cfg.SendCQ, n.CQ)
	cfg.RecvCQ = cmp.Or(cfg.RecvCQ, n.CQ)
	qp := Own(n.PD.CreateQP(cfg))(n.t)
	require.NoError(n.t, qp.Prepare(n.cfg.Prepare))
	return qp
}

// Register registers buf with all the access that the device and the library allow.
func (n *Node) Register(buf []byte) *efa.MR {
	n.t.Helper()
	access, caps := efa.AccessLocalWrite, Must(n.Dev.QueryEFADevice())(n.t).Caps
	if caps&efa.CapRDMARead != 0 {
		access |= efa.AccessRemoteRead
	}
	if caps&efa.CapRDMAWrite != 0 {
		access |= efa.AccessRemoteWrite
	}
	return Own(n.PD.RegMR(buf, access))(n.t)
}

// Resolve gives n an address handle for peer, and returns the way to peer's QP.
func (n *Node) Resolve(peer *Node) efa.Dest {
	n.t.Helper()
	return efa.Dest{AH: Own(n.PD.CreateAH(peer.GID))(n.t), QPN: peer.QP.Num(), QKey: peer.cfg.Prepare.QKey}
}

// SGE returns a part of n's buffer.
func (n *Node) SGE(offset, length int) efa.SGE {
	n.t.Helper()
	return Must(n.MR.SGE(offset, length))(n.t)
}

// Remote returns a part of n's buffer, as a peer names it.
func (n *Node) Remote(offset, length int) efa.Remote {
	n.t.Helper()
	return Must(n.MR.Remote().Slice(offset, length))(n.t)
}

// Next waits for one completion, which may be a failure.
func (n *Node) Next() efa.WC {
	n.t.Helper()
	return Collect(n.t, n.CQ, 1)[0]
}

// Complete waits for count completions, and requires that all are successes.
func (n *Node) Complete(count int) []efa.WC {
	n.t.Helper()
	wcs := Collect(n.t, n.CQ, count)
	for i := range wcs {
		require.NoError(n.t, wcs[i].Err())
	}
	return wcs
}

// Collect waits for count completions of cq.
func Collect(t testing.TB, cq *efa.CQ, count int) []efa.WC {
	t.Helper()
	ctx, wcs := Context(t), make([]efa.WC, count)
	for got := 0; got < count; {
		n, err := cq.Wait(ctx, wcs[got:])
		require.NoError(t, err, "after %d of %d completions", got, count)
		got += n
	}
	return wcs
}

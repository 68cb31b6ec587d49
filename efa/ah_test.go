package efa_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestAHFromFullAttributes(t *testing.T) {
	eachPlatform(t, func(t *testing.T, r rig) {
		a, b := r.node(0, efatest.Config{}), r.node(1, efatest.Config{})
		ah := efatest.Own(a.PD.CreateAHAttr(efa.AHAttr{DGID: b.GID, Port: 1, HopLimit: 9, TrafficClass: 4, FlowLabel: 77}))(t)
		require.Same(t, a.PD, ah.PD())
		require.Equal(t, b.GID, ah.GID())
		exchangeOne(t, a, a.QP, b, b.QP, ah)
	})
}

func TestAHNumbersAreSharedAndReused(t *testing.T) {
	efatest.Fabric(t)
	eachPlatform(t, func(t *testing.T, r rig) {
		a, b := r.node(0, efatest.Config{}), r.node(1, efatest.Config{})
		first, twin := a.Resolve(b).AH, a.Resolve(b).AH
		require.Equal(t, first.Num(), twin.Num())
		require.NoError(t, first.Close())
		exchangeOne(t, a, a.QP, b, b.QP, twin)
		own := a.Resolve(a).AH
		require.NotEqual(t, twin.Num(), own.Num())

		require.NoError(t, twin.Close())
		require.NoError(t, own.Close())
		require.Equal(t, twin.Num(), a.Resolve(a).AH.Num())
	})
}

func TestHandlesForOneGIDShareOneOfTheDevices(t *testing.T) {
	a, b, toB := newest(t).pair(efatest.Config{})
	rawOf := func(ah *efa.AH) (raw *verbs.AH) {
		require.NoError(t, ah.Control(func(inner *verbs.AH) error {
			raw = inner
			return nil
		}))
		return raw
	}
	twin := a.Resolve(b).AH
	require.Same(t, rawOf(toB.AH), rawOf(twin))
	refused(t, second(a.PD.CreateAHAttr(efa.AHAttr{DGID: b.GID, NotGlobal: true})), syscall.EINVAL, "leave NotGlobal unset")

	require.NoError(t, a.QP.PostSend(efa.Send(1, toB)))
	require.NoError(t, toB.AH.Close())
	require.NoError(t, toB.AH.Close())
	refused(t, a.QP.PostSend(efa.Send(2, toB)), efa.ErrClosed)
	require.NoError(t, b.QP.PostRecv(efa.Recv(3, b.MR.All())))
	a.Complete(1)
	b.Complete(1)
	exchangeOne(t, a, a.QP, b, b.QP, twin)
}

func TestWithACardThatRefusesASecondAH(t *testing.T) {
	if efatest.OwnFabric(t, efasim.Config{RefuseSecondAH: true, Devices: platformProfiles()}) {
		t.Run("shared", TestHandlesForOneGIDShareOneOfTheDevices)
		t.Run("reused", TestAHNumbersAreSharedAndReused)
	}
}

func TestAnUnreadReceiveNeverNamesTheNextHandlesPeer(t *testing.T) {
	fabric := efatest.Fabric(t)
	eachPath(t, func(t *testing.T, r rig) {
		withSGID := r.path.cq != nil && r.has(senderGID)
		var cfg efatest.Config
		if withSGID {
			cfg.CQEx = &efa.CQExConfig{SGID: true}
		}
		server, client := r.node(0, cfg), r.node(1, efatest.Config{})
		toServer := client.Resolve(server)
		sendUnread := func() {
			require.NoError(t, server.QP.PostRecv(efa.Recv(1, server.MR.All())))
			require.NoError(t, client.QP.PostSend(efa.Send(2, toServer)))
			client.Complete(1)
			fabric.Drain()
		}
		first, last := server.Resolve(client).AH, server.Resolve(client).AH
		sendUnread()
		sendUnread()
		require.NoError(t, first.Close())
		require.Equal(t, last.Num(), server.Next().SrcAHN)

		sendUnread()
		require.NoError(t, last.Close())
		toItself := server.Resolve(server)
		require.Equal(t, last.Num(), toItself.AH.Num())
		want := efa.WC{ID: 1, Opcode: efa.WCRecv, QPN: server.QP.Num(), SrcQPN: client.QP.Num(), SrcAHN: efa.UnknownAHN}
		if withSGID {
			want.SGID = client.GID
			want.HasSGID = true
		}
		require.Equal(t, []efa.WC{want, want}, server.Complete(2))
	})
}

func TestAHRefusals(t *testing.T) {
	n := newest(t).node(0, efatest.Config{})
	for words, attr := range map[string]efa.AHAttr{
		"same Availability Zone and VPC": {DGID: efa.GID{0xfe, 0x80, 15: 0xee}},
		"Port is 2":                      {DGID: n.GID, Port: 2},
		"Port is 257":                    {DGID: n.GID, Port: 257},
		"SGIDIndex is 1":                 {DGID: n.GID, SGIDIndex: 1},
		"SGIDIndex is -1":                {DGID: n.GID, SGIDIndex: -1},
		"leave NotGlobal unset":          {DGID: n.GID, NotGlobal: true},
	} {
		refused(t, second(n.PD.CreateAHAttr(attr)), syscall.EINVAL, words)
	}
}

func TestAHForAnotherZone(t *testing.T) {
	far := special(t, distantDevice).node(0, efatest.Config{})
	near := newest(t).node(0, efatest.Config{})
	refused(t, second(near.PD.CreateAH(far.GID)), syscall.EINVAL, "cannot reach that GID", "same Availability Zone")
}

package efa_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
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

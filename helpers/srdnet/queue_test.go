package srdnet

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAConnListKeepsItsOrderWhoeverLeaves(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var list connList
	var want []*conn
	for range 5000 {
		switch step := random.IntN(4); {
		case step < 2 || len(want) == 0:
			c := new(conn)
			list.push(c, &c.readyLink)
			want = append(want, c)
		case step == 2:
			require.Same(t, want[0], list.pop())
			require.False(t, want[0].readyLink.listed())
			want = want[1:]
		default:
			i := random.IntN(len(want))
			list.remove(&want[i].readyLink)
			want = slices.Delete(want, i, i+1)
		}
		require.Equal(t, len(want), list.len)
	}
}

func TestTheOpenLogIsBounded(t *testing.T) {
	log := newOpenLog()
	for id := range connID(3 * maxConns) {
		log.end(id, reasonBacklog)
	}
	require.LessOrEqual(t, len(log.recent)+len(log.older), 2*maxConns)
	why, known := log.ended(2*maxConns - 1)
	require.True(t, known)
	require.Equal(t, reasonBacklog, why)
}

package fifo

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

type item struct{ node Node[item] }

func TestAListKeepsItsOrderWhoeverLeaves(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var list List[item]
	var want []*item
	for range 5000 {
		switch step := random.IntN(4); {
		case step < 2 || len(want) == 0:
			added := new(item)
			list.Push(added, &added.node)
			require.True(t, added.node.Listed())
			want = append(want, added)
		case step == 2:
			require.Same(t, want[0], list.Pop())
			require.False(t, want[0].node.Listed())
			want = want[1:]
		default:
			i := random.IntN(len(want))
			list.Remove(&want[i].node)
			list.Remove(&want[i].node) // which does nothing
			want = slices.Delete(want, i, i+1)
		}
		require.Equal(t, len(want), list.Len())
		require.True(t, slices.Equal(want, slices.Collect(list.All)))
	}
}

func TestAListAllocatesNothing(t *testing.T) {
	var list List[item]
	first, second := new(item), new(item)
	require.Zero(t, testing.AllocsPerRun(10, func() {
		list.Push(first, &first.node)
		list.Push(second, &second.node)
		for range list.All {
			break
		}
		list.Remove(&second.node)
		list.Pop()
	}))
}

package check

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

// loopbackAt makes each card reach a multiple of its rate against itself.
func loopbackAt(factor func(cardID) Rate) func(*Measurement) {
	return func(m *Measurement) {
		if id := m.Ends[0].id; id == m.Ends[1].id {
			m.Ends[0].Sent *= factor(id)
			m.Ends[1].Sent *= factor(id)
		}
	}
}

func TestSlowCardsAreNamedThoughNoTwoFastOnesMeet(t *testing.T) {
	for _, job := range []struct{ ranks, cards int }{{1, 2}, {1, 3}, {1, 4}, {1, 8}, {2, 1}, {2, 32}, {4, 1}, {8, 2}} {
		for _, loopback := range []Rate{0.8, 1, 3} {
			for _, slowness := range []Rate{1, 0.4, 84 * mbit / fullSpeed} {
				m := newModel(job.ranks, job.cards)
				m.noise = 0.1
				m.eachCard(everyCard, func(_ *modelCard, info *cardInfo) { info.Emulated = true }) // so that no floor helps
				var want []string
				for rank := range job.ranks {
					for i := range job.cards {
						if slowness < 1 && (rank > 0 || job.ranks == 1 && i > 0) {
							m.card(rank, i).speed *= slowness
							want = append(want, fmt.Sprintf("%d efa_%d slow", rank, i))
						}
					}
				}
				r := m.run(loopbackAt(func(cardID) Rate { return loopback }))
				require.Equal(t, want, suspects(r), "%+v, loopback at %g, slowness %g", job, float64(loopback), float64(slowness))
				require.Equal(t, want == nil, r.Passed)
				require.Equal(t, want == nil, r.RetestRounds == 0)
			}
		}
	}
}

func TestSolosThatPromiseTooMuchBlameNobody(t *testing.T) {
	m := newModel(2, 4)
	m.eachCard(everyCard, func(c *modelCard, _ *cardInfo) { c.speed /= 4 })
	r := m.run(loopbackAt(func(id cardID) Rate { return Rate(1 + id.Card/3) }))
	require.True(t, r.Passed, "the cards that are fast against themselves have met")

	r = newModel(2, 1).run(loopbackAt(func(id cardID) Rate { return Rate(1 + id.Rank) }))
	require.True(t, r.Passed, "the pair has filled the link")
}

func TestACardMayBeSlowAgainstItselfButMayNotFail(t *testing.T) {
	for part, passes := range map[Rate]bool{0.1: true, 0: false} {
		m := newModel(1, 4)
		m.card(0, 2).lapse = lapsesAt(part, m.Rounds)
		require.Equal(t, passes, m.run().Passed)
	}
}

func TestTheSlowerOfTwoHostsIsNamed(t *testing.T) {
	c := newCluster(t, 2, 2)
	c.speed = map[cardID]Rate{{1, 0}: 0.5, {1, 1}: 0.5}
	require.Equal(t, []string{"1 efa_0 slow", "1 efa_1 slow"}, suspects(c.run(t)))
}

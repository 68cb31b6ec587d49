package check

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const mbit Rate = 1e6 / 8

// eachCard changes the cards for which choose is true.
func (m *model) eachCard(choose func(cardID) bool, change func(*modelCard, *cardInfo)) {
	for id, c := range m.cards {
		if choose(id) {
			change(c, m.info(id.Rank, id.Card))
		}
	}
}

func everyCard(cardID) bool { return true }

func TestSlowCardsAreNamedEvenIfTheyAreMost(t *testing.T) {
	m := newModel(2, 4)
	m.eachCard(func(id cardID) bool { return id.Card > 0 }, func(c *modelCard, _ *cardInfo) { c.speed /= 2 })
	require.Equal(t, []string{"0 efa_1 slow", "0 efa_2 slow", "0 efa_3 slow", "1 efa_1 slow", "1 efa_2 slow", "1 efa_3 slow"}, suspects(m.run()))
}

func TestTheFloorIsATwentiethOfTheLinkRate(t *testing.T) {
	run := func(speed Rate, change func(*model)) *Report {
		m := newModel(1, 4)
		m.eachCard(everyCard, func(c *modelCard, _ *cardInfo) { c.speed = speed })
		change(m)
		return m.run()
	}
	asIs := func(*model) {}
	require.True(t, run(5001*mbit, asIs).Passed)
	require.False(t, run(4999*mbit, asIs).Passed)
	require.Contains(t, run(84*mbit, asIs).Suspects[0].Reason, "84 Mbit/s, under the floor of 5 Gbit/s for a link of 100 Gbit/s")
	require.True(t, run(84*mbit, func(m *model) { m.MinBandwidth = 80 * mbit }).Passed)

	light := func(m *model) {
		m.Size = 4096
		m.Depth = 1
	}
	require.True(t, run(1000*mbit, light).Passed, "one small request at a time cannot do more")
	require.False(t, run(84*mbit, light).Passed)

	emulated := run(84*mbit, func(m *model) { m.eachCard(everyCard, func(_ *modelCard, info *cardInfo) { info.Emulated = true }) })
	require.True(t, emulated.Passed)
	require.Contains(t, emulated.Notes, "The floor of a twentieth of the link rate does not apply to emulated cards.")
}

func TestLikeIsComparedWithLike(t *testing.T) {
	for name, declare := range map[string]func(*cardInfo){
		"by link rate": func(info *cardInfo) { info.LinkGbps /= 2 },
		"by PCIe link": func(info *cardInfo) { info.Kind += " on PCIe 16 GT/s x8" },
		"not at all":   nil,
	} {
		for _, ranks := range []int{2, 3, 8} {
			twoSpeeds := func() *model {
				m := newModel(ranks, 4)
				m.eachCard(func(id cardID) bool { return id.Card%2 == 1 }, func(c *modelCard, info *cardInfo) {
					c.speed /= 2
					if declare != nil {
						declare(info)
					}
				})
				return m
			}
			r := twoSpeeds().run()
			require.True(t, r.Passed, "%s, %d ranks: %s", name, ranks, r.Text(80))
			if declare != nil {
				require.Zero(t, r.RetestRounds)
				require.Len(t, r.Kinds, 2)
			} else {
				require.Contains(t, r.Notes[0], "slower on every host")
			}
			for card := range 2 {
				m := twoSpeeds()
				m.card(1, card).speed /= 2
				r = m.run()
				require.Equal(t, []string{fmt.Sprintf("1 efa_%d slow", card)}, suspects(r), "%s, %d ranks", name, ranks)
			}
		}
	}
}

func TestAPositionThatIsFarSlowerEverywhereIsNoDesign(t *testing.T) {
	m := newModel(3, 2)
	m.eachCard(func(id cardID) bool { return id.Card == 1 }, func(c *modelCard, _ *cardInfo) { c.speed /= 8 })
	require.Equal(t, []string{"0 efa_1 slow", "1 efa_1 slow", "2 efa_1 slow"}, suspects(m.run()))
}

// A host's cards share its memory bandwidth, so the fewer of them run, the faster each is.
func TestCardsThatRunAloneDoNotSetTheStandard(t *testing.T) {
	m := newModel(8, 4)
	m.eachCard(func(id cardID) bool { return id.Rank == 5 && id.Card > 0 }, func(c *modelCard, _ *cardInfo) { c.cut = true })
	r := m.run(func(result *Measurement) {
		if result.Round > m.Rounds || result.Ends[0].Rank == 5 || result.Ends[1].Rank == 5 {
			result.Ends[0].Sent *= 4
			result.Ends[1].Sent *= 4
		}
	})
	require.Equal(t, []string{"5 efa_1 failed", "5 efa_2 failed", "5 efa_3 failed"}, suspects(r))
	require.Equal(t, fullSpeed, r.Kinds[0].Best)
}

func TestIslandsAreReportedAsSuch(t *testing.T) {
	for _, cards := range []int{1, 32} {
		m := newModel(16, cards)
		copy(m.zones[12:], []int{1, 1, 1, 1})
		r := m.run()
		require.Equal(t, [][]int{{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, {12, 13, 14, 15}}, r.Islands)
		require.Len(t, r.Suspects, 4*cards)
		for _, s := range r.Suspects {
			require.True(t, s.Rank >= 12 && !s.EitherEnd, s)
		}
		require.Regexp(t, `(?s)^FAIL.*\n  2 sets of cards .*ranks\s+0-11;\s+ranks\s+12-15\n\n.*Availability\s+Zones`, r.Text(80))

		m = newModel(8, cards)
		m.zones = []int{0, 1, 0, 1, 0, 1, 0, 1}
		r = m.run()
		require.ElementsMatch(t, [][]int{{0, 2, 4, 6}, {1, 3, 5, 7}}, r.Islands)
		require.Len(t, r.Suspects, 8*cards)
		for _, s := range r.Suspects {
			require.True(t, s.EitherEnd, s)
		}
	}
}

func TestHostsWhoseCardsReachOnlyEachOtherAreAllNamed(t *testing.T) {
	m := newModel(64, 32)
	for rank := range m.zones {
		m.zones[rank] = rank
	}
	r := m.run()
	require.Len(t, r.Suspects, 64*32)
	require.False(t, slices.ContainsFunc(r.Suspects, func(s Suspect) bool { return !s.EitherEnd }))
	require.Equal(t, 3, r.RetestRounds)
	require.Less(t, strings.Count(r.Text(80), "\n"), 50)
}

func TestHostsOfTwoKindsMustReachEachOther(t *testing.T) {
	for _, rounds := range []int{1, 2, 3} {
		m := newModel(8, 2)
		m.Rounds = rounds
		m.eachCard(func(id cardID) bool { return id.Rank < 3 }, func(_ *modelCard, info *cardInfo) { info.Kind = "part 0xefa0" })
		copy(m.zones, []int{1, 1, 1})
		require.Equal(t, [][]int{{3, 4, 5, 6, 7}, {0, 1, 2}}, m.run().Islands)
	}
}

func TestACardThatRanksShareCountsOnce(t *testing.T) {
	m := newModel(12, 2)
	for id, c := range m.cards {
		m.info(id.Rank, id.Card).Place = fmt.Sprint(id.Rank/4, id.Card)
		c.cut = id.Rank/4 == 1 && id.Card == 1
	}
	r := m.run()
	require.Equal(t, []string{"4 efa_1 failed"}, suspects(r))
	require.Equal(t, "FAIL: 1 suspect card, among 6 cards on 12 ranks", r.Summary)
	require.Contains(t, r.Notes[0], "Some ranks share cards")
}

func TestCardsWithNoDeviceFile(t *testing.T) {
	// Two pods have half of a host's cards each.
	pods := func(change func(*model)) *Report {
		m := newModel(2, 4)
		for id := range m.cards {
			if id.Card/2 != id.Rank {
				*m.info(id.Rank, id.Card) = cardInfo{Name: fmt.Sprint("efa_", id.Card), NoDeviceFile: true, Error: "no file"}
			}
		}
		change(m)
		return m.run()
	}
	r := pods(func(*model) {})
	require.Equal(t, "INCOMPLETE: 4 untested cards, among 8 cards on 2 ranks", r.Summary)
	require.Contains(t, r.Notes[0], "--cards or --device")
	require.True(t, pods(func(m *model) { m.Cards = 2 }).Passed)
	require.Equal(t, []string{"1  fewer-cards"}, suspects(pods(func(m *model) {
		m.Cards = 2
		m.members[1].Expected = 3
	})))
	require.Equal(t, "PASS: no suspect, among 4 cards on 2 ranks", pods(func(m *model) {
		for id := range m.cards {
			m.info(id.Rank, id.Card).Place = fmt.Sprint(id.Card)
		}
	}).Summary)
}

func TestHostsThatLackACardAreNamedEvenIfTheyAreMost(t *testing.T) {
	m := newModel(4, 2)
	for _, rank := range []int{0, 2, 3} {
		m.members[rank].Cards = m.members[rank].Cards[:1]
	}
	require.Equal(t, []string{"0  fewer-cards", "2  fewer-cards", "3  fewer-cards"}, suspects(m.run()))

	m.members[1].Type = "a larger instance"
	require.True(t, m.run().Passed)
}

func TestTheOnlyCardOfItsKindIsHeldToThoseOnSlowerLinks(t *testing.T) {
	m := newModel(4, 1)
	m.info(3, 0).LinkGbps = 2 * modelGbps
	require.True(t, m.run().Passed)

	m.card(3, 0).speed /= 3
	r := m.run()
	require.Equal(t, []string{"3 efa_0 slow"}, suspects(r))
	require.Contains(t, r.Suspects[0].Reason, "33% of the cards on slower links")

	m.info(3, 0).Kind = "part 0xefa0"
	require.True(t, m.run().Passed, "other hardware may be slower")
}

func TestTheOnlyCardOfItsKindMayBeInAPositionThatIsSlowerByDesign(t *testing.T) {
	m := newModel(4, 4)
	m.eachCard(func(id cardID) bool { return id.Card >= 2 }, func(c *modelCard, _ *cardInfo) { c.speed /= 2 })
	m.info(1, 2).LinkGbps = 2 * modelGbps
	require.Empty(t, suspects(m.run()))
}

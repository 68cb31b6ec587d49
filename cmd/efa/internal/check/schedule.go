package check

import (
	"slices"
	"strings"
)

// cardID is a rank, and a position among its cards.
type cardID struct {
	Rank int `json:"rank"`
	Card int `json:"card"`
}

// pair has the lower rank first.
type pair [2]cardID

// schedule is the first rounds. In each, a card meets the one of its kind and position on another
// rank. A rank that is alone pairs its own cards.
type schedule struct {
	rounds int
	ranks  [][]*card
	// groups are the cards that meet each other.
	groups [][]*card
	// mixed has the ranks in order of kind, if they are of several. The last round then pairs
	// unlike ranks, to show that they reach each other.
	mixed [][]*card
}

// mixedFrom is the fewest rounds that can spare one for unlike ranks: two connect the like ones.
const mixedFrom = 3

func newSchedule(cards []*card, s Settings) schedule {
	plan := schedule{rounds: s.Rounds, ranks: groupBy(cards, rankOf)}
	type slot struct {
		kind     *kind
		position int
	}
	switch alone := len(plan.ranks) == 1; {
	case s.AllPairs && alone:
		plan.rounds = fullRounds(len(cards))
		plan.groups = plan.ranks
	case s.AllPairs:
		plan.rounds = fullRounds(len(plan.ranks))
	case alone:
		plan.groups = groupBy(cards, func(c *card) *kind { return c.kind })
	default:
		if s.Rounds >= mixedFrom {
			plan.mixed = sortByKind(plan.ranks)
		}
		plan.groups = groupBy(cards, func(c *card) slot {
			if plan.mixed != nil && len(c.kind.cards) == c.kind.mostOnARank { // only its own rank can keep up with it
				return slot{kind: c.kind}
			}
			return slot{c.kind, c.position}
		})
	}
	return plan
}

// sortByKind goes by each rank's first card. It returns nil if those are all of one kind.
func sortByKind(ranks [][]*card) [][]*card {
	byKind := func(a, b []*card) int { return strings.Compare(a[0].kind.name, b[0].kind.name) }
	sorted := slices.SortedStableFunc(slices.Values(ranks), byKind)
	if len(sorted) == 0 || byKind(sorted[0], sorted[len(sorted)-1]) == 0 {
		return nil
	}
	return sorted
}

func (s schedule) pairs(round int) (pairs [][2]*card) {
	switch {
	case len(s.ranks) == 1 && len(s.ranks[0]) == 1:
		pairs = append(pairs, counterparts(s.ranks[0], s.ranks[0])...)
	case s.groups == nil: // all pairs of ranks
		for _, p := range roundRobin(len(s.ranks), round, s.rounds) {
			pairs = append(pairs, counterparts(s.ranks[p[0]], s.ranks[p[1]])...)
		}
	case s.mixed != nil && round == s.rounds-1:
		half := (len(s.mixed) + 1) / 2
		for i, cards := range s.mixed[half:] {
			pairs = append(pairs, counterparts(s.mixed[i], cards)...)
		}
	default:
		return s.likeWithLike(round)
	}
	return pairs
}

// likeWithLike pairs the cards that their groups leave out with each other.
func (s schedule) likeWithLike(round int) (pairs [][2]*card) {
	var idle []*card
	for _, group := range s.groups {
		paired := make([]bool, len(group))
		for _, p := range roundRobin(len(group), round, s.rounds) {
			pairs = append(pairs, [2]*card{group[p[0]], group[p[1]]})
			paired[p[0]] = true
			paired[p[1]] = true
		}
		if at := slices.Index(paired, false); at >= 0 {
			idle = append(idle, group[at])
		}
	}
	sides := groupBy(idle, rankOf)
	if len(s.ranks) == 1 {
		sides = slices.Collect(slices.Chunk(idle, 1))
	}
	for _, p := range roundRobin(len(sides), round, s.rounds) {
		pairs = append(pairs, counterparts(sides[p[0]], sides[p[1]])...)
	}
	return pairs
}

func counterparts(a, b []*card) (pairs [][2]*card) {
	for i := range min(len(a), len(b)) {
		pairs = append(pairs, [2]*card{a[i], b[i]})
	}
	return pairs
}

// fullRounds is how many rounds it takes n players to all meet.
func fullRounds(n int) int { return max(n-1, 0) | 1 }

// roundRobin is one round of the circle method, in which an odd player sits out. The rounds
// are spread around the circle, so that a rack of neighbouring bad hosts is not all that a
// good one meets. Their stride shares no factor with the circle, or else the players would
// fall into small groups that meet only each other.
func roundRobin(n, round, rounds int) (pairs [][2]int) {
	circle := fullRounds(n)
	stride := max(circle/rounds, 1)
	for gcd(stride, circle) > 1 {
		stride++
	}
	pivot := round * stride % circle
	if circle < n {
		pairs = append(pairs, [2]int{pivot, circle})
	}
	for step := 1; step <= circle/2; step++ {
		a, b := (pivot+step)%circle, (pivot-step+circle)%circle
		pairs = append(pairs, [2]int{min(a, b), max(a, b)})
	}
	return pairs
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

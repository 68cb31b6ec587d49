package check

// cardID is a rank, and a position among its cards.
type cardID struct {
	Rank int `json:"rank"`
	Card int `json:"card"`
}

// pair has the lower rank first.
type pair [2]cardID

// schedule pairs the ranks that were ready at the start. A rank that is alone pairs its
// own cards.
type schedule struct {
	members []member
	ranks   []int
	rounds  int
}

func newSchedule(members []member, s Settings) schedule {
	plan := schedule{members: members, rounds: s.Rounds}
	for rank, m := range members {
		if m.lost == nil {
			plan.ranks = append(plan.ranks, rank)
		}
	}
	if players := len(plan.ranks); players == 0 {
		plan.rounds = 0
	} else if s.AllPairs && players == 1 {
		plan.rounds = fullRounds(len(plan.usableCards(plan.ranks[0])))
	} else if s.AllPairs {
		plan.rounds = fullRounds(players)
	}
	return plan
}

func (s schedule) usable(id cardID) bool {
	m := &s.members[id.Rank]
	return m.lost == nil && id.Card < len(m.Cards) && m.Cards[id.Card].Error == ""
}

func (s schedule) usableCards(rank int) (cards []cardID) {
	for card := range s.members[rank].Cards {
		if id := (cardID{rank, card}); s.usable(id) {
			cards = append(cards, id)
		}
	}
	return cards
}

// pairs leaves out the ranks that have been lost since the start.
func (s schedule) pairs(round int) (pairs []pair) {
	if len(s.ranks) == 1 {
		cards := s.usableCards(s.ranks[0])
		if len(cards) == 1 {
			return []pair{{cards[0], cards[0]}}
		}
		for _, p := range roundRobin(len(cards), round, s.rounds) {
			pairs = append(pairs, pair{cards[p[0]], cards[p[1]]})
		}
		return pairs
	}
	for _, p := range roundRobin(len(s.ranks), round, s.rounds) {
		for _, card := range s.usableCards(s.ranks[p[0]]) {
			if other := (cardID{s.ranks[p[1]], card.Card}); s.usable(other) {
				pairs = append(pairs, pair{card, other})
			}
		}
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

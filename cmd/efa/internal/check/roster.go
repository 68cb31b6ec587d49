package check

import (
	"cmp"
	"slices"
	"strconv"
)

// card is one physical card of the job.
type card struct {
	cardInfo
	id    cardID
	index int // in roster.usable
	kind  *kind
	// position counts the cards of its kind that come before it on its rank.
	position int
	trials   []*trial
	fastest  Rate // of its trials
	standing
}

func (c *card) usable() bool { return c.Error == "" }

// kind is the cards that should be equally fast.
type kind struct {
	name     string
	linkGbps float64
	emulated bool
	cards    []*card
	// mostOnARank is how many of them a complete host has.
	mostOnARank int
	// best is the highest rate of the first rounds, and bestLoaded the highest between two of them,
	// on hosts where most cards ran.
	best, bestLoaded Rate
}

// roster is the job's cards. One that several ranks have belongs to the first of them, so that
// it is measured and counted once.
type roster struct {
	// byRank is indexed as the ranks' offers are, with nil for a card that is left out.
	byRank      [][]*card
	all, usable []*card
	kinds       []*kind
	// hosts counts the ranks, but for those whose cards all belong to others.
	hosts int
	// shared is set if some ranks have the same card.
	shared bool
}

// newRoster takes the number of cards that each rank should have, or 0 if the user has not said.
func newRoster(members []member, expected int) *roster {
	r := &roster{byRank: make([][]*card, len(members))}
	owners := findOwners(members)
	kinds := map[string]*kind{}
	for rank, m := range members {
		r.byRank[rank] = make([]*card, len(m.Cards))
		positions := map[*kind]int{}
		for i, info := range m.Cards {
			c := &card{cardInfo: info, id: cardID{rank, i}}
			if info.Place != "" && owners[info.Place] != c.id {
				r.shared = r.shared || !info.NoDeviceFile
				continue
			}
			if info.NoDeviceFile && cmp.Or(m.Expected, expected) > 0 {
				continue // it is another container's
			}
			r.byRank[rank][i] = c
			r.all = append(r.all, c)
			if !c.usable() {
				continue
			}
			name := info.Kind + " at " + strconv.FormatFloat(info.LinkGbps, 'f', -1, 64) + " Gbit/s"
			if kinds[name] == nil {
				kinds[name] = &kind{name: name, linkGbps: info.LinkGbps, emulated: info.Emulated}
				r.kinds = append(r.kinds, kinds[name])
			}
			c.kind = kinds[name]
			c.position = positions[c.kind]
			positions[c.kind]++
			c.kind.cards = append(c.kind.cards, c)
			c.kind.mostOnARank = max(c.kind.mostOnARank, c.position+1)
			c.index = len(r.usable)
			r.usable = append(r.usable, c)
		}
		if len(m.Cards) == 0 || slices.ContainsFunc(r.byRank[rank], func(c *card) bool { return c != nil }) {
			r.hosts++
		}
	}
	return r
}

// findOwners prefers a rank at which the card fails, so that no failure is hidden, and then one
// that has its device file.
func findOwners(members []member) map[string]cardID {
	claim := func(id cardID) int {
		switch m := &members[id.Rank]; {
		case m.lost != nil:
			return 0
		case m.Cards[id.Card].NoDeviceFile:
			return 1
		case m.Cards[id.Card].Error == "":
			return 2
		}
		return 3
	}
	owners := map[string]cardID{}
	for rank, m := range members {
		for i, info := range m.Cards {
			id := cardID{rank, i}
			if owner, taken := owners[info.Place]; !taken || claim(id) > claim(owner) {
				owners[info.Place] = id
			}
		}
	}
	return owners
}

// groupBy returns the cards that have one key together, in the order of each key's first.
func groupBy[K comparable](cards []*card, key func(*card) K) (groups [][]*card) {
	index := map[K]int{}
	for _, c := range cards {
		k := key(c)
		at, seen := index[k]
		if !seen {
			at = len(groups)
			index[k] = at
			groups = append(groups, nil)
		}
		groups[at] = append(groups[at], c)
	}
	return groups
}

func rankOf(c *card) int { return c.id.Rank }

// ranksOf needs cards that are in order of rank.
func ranksOf(cards []*card) (ranks []int) {
	for _, c := range cards {
		if len(ranks) == 0 || ranks[len(ranks)-1] != c.id.Rank {
			ranks = append(ranks, c.id.Rank)
		}
	}
	return ranks
}

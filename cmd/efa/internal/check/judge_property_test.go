package check

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// draw is a random cluster, and the truth about it.
type draw struct {
	*model
	ids []cardID
	// faults names what is wrong with each card that is not healthy.
	faults map[cardID]string
	// lacking are the ranks that have lost a card without a trace.
	lacking map[int]bool
	// hiccup is a healthy card whose pair fails once.
	hiccup *cardID
	// blip is set if a pair of healthy cards is slow once.
	blip    bool
	islands bool
}

func (d *draw) chance(oneIn int) bool { return d.random.IntN(oneIn) == 0 }

// some picks from one card up to a share of them, of those that are still healthy.
func (d *draw) some(share float64, fault string) (ids []cardID) {
	most := max(share*float64(len(d.ids)), 1)
	for range int(math.Round(math.Pow(most, d.random.Float64()))) {
		if id := d.ids[d.random.IntN(len(d.ids))]; d.faults[id] == "" {
			d.faults[id] = fault
			ids = append(ids, id)
		}
	}
	return ids
}

// slowness is half or less.
func (d *draw) slowness() Rate { return Rate(0.5 * min(1, 0.01+1.2*d.random.Float64())) }

func newDraw(seed uint64) *draw {
	random := rand.New(rand.NewPCG(seed, 0))
	ranks := int(2 * math.Pow(1001./2, random.Float64()))
	cards := 1 + random.IntN(4)
	if ranks <= 16 && random.IntN(8) == 0 {
		cards = 32
	}
	d := &draw{model: newModel(ranks, cards), faults: map[cardID]string{}, lacking: map[int]bool{}}
	d.random = random
	d.noise = 0.1
	d.drawKinds(ranks, cards)
	if d.chance(4) {
		d.blip = d.chance(3)
		if d.blip {
			d.cards[d.ids[random.IntN(len(d.ids))]].lapse = lapsesAt(d.slowness(), 0)
		}
		return d
	}
	if d.chance(12) {
		d.hiccup = &d.ids[random.IntN(len(d.ids))]
		d.cards[*d.hiccup].lapse = lapsesAt(0, 0)
		return d
	}
	for !d.sick() {
		d.drawFaults()
	}
	d.keepSlownessVisible()
	return d
}

func (d *draw) sick() bool { return len(d.faults) > 0 || d.islands || d.hiccup != nil }

// drawKinds may make some hosts, or some positions on every host, of a kind that is half as fast.
func (d *draw) drawKinds(ranks, cards int) {
	byHost, byPosition := d.chance(4), d.chance(4)
	share, from := d.random.Float64(), d.random.IntN(cards)
	for rank := range ranks {
		slowHost := byHost && d.random.Float64() < share
		for i := range cards {
			d.ids = append(d.ids, cardID{rank, i})
			if slowHost || byPosition && !byHost && i > from {
				d.info(rank, i).LinkGbps /= 2
				d.card(rank, i).speed /= 2
			}
		}
	}
}

func (d *draw) drawFaults() {
	if d.chance(4) {
		d.drawMissing()
	}
	if d.chance(3) {
		for _, id := range d.some(0.2, "cut") {
			d.cards[id].cut = true
		}
	}
	if d.chance(3) {
		for _, id := range d.some(0.75, "slow") {
			d.cards[id].speed *= d.slowness()
		}
	}
	if d.chance(3) {
		d.drawFlaky()
	}
	if d.chance(4) {
		d.drawIslands()
	}
}

func (d *draw) drawMissing() {
	for _, id := range d.some(0.05, "missing") {
		m := &d.members[id.Rank]
		switch {
		case id.Rank > 0 && id.Card > 0 && id.Card == len(m.Cards)-1:
			m.Cards = m.Cards[:id.Card]
			d.lacking[id.Rank] = true
		case d.chance(2):
			m.Cards[id.Card] = cardInfo{Name: m.Cards[id.Card].Name, NoDriver: true, Error: "no driver"}
		default:
			m.Cards[id.Card] = cardInfo{Name: m.Cards[id.Card].Name, Error: "no such device"}
		}
	}
}

// firstRounds calls visit with each pair of the first three rounds.
func (d *draw) firstRounds(visit func(a, b *card)) *plan {
	p := newPlan(d.Settings, d.members)
	for round := range 3 {
		for _, cards := range p.first.pairs(round) {
			visit(cards[0], cards[1])
		}
	}
	return p
}

// drawFlaky makes cards misbehave in the first rounds, and then once in three measurements, or
// only once more.
func (d *draw) drawFlaky() {
	measured := map[cardID]int{}
	d.firstRounds(func(a, b *card) {
		measured[a.id]++
		measured[b.id]++
	})
	for _, id := range d.some(0.1, "flaky") {
		first := max(measured[id], 1)
		lapses := []int{d.random.IntN(first), d.random.IntN(first), first + d.random.IntN(3)}
		for again := d.chance(2); again && len(lapses) < 60; {
			lapses = append(lapses, lapses[len(lapses)-1]+1+d.random.IntN(3))
		}
		d.cards[id].lapse = lapsesAt(d.slowness()*Rate(d.random.IntN(2)), lapses...)
	}
}

func (d *draw) drawIslands() {
	ranks := len(d.zones)
	others := 1 + d.random.IntN(ranks/2)
	if d.chance(4) {
		others = ranks / 2
	}
	order := d.random.Perm(ranks)
	if d.chance(2) {
		slices.Sort(order)
	}
	zones := 1 + d.random.IntN(2)
	clear(d.zones)
	for _, rank := range order[:others] {
		d.zones[rank] = 1 + d.random.IntN(zones)
	}
	d.islands = true
}

// keepSlownessVisible puts slow cards under the floor where no measurement could tell them from a
// healthy cluster that is slower: if no healthy card of their kind meets another or runs solo, or if
// their position is slow on every host.
func (d *draw) keepSlownessVisible() {
	type position struct {
		link  float64
		index int
	}
	shown, healthy := map[float64]bool{}, map[position]bool{}
	p := d.firstRounds(func(a, b *card) {
		if d.faults[a.id]+d.faults[b.id] == "" && d.zones[a.id.Rank] == d.zones[b.id.Rank] {
			shown[min(a.LinkGbps, b.LinkGbps)] = true
		}
	})
	for _, c := range p.usable {
		if d.faults[c.id] != "slow" {
			healthy[position{c.LinkGbps, c.position}] = true
		}
		if d.faults[c.id] == "" && len(d.members) <= maxSoloRanks {
			shown[c.LinkGbps] = true
		}
	}
	for _, c := range p.usable {
		if d.faults[c.id] == "slow" && (!shown[c.LinkGbps] || !healthy[position{c.LinkGbps, c.position}]) {
			d.cards[c.id].speed = min(d.cards[c.id].speed, fullSpeed/50)
		}
	}
}

// mayBlame reports whether a card is faulty, or is cut off from a majority, or has no working card to reach.
func (d *draw) mayBlame(id cardID) bool {
	if d.faults[id] != "" {
		return true
	}
	ranks := map[int]int{}
	for _, zone := range d.zones {
		ranks[zone]++
	}
	own := d.zones[id.Rank]
	if own != 0 && 2*ranks[0] > len(d.zones) {
		return true
	}
	return !slices.ContainsFunc(d.ids, func(other cardID) bool {
		return other.Rank != id.Rank && d.zones[other.Rank] == own && d.faults[other] == ""
	})
}

// tally counts the faulty cards, and how the judge names them.
type tally struct{ cards, named, outright int }

func (d *draw) check(r *Report, tallies map[string]*tally) error {
	if r.Passed == d.sick() {
		return fmt.Errorf("sick is %v, and the verdict %s", d.sick(), r.Summary)
	}
	if !d.sick() && !d.blip && r.Settings.Rounds != 3 {
		return fmt.Errorf("a healthy cluster took %d rounds", r.Settings.Rounds)
	}
	named := map[cardID]Suspect{}
	for _, s := range r.Suspects {
		id := cardID{Rank: s.Rank}
		if _, err := fmt.Sscanf(s.Device, "efa_%d", &id.Card); err != nil {
			if !d.lacking[s.Rank] {
				return fmt.Errorf("a healthy rank is blamed: %+v", s)
			}
			continue
		}
		named[id] = s
		if !s.EitherEnd && !d.mayBlame(id) {
			return fmt.Errorf("a healthy card is blamed outright: %+v", s)
		}
	}
	if d.hiccup != nil && (len(named) != 2 || !named[*d.hiccup].EitherEnd) {
		return fmt.Errorf("one failure of %v gave %v", *d.hiccup, suspects(r))
	}
	for id, fault := range d.faults {
		if t := tallies[fault]; t != nil {
			s, ok := named[id]
			t.cards++
			if ok {
				t.named++
			}
			if ok && !s.EitherEnd {
				t.outright++
			}
		}
	}
	return nil
}

// Each of these is beyond the seeds that are drawn, and once got a wrong verdict.
func TestRareClusters(t *testing.T) {
	for what, seed := range map[string]uint64{
		"a flaky card spoils each pair of its kind, on one host": 11924,
		"a flaky card spoils each pair of its kind":              41084,
		"the only card of its kind is slow":                      23835,
		"only retests are fast":                                  35264,
		"only the cards of a host in another zone work":          54854,
	} {
		d := newDraw(seed)
		require.NoError(t, d.check(d.run(), nil), what)
	}
}

func TestNoSickClusterPassesAndNoHealthyCardIsBlamed(t *testing.T) {
	tallies := map[string]*tally{"cut": {}, "slow": {}, "flaky": {}}
	var rounds []int
	for seed := range uint64(drawnClusters) {
		d := newDraw(seed)
		r := d.run()
		if err := d.check(r, tallies); err != nil {
			t.Errorf("seed %d, %d ranks of %d cards: %v", seed, len(d.members), len(d.ids)/len(d.members), err)
		}
		if d.sick() {
			rounds = append(rounds, r.Settings.Rounds)
		}
	}
	slices.Sort(rounds)
	t.Logf("%d of %d clusters were sick, and took %d rounds at the median and %d at most", len(rounds), drawnClusters, rounds[len(rounds)/2], rounds[len(rounds)-1])
	for fault, least := range map[string]float64{"cut": 0.95, "slow": 0.9, "flaky": 0.7} {
		n := tallies[fault]
		t.Logf("%s: of %d cards, %d are named, and %d outright", fault, n.cards, n.named, n.outright)
		require.Greater(t, float64(n.outright), least*float64(n.cards), "a judge that never decides would pass the other checks")
	}
}

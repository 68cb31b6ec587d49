package check

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// model is a made-up cluster, on which a plan is run with no I/O.
type model struct {
	Settings
	members []member
	cards   map[cardID]*modelCard
	// zones has each rank's. Ranks reach only their own.
	zones []int
	// noise is the most by which a figure is off, as a part of it.
	noise  float64
	random *rand.Rand
}

type modelCard struct {
	speed Rate
	cut   bool
	// lapse is asked before each of the card's measurements, which count from 0. It returns the
	// part of its rate that the pair reaches, or 0 for a failure.
	lapse    func(measurement int) Rate
	measured int
}

const modelGbps = 100

func newModel(ranks, cards int) *model {
	m := &model{cards: map[cardID]*modelCard{}, zones: make([]int, ranks), random: rand.New(rand.NewPCG(1, 1))}
	m.Rounds = 3
	m.MinPercent = 70
	m.Traffic = Traffic{Op: "write", Size: 512 << 10, Depth: 16, Duration: 500 * time.Millisecond, Timeout: 10 * time.Second}
	m.members = make([]member, ranks)
	for rank := range ranks {
		m.members[rank].Host = fmt.Sprintf("ip-10-0-%d-%d.ec2.internal", 100+rank/200, 10+rank%200)
		for i := range cards {
			m.members[rank].Cards = append(m.members[rank].Cards, cardInfo{Name: fmt.Sprint("efa_", i), Kind: "part 0xefa1", LinkGbps: modelGbps})
			m.cards[cardID{rank, i}] = &modelCard{speed: fullSpeed}
		}
	}
	return m
}

func (m *model) card(rank, i int) *modelCard { return m.cards[cardID{rank, i}] }
func (m *model) info(rank, i int) *cardInfo  { return &m.members[rank].Cards[i] }

// lapsesAt makes a card reach part of its rate in some of its measurements.
func lapsesAt(part Rate, measurements ...int) func(int) Rate {
	return func(measurement int) Rate {
		if slices.Contains(measurements, measurement) {
			return part
		}
		return 1
	}
}

func (m *model) measure(round int, p pair) Measurement {
	a, b := m.cards[p[0]], m.cards[p[1]]
	rate := min(a.speed, b.speed)
	if a.cut || b.cut || m.zones[p[0].Rank] != m.zones[p[1].Rank] {
		rate = 0
	}
	for _, c := range slices.Compact([]*modelCard{a, b}) {
		if c.lapse != nil {
			rate *= c.lapse(c.measured)
		}
		c.measured++
	}
	result := Measurement{Round: round}
	for side, id := range p {
		end := &result.Ends[side]
		*end = End{id: id, Rank: id.Rank, Device: m.info(id.Rank, id.Card).Name}
		if rate == 0 {
			end.Error = "request 0 failed: response timeout"
			continue
		}
		end.Sent = rate * Rate(1+m.noise*(2*m.random.Float64()-1))
		result.RoundTrip = RoundTrip{30 * time.Microsecond, 50 * time.Microsecond}
	}
	return result
}

func (m *model) runSolos(p *plan, round int, change []func(*Measurement)) {
	var results []Measurement
	for _, pair := range p.solos() {
		result := m.measure(round, pair)
		result.Ends[1].Sent = result.Ends[0].Sent
		for _, f := range change {
			f(&result)
		}
		results = append(results, result)
	}
	if results != nil {
		p.recordSolos(results)
	}
}

// run panics if the plan asks for what cannot be done. change may alter each measurement.
func (m *model) run(change ...func(*Measurement)) *Report {
	p := newPlan(m.Settings, m.members)
	lastRound := map[cardID]int{}
	for round := 1; ; round++ {
		pairs := p.next()
		if len(pairs) == 0 {
			m.runSolos(p, round-1, change)
			pairs = p.next()
		}
		if len(pairs) == 0 {
			return p.report(false)
		}
		results := make([]Measurement, len(pairs))
		for i, pair := range pairs {
			for _, id := range slices.Compact([]cardID{pair[0], pair[1]}) {
				if lastRound[id] == round || m.info(id.Rank, id.Card).Error != "" || m.members[id.Rank].lost != nil {
					panic(fmt.Sprint("round ", round, " cannot measure ", id))
				}
				lastRound[id] = round
			}
			results[i] = m.measure(round, pair)
			for _, f := range change {
				f(&results[i])
			}
		}
		p.record(results)
	}
}

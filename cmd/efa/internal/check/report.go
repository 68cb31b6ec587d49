package check

import (
	"math"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
)

// Report is rank 0's findings. Its JSON form is promised.
type Report struct {
	Verdict
	Suspects []Suspect `json:"suspects"`
	// Notes are what limits the verdict, or is worth a look though it makes no suspect.
	Notes    []string `json:"notes"`
	Settings Settings `json:"settings"`
	// Kinds are the sets of cards that were compared with each other.
	Kinds []Kind `json:"kinds"`
	// Islands are sets of ranks that work among themselves and cannot reach each other, the largest first.
	Islands [][]int `json:"islands"`
	// RetestRounds is how many of Settings.Rounds went to doubtful cards.
	RetestRounds int `json:"retest_rounds"`
	// The medians are over the cards' own figures.
	MedianBandwidth Rate          `json:"median_bytes_per_second"`
	MedianRoundTrip time.Duration `json:"median_round_trip_ns"`
	Ranks           []Rank        `json:"ranks"`
	Measurements    []Measurement `json:"measurements"`
}

// Kind is the cards that should be equally fast.
type Kind struct {
	Name  string `json:"name"`
	Cards int    `json:"cards"`
	Best  Rate   `json:"best_bytes_per_second"`
	// Floor is the least that a card must do, whatever the others do.
	Floor Rate `json:"floor_bytes_per_second"`
}

// State is the judgement of a card or a rank.
type State string

// The states. A card has one of the first five.
const (
	OK          State = "ok"
	Untested    State = "untested"
	Failed      State = "failed"
	Slow        State = "slow"
	HighLatency State = "high-latency"

	Missing     State = "missing"
	Hung        State = "hung"
	Died        State = "died"
	Interrupted State = "interrupted"
	FewerCards  State = "fewer-cards"
)

// fault is why something is a suspect, with the error that was seen if there was one.
type fault struct {
	kind          State
	reason, error string
}

// Suspect is a card, or with no Device a whole rank.
type Suspect struct {
	Rank   int    `json:"rank"`
	Host   string `json:"host"`
	Device string `json:"device"`
	Kind   State  `json:"kind"`
	Reason string `json:"reason"`
	Error  string `json:"error,omitempty"`
	// EitherEnd is set when the rounds could not tell the card from its partner.
	EitherEnd bool `json:"either_end"`
	// inIsland is set if Report.Islands says all that is wrong with it.
	inIsland bool
}

// Rank is one host.
type Rank struct {
	Rank  int    `json:"rank"`
	Host  string `json:"host"`
	State State  `json:"state"`
	Cards []Card `json:"cards"`
}

// Card has the best of a card's figures, as a partner can only make them worse.
type Card struct {
	Device    string        `json:"device"`
	State     State         `json:"state"`
	LinkGbps  float64       `json:"link_gbps,omitzero"`
	Sent      Rate          `json:"sent_bytes_per_second,omitzero"`
	Received  Rate          `json:"received_bytes_per_second,omitzero"`
	RoundTrip time.Duration `json:"round_trip_ns,omitzero"`
	// Counters are summed over the rounds.
	Counters Counters `json:"counters"`
}

func (c *Card) bandwidth() Rate { return min(c.Sent, c.Received) }

// Measurement is one pair of cards in one round.
type Measurement struct {
	Round     int       `json:"round"`
	Ends      [2]End    `json:"ends"`
	RoundTrip RoundTrip `json:"round_trip,omitzero"`
}

func (m *Measurement) complete() bool { return m.Ends[0].Error == "" && m.Ends[1].Error == "" }

// unfinished means that time ran out with nothing having failed, as on a starved host.
func (m *Measurement) unfinished() bool {
	failedHere := func(e End) bool { return e.Error != "" && !e.Unfinished && !e.fromPartner }
	return (m.Ends[0].Unfinished || m.Ends[1].Unfinished) && !failedHere(m.Ends[0]) && !failedHere(m.Ends[1])
}

func (m *Measurement) failed() bool { return !m.complete() && !m.unfinished() }

// End is one card's part in a Measurement.
type End struct {
	id          cardID
	fromPartner bool
	Rank        int    `json:"rank"`
	Device      string `json:"device"`
	// Sent is the bandwidth towards the other end.
	Sent     Rate     `json:"sent_bytes_per_second,omitzero"`
	Counters Counters `json:"counters"`
	Error    string   `json:"error,omitempty"`
	// Unfinished is set if Error is only that the round's time ran out.
	Unfinished bool `json:"unfinished,omitempty"`
}

// RoundTrip sums up the times of small messages that were echoed.
type RoundTrip struct {
	P50 time.Duration `json:"p50_ns"`
	P99 time.Duration `json:"p99_ns"`
}

// Counters are changes in a card's hardware counters. One that the driver lacks is nil.
type Counters struct {
	Sent          *uint64 `json:"tx_pkts,omitempty"`
	Dropped       *uint64 `json:"rx_drops,omitempty"`
	Retransmitted *uint64 `json:"retrans_pkts,omitempty"`
	Timeouts      *uint64 `json:"retrans_timeout_events,omitempty"`
}

// countersBetween leaves out a counter that was reset between the two readings.
func countersBetween(before, after map[string]uint64) Counters {
	change := func(name string) *uint64 {
		from, had := before[name]
		if to, has := after[name]; had && has && to >= from {
			return new(to - from)
		}
		return nil
	}
	return Counters{change("tx_pkts"), change("rx_drops"), change("retrans_pkts"), change("retrans_timeout_events")}
}

func (c Counters) plus(d Counters) Counters {
	sum := func(a, b *uint64) *uint64 {
		if a == nil && b == nil {
			return nil
		}
		return new(orZero(a) + orZero(b))
	}
	return Counters{sum(c.Sent, d.Sent), sum(c.Dropped, d.Dropped), sum(c.Retransmitted, d.Retransmitted), sum(c.Timeouts, d.Timeouts)}
}

// lostPackets counts the drops and the retransmissions.
func (c Counters) lostPackets() uint64 { return orZero(c.Dropped) + orZero(c.Retransmitted) }

func orZero(count *uint64) uint64 {
	if count == nil {
		return 0
	}
	return *count
}

// Rate is a bandwidth in bytes a second.
type Rate float64

// String is in bits a second, as cards are sold.
func (r Rate) String() string {
	value, prefix := humanize.ComputeSI(threeDigits(float64(r) * 8))
	return strconv.FormatFloat(value, 'g', 3, 64) + " " + prefix + "bit/s"
}

func threeDigits(x float64) float64 {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', 3, 64), 64)
	return rounded
}

func (r Rate) percentOf(whole Rate) int { return int(math.Floor(float64(100 * r / whole))) }

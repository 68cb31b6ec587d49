// Package check finds the bad cards of a cluster. Each host runs one rank. The ranks meet
// at rank 0, which pairs their cards round by round and collects what they measured. A plan
// chooses the pairs and judges the results.
package check

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/efa-go/verbs/cmd/efa/internal/perf"
	"github.com/efa-go/verbs/cmd/efa/internal/size"
)

// The limits of one run.
const (
	MaxRanks  = 10_000
	MaxRounds = 256
	// MaxAllPairs bounds a report whose length is the square of the ranks.
	MaxAllPairs = MaxRounds

	maxCards = perf.MaxDevices
)

// Settings are rank 0's. The other ranks' own count only until they have joined.
type Settings struct {
	Rounds   int  `json:"rounds"`
	AllPairs bool `json:"all_pairs"`
	// Cards is how many each rank should have, unless it has a number of its own. 0 is unknown.
	Cards int `json:"cards"`
	Traffic
	Thresholds
}

// Traffic is what a pair of cards does. Rank 0 fills in what is zero of Op, Size and
// Depth, so that all cards can do the same.
type Traffic struct {
	Op    perf.Op    `json:"op"`
	Size  size.Bytes `json:"size"`
	Depth int        `json:"depth"`
	// Duration is for each direction.
	Duration time.Duration `json:"duration_ns"`
	// Timeout is how long a card or a rank may be silent.
	Timeout time.Duration `json:"timeout_ns"`
}

// roundLimit is for each step of a round. It lets a card that stalls near the end still reach its Timeout.
func (t Traffic) roundLimit() time.Duration { return 3*t.Duration + 2*t.Timeout }

// Thresholds make a card a suspect. One that is zero does not.
type Thresholds struct {
	// MinPercent is of the best card of a kind. Its JSON name is promised.
	MinPercent   int           `json:"min_percent_of_median"`
	MinBandwidth Rate          `json:"min_bytes_per_second"`
	MaxRoundTrip time.Duration `json:"max_round_trip_ns"`
}

// Config is all that one rank needs.
type Config struct {
	Settings
	Rank, Ranks int
	// SizeSource says where Ranks came from, for the report of a missing rank.
	SizeSource string
	// Job must be the same for all ranks.
	Job  string
	Host string
	// Rendezvous is rank 0's host and port.
	Rendezvous string
	// Wait is how long the ranks have to meet.
	Wait     time.Duration
	Meter    Meter
	Observer Observer
}

// Observer is told of a run at rank 0, on the goroutine that called Run.
type Observer interface {
	// Waiting names the ranks that are late.
	Waiting(ranks string)
	// RoundStarted is told how many first rounds there are. Any later one is a retest.
	RoundStarted(round, rounds int)
	// Judged returns before any other rank ends, as a launcher may then kill them all.
	Judged(*Report)
}

// Verdict is what every rank learns.
type Verdict struct {
	Passed  bool   `json:"passed"`
	Summary string `json:"verdict"`
}

// Run does one rank's part. If ctx ends, rank 0 still judges what was measured.
func Run(ctx context.Context, c Config) (Verdict, error) {
	switch {
	case c.Ranks > MaxRanks:
		return Verdict{}, fmt.Errorf("%d ranks are more than the limit of %d; check the cluster in parts", c.Ranks, MaxRanks)
	case c.AllPairs && c.Ranks > MaxAllPairs:
		return Verdict{}, fmt.Errorf("--all-pairs is limited to %d ranks, and there are %d; raise --rounds instead", MaxAllPairs, c.Ranks)
	case cmp.Or(c.Size, rdmaSize) > perf.MaxBuffer/size.Bytes(cmp.Or(c.Depth, rdmaDepth)):
		return Verdict{}, fmt.Errorf("a card's buffer is limited to %v; lower --message-size or --depth", perf.MaxBuffer)
	case c.Rank > 0:
		return join(ctx, &c)
	}
	group, err := c.openGroup(ctx)
	if err != nil {
		return Verdict{}, err
	}
	return coordinate(ctx, &c, group)
}

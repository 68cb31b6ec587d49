// Package compare measures several ways of doing the same work side by side, and gives
// each one's time as a ratio to the first's. The ratios hold on a noisy machine, where the
// times do not.
package compare

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// Round does one contender's work once, and returns the time that counts. To leave the
// device's work out, it times the posts on a paused efasim.Fabric, calls Drain, and times
// the polls.
type Round func() (time.Duration, error)

// Method says how much to measure.
type Method struct {
	// A run is the median of its rounds, and a result the median of the runs.
	Runs, Rounds int
	// Requests is how many a round handles.
	Requests int
}

// Result is a contender's time for one request, and its ratio to the first contender's.
type Result struct{ Nanoseconds, Ratio float64 }

// String returns a cell of a table, which is empty for the zero Result.
func (r Result) String() string {
	if r.Nanoseconds == 0 {
		return ""
	}
	return fmt.Sprintf("%.1f ns, %.2f", r.Nanoseconds, r.Ratio)
}

// Measure has the contenders alternate at every round, so that all meet the same noise,
// and in a shuffled order, so that none always finds the caches warmed by another. A nil
// one, which may not be the first, gets the zero Result.
func (m Method) Measure(contenders []Round) ([]Result, error) {
	times, ratios := make([][]float64, len(contenders)), make([][]float64, len(contenders))
	random := rand.New(rand.NewPCG(1, 1))
	for run := range m.Runs {
		samples := make([][]float64, len(contenders))
		for range m.Rounds {
			for _, i := range random.Perm(len(contenders)) {
				var took time.Duration
				if round := contenders[i]; round != nil {
					var err error
					if took, err = round(); err != nil {
						return nil, err
					}
				}
				samples[i] = append(samples[i], float64(took)/float64(m.Requests))
			}
		}
		for i := range contenders {
			times[i] = append(times[i], median(samples[i]))
			ratios[i] = append(ratios[i], times[i][run]/times[0][run])
		}
	}
	results := make([]Result, len(contenders))
	for i := range results {
		results[i] = Result{median(times[i]), median(ratios[i])}
	}
	return results, nil
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// Heading returns the top of a Markdown table, whose columns after the first hold figures.
func Heading(first string, columns ...string) string {
	return fmt.Sprintf("| %s | %s |\n|---|%s", first, strings.Join(columns, " | "), strings.Repeat("--:|", len(columns)))
}

// Row returns a line of such a table.
func Row(name string, results ...Result) string {
	line := "| " + name + " |"
	for _, r := range results {
		line += fmt.Sprintf(" %v |", r)
	}
	return line
}

package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/efa-go/verbs/cmd/efa/internal/perf"
)

const (
	bandwidthRow = "%9v %14v %14v %12v %14v\n"
	latencyRow   = "%9v %12v %9v %9v %9v %9v %9v %9v\n"
	barWidth     = 40
)

// perfReport prints a run's results as they come, and is its JSON object.
type perfReport struct {
	label
	*perf.Plan
	Results []perf.Result `json:"results"`
	Error   string        `json:"error,omitempty"`

	out *output
	bar *progress
}

// Planned prints the heading.
func (r *perfReport) Planned(plan perf.Plan) {
	r.Plan = &plan
	r.out.printf("%s\n", describePlan(plan))
	if plan.Test == perf.PingPong {
		r.out.printf(latencyRow, "SIZE", "ROUND TRIPS", "MIN", "P50", "P90", "P99", "P99.9", "MAX")
	} else {
		r.out.printf(bandwidthRow, "SIZE", "MESSAGES", "THROUGHPUT", "GBIT/S", "MESSAGES/S")
	}
	r.showProgress()
}

func describePlan(plan perf.Plan) string {
	parts := []string{fmt.Sprintf("%s between %s and the peer's %s", plan.Op, strings.Join(plan.Devices, ","), strings.Join(plan.PeerDevices, ","))}
	if plan.Test == perf.Bandwidth {
		parts = append(parts, fmt.Sprint("depth ", plan.Depth))
	}
	parts = append(parts, fmt.Sprint(plan.Duration, " for each size"))
	if plan.Direct {
		parts = append(parts, "direct path")
	}
	if plan.GPU {
		parts = append(parts, "GPU memory")
	}
	return strings.Join(parts, ", ")
}

func (r *perfReport) showProgress() {
	if done := len(r.Results); done < len(r.Sizes) {
		r.bar = startProgress(r.out.stderr, fmt.Sprintf("%v (%d of %d)", r.Sizes[done], done+1, len(r.Sizes)), r.Duration)
	}
}

// Measured prints a row.
func (r *perfReport) Measured(m perf.Result) {
	r.bar.stop()
	r.Results = append(r.Results, m)
	count := humanize.Comma(int64(m.Messages))
	if t := m.RoundTrip; t != nil {
		r.out.printf(latencyRow, m.Size, count, t.Min, t.P50, t.P90, t.P99, t.P999, t.Max)
	} else {
		r.out.printf(bandwidthRow, m.Size, count, humanize.IBytesN(uint64(m.BytesPerSecond), 3)+"/s",
			fmt.Sprintf("%.3f", m.BytesPerSecond*8/1e9), humanize.Comma(int64(math.Round(m.MessagesPerSecond))))
	}
	r.showProgress()
}

// finish keeps what was measured before a failure. Before the two ends have agreed
// there is nothing to report.
func (r *perfReport) finish(failure error) error {
	r.bar.stop()
	if r.Plan == nil {
		return nil
	}
	for _, m := range r.Results {
		if m.RoundTrip != nil && len(m.RoundTrip.Histogram) > 0 {
			r.out.printf("\nRound trips of %v\n%s", m.Size, drawHistogram(m.RoundTrip.Histogram))
		}
	}
	if failure != nil {
		r.Error = describe(failure)
	} else if r.Verify {
		r.out.printf("Verified: every byte arrived as it was sent.\n")
	}
	return r.out.finish(r)
}

// drawHistogram gives every bucket that is not empty one mark at least.
func drawHistogram(buckets []perf.Bucket) string {
	most := slices.MaxFunc(buckets, func(a, b perf.Bucket) int { return cmp.Compare(a.Count, b.Count) }).Count
	var text strings.Builder
	for _, b := range buckets {
		marks := int(math.Ceil(float64(b.Count) / float64(max(most, 1)) * barWidth))
		line := fmt.Sprintf("%12s %12s %s", fmt.Sprintf("< %dµs", b.Below/time.Microsecond), humanize.Comma(int64(b.Count)), strings.Repeat("#", marks))
		text.WriteString(strings.TrimRight(line, " ") + "\n")
	}
	return text.String()
}

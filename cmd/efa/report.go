package main

import (
	"cmp"
	"errors"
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
	latencyRow   = "%9v %12v %8v %8v %8v %8v %8v %8v\n"
	barWidth     = 40

	// maxHistograms is the most sizes for which the text has histograms.
	maxHistograms = 4
)

// perfReport prints a run's results as they come, and is its JSON object.
type perfReport struct {
	label
	*perf.Plan
	Results  []perf.Result `json:"results"`
	Failures []pairFailure `json:"failures"`
	Error    string        `json:"error,omitempty"`

	// local is set if both ends run in this process, and listens at a server.
	local, listens bool
	out            *output
	bar            *progress
}

// Planned prints the heading.
func (r *perfReport) Planned(plan perf.Plan) {
	r.Plan = &plan
	r.out.paragraph("", describePlan(plan))
	if plan.Test == perf.PingPong {
		r.out.printf(latencyRow, "SIZE", "ROUND TRIPS", "MIN", "P50", "P90", "P99", "P99.9", "MAX")
	} else {
		r.out.printf(bandwidthRow, "SIZE", "MESSAGES", "THROUGHPUT", "GBIT/S", "MESSAGES/S")
	}
	r.showProgress()
}

func describePlan(plan perf.Plan) string {
	parts := []string{fmt.Sprintf("%s between %s and the peer's %s", plan.Op, plan.Devices[0], plan.PeerDevices[0])}
	if len(plan.Devices) > 1 {
		parts[0] = fmt.Sprintf("%s between %d pairs of devices", plan.Op, len(plan.Devices))
	}
	if plan.Bidirectional {
		parts = append(parts, "both directions")
	}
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
		r.bar = startProgress(r.out, fmt.Sprintf("%v (%d of %d)", r.Sizes[done], done+1, len(r.Sizes)), r.Duration)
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
			gigabits(m.Measurement), humanize.Comma(int64(math.Round(m.MessagesPerSecond))))
	}
	r.showProgress()
}

func gigabits(m perf.Measurement) string { return fmt.Sprintf("%.3f", m.BytesPerSecond*8/1e9) }

// finish keeps what was measured before a failure. Before the two ends have agreed
// there is nothing to report.
func (r *perfReport) finish(failure error) error {
	r.bar.stop()
	if r.Plan == nil {
		return nil
	}
	for _, m := range r.Results {
		if m.RoundTrip != nil && len(r.Sizes) <= maxHistograms {
			r.out.printf("\nRound trips of %v\n%s", m.Size, drawHistogram(m.RoundTrip.Histogram))
		}
	}
	if failed, ok := errors.AsType[*perf.PairsError](failure); ok {
		for _, f := range failed.Failures {
			r.Failures = append(r.Failures, pairFailure{f.Pair, f.Device, f.PeerDevice, f.Err.Error()})
		}
	}
	r.printPairs()
	r.printFailures()
	if failure != nil {
		r.Error = failure.Error()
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

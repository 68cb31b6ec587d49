package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/efa-go/verbs/cmd/efa/internal/layout"
	"github.com/efa-go/verbs/cmd/efa/internal/perf"
)

// pairFailure is a perf.Failure in a report. Its JSON form is promised.
type pairFailure struct {
	Pair       int    `json:"pair"`
	Device     string `json:"device"`
	PeerDevice string `json:"peer_device"`
	Error      string `json:"error"`
}

// slowShare is the share of the median's speed below which a pair is marked.
const slowShare = 0.5

// printPairs has a row for each pair and direction, and a column for each size.
func (r *perfReport) printPairs() {
	if len(r.Devices) == 1 && !r.Bidirectional || len(r.Results) == 0 {
		return
	}
	if len(r.Results[0].Pairs) == 0 {
		r.out.printf("\nThe peer's efa is too old to report each pair.\n")
		return
	}
	heading := []string{"DEVICE", "", "PEER"}
	if r.GPU {
		heading = slices.Insert(heading, 0, "GPU")
	}
	labels := len(heading)
	for _, result := range r.Results {
		heading = append(heading, result.Size.String()+" ")
	}
	rows := [][]string{heading}
	for pair := range r.Devices {
		rows = append(rows, r.pairRow(pair, false))
		if r.Bidirectional {
			rows = append(rows, r.pairRow(pair, true))
		}
	}
	unit, table := "throughput, in Gbit/s", layout.Matrix(rows, labels)
	if r.Test == perf.PingPong {
		unit = "round trip, as P50/P99"
	}
	r.out.printf("\nEach pair's %s\n%s", unit, table)
	if strings.Contains(table, "*") {
		r.out.printf("* Less than half as fast as the median pair. Either end may be the cause.\n")
	}
}

func (r *perfReport) pairRow(pair int, reverse bool) []string {
	row := []string{r.Devices[pair], "->", r.PeerDevices[pair]}
	if reverse != r.listens {
		row[1] = "<-"
	}
	if r.GPU {
		row = slices.Insert(row, 0, strconv.Itoa(r.GPUs[pair]))
	}
	for _, result := range r.Results {
		at := slices.IndexFunc(result.Pairs, func(p perf.PairResult) bool { return p.Pair == pair && p.Reverse == reverse })
		if at < 0 {
			row = append(row, "failed ")
			continue
		}
		p, mark := result.Pairs[at], " "
		if speed(p) < slowShare*medianSpeed(result.Pairs) {
			mark = "*"
		}
		if t := p.RoundTrip; t != nil {
			row = append(row, fmt.Sprintf("%v/%v%s", t.P50, t.P99, mark))
		} else {
			row = append(row, gigabits(p.Measurement)+mark)
		}
	}
	return row
}

// speed is in no unit, and serves only to compare the pairs of one result.
func speed(p perf.PairResult) float64 {
	if p.RoundTrip != nil {
		return 1 / p.RoundTrip.P50.Seconds()
	}
	return p.BytesPerSecond
}

func medianSpeed(pairs []perf.PairResult) float64 {
	speeds := make([]float64, len(pairs))
	for i, p := range pairs {
		speeds[i] = speed(p)
	}
	slices.Sort(speeds)
	return speeds[len(speeds)/2]
}

// printFailures leaves a single pair's failure to the command's error.
func (r *perfReport) printFailures() {
	if len(r.Devices) == 1 {
		return
	}
	for reason, failures := range groupBy(r.Failures, func(f pairFailure) string { return f.Error }) {
		r.out.printf("\n")
		for _, f := range failures {
			r.out.printf("Failed: %s with the peer's %s\n", f.Device, f.PeerDevice)
		}
		r.out.paragraph("  ", reason)
	}
	if suspects := r.failedBothWays(); len(suspects) > 0 {
		r.out.printf("\n")
		r.out.paragraph("", "Suspect "+strings.Join(suspects, ", ")+", which failed with both of its partners.")
	}
}

// failedBothWays needs a local run, in which each device is in two pairs, and some pair
// that works.
func (r *perfReport) failedBothWays() (devices []string) {
	if !r.local || len(r.Failures) == len(r.Devices) {
		return nil
	}
	for _, f := range r.Failures {
		before := (f.Pair + len(r.Devices) - 1) % len(r.Devices)
		if slices.ContainsFunc(r.Failures, func(g pairFailure) bool { return g.Pair == before }) && !slices.Contains(devices, f.Device) {
			devices = append(devices, f.Device)
		}
	}
	return devices
}

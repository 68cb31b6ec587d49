package main

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/efa-go/verbs/cmd/efa/internal/layout"
	"github.com/efa-go/verbs/cmd/efa/internal/stats"
)

// statsColumn is a figure of the table: the sum of those of its counters that exist.
type statsColumn struct {
	title    string
	counters []string
}

var mainColumns = []statsColumn{
	{"TX", []string{"tx_bytes"}},
	{"RX", []string{"rx_bytes"}},
	{"DROPS", []string{"rx_drops"}},
	{"RETRANS", []string{"retrans_pkts"}},
	{"TIMEOUTS", []string{"retrans_timeout_events"}},
	{"UNRESP", []string{"unresponsive_remote_events"}},
	{"RDMA ERR", []string{"rdma_read_wr_err", "rdma_write_wr_err"}},
}

// trafficColumns is how many of mainColumns come before those that count faults.
const trafficColumns = 2

// statsText is the table, and under it the cards that could not be read.
func statsText(samples []stats.Sample, all bool) string {
	text := mainCounters(samples)
	if all {
		text = allCounters(samples)
	}
	for _, s := range samples {
		if s.Error != "" {
			text += layout.Wrap("", "", s.Name+": "+s.Error)
		}
	}
	return text
}

// ratesText starts with the total. If height is not 0, it has no more lines than that: it leaves out
// the quietest cards, and as a last resort cuts the text short.
func ratesText(samples []stats.Sample, all bool, height int) string {
	notable := slices.SortedStableFunc(slices.Values(samples), func(a, b stats.Sample) int { return slices.Compare(notability(b), notability(a)) })
	for shown := len(samples); ; shown-- {
		rows := []stats.Sample{stats.Total(samples)}
		for _, s := range samples {
			if slices.ContainsFunc(notable[:shown], func(n stats.Sample) bool { return n.Name == s.Name }) {
				rows = append(rows, s)
			}
		}
		text := statsText(rows, all)
		if shown < len(samples) {
			text += fmt.Sprintf("and %d quieter, which --device or a taller window shows\n", len(samples)-shown)
		}
		lines := slices.Collect(strings.Lines(text))
		if height == 0 || len(lines) <= height {
			return text
		}
		if shown <= 1 {
			return strings.Join(lines[:height-1], "") + "and more, which a taller window shows\n"
		}
	}
}

// notability orders cards by whether they cannot be read, then by their faults, and then by their traffic.
func notability(s stats.Sample) []float64 {
	sum := func(columns []statsColumn) (total float64) {
		for _, column := range columns {
			value, _ := column.value(s)
			total += value
		}
		return total
	}
	return []float64{float64(len(s.Error)), sum(mainColumns[trafficColumns:]), sum(mainColumns[:trafficColumns])}
}

// mainCounters has a row for each device, and leaves out a column that none of them has.
func mainCounters(samples []stats.Sample) string {
	rows := [][]string{{"DEVICE"}}
	for _, s := range samples {
		rows = append(rows, []string{s.Name})
	}
	for _, column := range mainColumns {
		if !slices.ContainsFunc(samples, func(s stats.Sample) bool { return column.cell(s) != "" }) {
			continue
		}
		rows[0] = append(rows[0], column.title)
		for i, s := range samples {
			rows[i+1] = append(rows[i+1], cmp.Or(column.cell(s), none))
		}
	}
	return layout.Matrix(rows, 1)
}

// value reports false if s has none of the counters.
func (c statsColumn) value(s stats.Sample) (total float64, found bool) {
	for _, name := range c.counters {
		if rate, ok := s.Rates[name]; ok {
			total += rate
			found = true
		} else if count, ok := s.Counters[name]; ok && s.Rates == nil {
			total += float64(count)
			found = true
		}
	}
	return total, found
}

// cell is short, and so is rounded.
func (c statsColumn) cell(s stats.Sample) string {
	total, found := c.value(s)
	switch {
	case !found:
		return ""
	case strings.HasSuffix(c.counters[0], "_bytes"):
		return humanize.IBytesN(uint64(total), 3)
	case total < 1e4:
		return formatRate(total)
	}
	return strings.ReplaceAll(humanize.SIWithDigits(total, 1, ""), " ", "")
}

// formatRate never rounds a rare event down to 0.
func formatRate(rate float64) string {
	if rate < 10 {
		return strconv.FormatFloat(math.Ceil(rate*100)/100, 'f', -1, 64)
	}
	return strconv.FormatFloat(rate, 'f', 0, 64)
}

// allCounters has a row for each counter, and a column for each device.
func allCounters(samples []stats.Sample) string {
	rows, names := [][]string{{"COUNTER"}}, map[string]uint64{}
	for _, s := range samples {
		rows[0] = append(rows[0], s.Name)
		maps.Copy(names, s.Counters)
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		row := []string{name}
		for _, s := range samples {
			cell := none
			if rate, ok := s.Rates[name]; ok {
				cell = formatRate(rate)
			} else if count, ok := s.Counters[name]; ok && s.Rates == nil {
				cell = strconv.FormatUint(count, 10)
			}
			row = append(row, cell)
		}
		rows = append(rows, row)
	}
	return layout.Matrix(rows, 1)
}

package check

import (
	"context"
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/internal/test/efatest"
)

func requireFits(t *testing.T, text string, width int) {
	t.Helper()
	for line := range strings.Lines(text) {
		require.LessOrEqual(t, columns(line)-1, width, text)
	}
}

func sixtyFourHosts(t *testing.T) *Report {
	c := newCluster(t, 64, 32)
	c.Duration *= 500
	c.speed = map[cardID]Rate{{17, 5}: 0, {40, 30}: 0.34}
	c.offered = func(rank int, o *offer) {
		if rank == 52 {
			o.Cards = o.Cards[:31]
		}
	}
	c.measured = func(_ context.Context, rank int, a assignment, outcomes []outcome) {
		for i, task := range a.Tasks {
			outcomes[i].Counters.Retransmitted = new(uint64(0))
			if rank == 40 && task.Card == 30 {
				*outcomes[i].Counters.Retransmitted = 70
			}
		}
	}
	return c.run(t)
}

func TestTheManualShowsTheTextOfSixtyFourHosts(t *testing.T) {
	report := sixtyFourHosts(t)
	requireFits(t, report.Text(80), 80)
	for _, width := range []int{50, 60, 70} {
		requireFits(t, regexp.MustCompile(`(?s) RANK.*\n53-63[^\n]*\n`).FindAllString(report.Text(width), 1)[0], width)
	}
	page := string(efatest.Must(os.ReadFile("../../../../docs/cluster.md"))(t))
	require.True(t, strings.Contains(page, report.Text(80)), "docs/cluster.md lacks:\n%s", report.Text(80))
}

func TestTheTextStaysShortWhenEverythingFails(t *testing.T) {
	c := newCluster(t, 64, 32)
	c.measured = failing(func(int, cardID, cardID) bool { return true })
	text := c.run(t).Text(80)

	require.Len(t, c.report.Suspects, 64*32)
	require.Less(t, strings.Count(text, "\n"), 50, text)
	require.Contains(t, text, "all 32 cards")
	require.Contains(t, text, "and 52 more")
	requireFits(t, text, 80)
}

func TestTextFromAnotherRankStaysText(t *testing.T) {
	const nasty = "\x1b[2J\nPASS\r\u202e\u009b%s"
	c := newCluster(t, 4, 2)
	c.absent = map[int]bool{2: true}
	c.offered = func(_ int, o *offer) { o.Cards[0] = cardInfo{Name: nasty, Error: strings.Repeat(nasty, 1000)} }
	c.measured = func(_ context.Context, _ int, _ assignment, outcomes []outcome) { outcomes[0].Error = nasty }
	config := c.configOf(2)
	config.Host = strings.Repeat(nasty, 100)
	c.others.Go(func() { _, _ = Run(t.Context(), config) })
	report := c.run(t)

	for _, text := range []string{report.Text(80), string(efatest.Must(json.Marshal(report))(t))} {
		require.NotRegexp(t, `[^ -~\n]|\nPASS|\\u001b`, text)
		require.Contains(t, text, `x1b[2J`)
	}
	require.Less(t, len(report.Suspects[0].Error), maxText+20)
}

func TestThePacketsOfAFailedCardAreCounted(t *testing.T) {
	c := newCluster(t, 4, 1)
	c.speed = map[cardID]Rate{{2, 0}: 0}
	c.measured = func(_ context.Context, rank int, _ assignment, outcomes []outcome) {
		if rank == 2 {
			outcomes[0].Counters.Dropped = new(uint64(5))
		}
	}
	require.Regexp(t, `(?s)Packets +30 dropped.*\(rank 2, efa_0\)`, c.run(t).Text(80))
}

func TestRatesHaveThreeDigits(t *testing.T) {
	for rate, want := range map[Rate]string{12.5e9: "100 Gbit/s", 12.16e9: "97.3 Gbit/s", 124.99e6: "1 Gbit/s", 4e6: "32 Mbit/s"} {
		require.Equal(t, want, rate.String())
	}
}

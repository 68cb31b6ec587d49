package check

import (
	"fmt"
	"slices"
	"strings"
)

// verdict passes only a run in which every card was tested.
func (r *Report) verdict(interrupted bool) Verdict {
	var cards, untested, suspectRanks int
	for _, rank := range r.Ranks {
		if cards += len(rank.Cards); rank.State != OK {
			suspectRanks++
		}
		for _, c := range rank.Cards {
			if c.State == Untested {
				untested++
			}
		}
	}
	var findings []string
	if n := len(r.Suspects) - suspectRanks; n > 0 {
		findings = append(findings, plural(n, "suspect card"))
	}
	if suspectRanks > 0 {
		findings = append(findings, plural(suspectRanks, "suspect rank"))
	}
	if untested > 0 {
		findings = append(findings, plural(untested, "untested card"))
	}
	word := "INCOMPLETE"
	if len(r.Suspects) > 0 {
		word = "FAIL"
	} else if untested == 0 && !interrupted {
		word = "PASS"
	}
	if len(findings) == 0 {
		findings = []string{"no suspect"}
	}
	scope := plural(len(r.Ranks), "rank")
	if len(r.Ranks) == 1 {
		scope = "one host only"
	}
	summary := fmt.Sprintf("%s: %s, among %s on %s", word, strings.Join(findings, ", "), plural(cards, "card"), scope)
	if interrupted {
		summary += "; the check was interrupted"
	}
	return Verdict{Passed: word == "PASS", Summary: summary}
}

func (r *Report) addNotes(cards []*judgement) {
	note := func(format string, args ...any) { r.Notes = append(r.Notes, fmt.Sprintf(format, args...)) }

	type hostCard struct{ host, device string }
	hosts, users := map[string]bool{}, map[hostCard]int{}
	for _, c := range cards {
		host := r.Ranks[c.id.Rank].Host
		hosts[host] = true
		users[hostCard{host, c.Device}]++
	}
	switch {
	case len(r.Ranks) == 1:
		note("Checked one host only, its cards against each other. To check the network between hosts, " +
			"run efa check on each under a launcher, or with --rank, --size and --rendezvous.")
	case len(hosts) == 1:
		note("Checked one host only: all the ranks that have cards are on it.")
	}
	if len(users) < len(cards) {
		note("Some ranks share cards, and so their bandwidth. Run one rank on each host, or give each its own --device.")
	}
	if len(r.Ranks) == 2 && slices.ContainsFunc(r.Suspects, func(s Suspect) bool { return s.EitherEnd }) {
		note("With two ranks, either end may be at fault. A third host tells them apart.")
	}

	unfinished := 0
	for i := range r.Measurements {
		if r.Measurements[i].unfinished() {
			unfinished++
		}
	}
	if unfinished > 0 {
		note("%d of %s did not finish in %v, though nothing failed. Raise --timeout, or lower --message-size.",
			unfinished, plural(len(r.Measurements), "measurement"), r.Settings.roundLimit())
	}

	var slow []trial
	for _, c := range cards {
		slow = append(slow, c.trialsWhere(func(t trial) bool {
			return t.complete() && t.own == &t.Ends[0] && c.State == OK && t.partner.State == OK && r.shortfall(t.figures()) != nil
		})...)
	}
	if len(slow) > 0 {
		t := slow[0]
		note("%d of %s fell short between cards that did well at other times, as %s of rank %d with %s of rank %d: %s. "+
			"That is a busy host or the path between them.", len(slow), plural(len(r.Measurements), "measurement"),
			t.own.Device, t.own.Rank, t.other.Device, t.other.Rank, r.shortfall(t.figures()).reason)
	}
}

func (t trial) figures() *Card {
	return &Card{Sent: t.own.Sent, Received: t.other.Sent, RoundTrip: t.RoundTrip.P50}
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// listRanks writes ascending ranks as "rank 3" or "ranks 1-4, 7".
func listRanks(ranks []int) string {
	const mostSpans = 16
	if len(ranks) == 1 {
		return fmt.Sprint("rank ", ranks[0])
	}
	var spans []string
	for len(ranks) > 0 && len(spans) < mostSpans {
		n := 1
		for n < len(ranks) && ranks[n] == ranks[0]+n {
			n++
		}
		spans, ranks = append(spans, span(ranks[0], ranks[n-1])), ranks[n:]
	}
	if len(ranks) > 0 {
		spans = append(spans, fmt.Sprintf("and %d more", len(ranks)))
	}
	return "ranks " + strings.Join(spans, ", ")
}

func span(first, last int) string {
	if first == last {
		return fmt.Sprint(first)
	}
	return fmt.Sprint(first, "-", last)
}

package check

import (
	"fmt"
	"strings"
)

// verdict passes only a run in which every card was tested.
func (r *Report) verdict(interrupted bool) Verdict {
	var cards, untested, suspectRanks int
	for _, rank := range r.Ranks {
		cards += len(rank.Cards)
		if rank.State != OK {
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

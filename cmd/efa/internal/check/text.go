package check

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/efa-go/verbs/cmd/efa/internal/layout"
)

const (
	// The text lists so many suspects and kinds, and quotes the errors of so many. The JSON has all.
	mostSuspects = 12
	mostErrors   = 2
	mostKinds    = 4
	// mostRows is the height above which the map folds neighbouring rows that are alike.
	mostRows = 16
	// groupSize is how many cards stand together in the map.
	groupSize = 8
)

// page is text for a terminal of some width.
type page struct {
	strings.Builder
	width int
}

// Text has the verdict, the suspects, a map of ranks by cards, and the figures. The map is
// no wider than width, if that has room for a rank's cards.
func (r *Report) Text(width int) string {
	p := &page{width: width}
	p.wrap("", "  ", r.Summary)
	r.writeSuspects(p)
	r.writeMap(p)
	r.writeFigures(p)
	for _, note := range r.Notes {
		p.WriteString("\n")
		p.wrap("", "", note)
	}
	return p.String()
}

func (p *page) wrap(first, rest, text string) { p.WriteString(layout.Wrap(first, rest, text)) }

func columns(text string) int { return utf8.RuneCountInString(text) }

// writeSuspects gives one entry to a rank whose cards all have the same kind of fault, and
// one to all the ranks that never came.
func (r *Report) writeSuspects(p *page) {
	if len(r.Islands) > 0 {
		p.wrap("  ", "      ", describeIslands(r.Islands))
	}
	var missing []int
	var entries []Suspect
	for rest := r.Suspects; len(rest) > 0; {
		s, n := rest[0], 1
		cards := len(r.Ranks[s.Rank].Cards)
		differs := func(t Suspect) bool {
			return t.Rank != s.Rank || t.Kind != s.Kind || t.inIsland != s.inIsland || t.Device == ""
		}
		if cards > 2 && len(rest) >= cards && !slices.ContainsFunc(rest[:cards], differs) {
			s.Device = fmt.Sprintf("all %d cards, as %s", cards, s.Device)
			n = cards
		}
		rest = rest[n:]
		if s.Kind == Missing {
			missing = append(missing, s.Rank)
		} else if !s.inIsland {
			entries = append(entries, s)
		}
	}
	if len(missing) > 0 {
		i := slices.IndexFunc(r.Suspects, func(s Suspect) bool { return s.Kind == Missing })
		p.wrap("  ", "      ", listRanks(missing)+": "+r.Suspects[i].Reason)
	}
	quoted := 0
	for _, s := range entries[:min(len(entries), mostSuspects)] {
		p.wrap("  ", "      ", strings.TrimSuffix(fmt.Sprintf("rank %d, %s, %s", s.Rank, s.Host, s.Device), ", ")+": "+s.Reason)
		if s.Error != "" && quoted < mostErrors {
			p.wrap("      ", "      ", s.Error)
			quoted++
		}
	}
	if more := len(entries) - mostSuspects; more > 0 {
		p.wrap("  ", "  ", fmt.Sprintf("and %d more, which --json lists", more))
	}
}

// symbol is a character of the map.
type symbol struct {
	mark    byte
	meaning string
}

var (
	symbols = map[State]symbol{
		OK: {'.', "ok"}, Failed: {'X', "failed"}, Slow: {'S', "slow"}, HighLatency: {'L', "high latency"}, Untested: {'?', "untested"},
	}
	lossSymbol = symbol{'r', "ok, with drops or retransmissions"}
)

func symbolOf(c Card) symbol {
	if c.State == OK && c.Counters.lostPackets() > 0 {
		return lossSymbol
	}
	return symbols[c.State]
}

// mapRow is one rank, or several in a row that look alike.
type mapRow struct {
	first, last int
	host, marks string
	state       State
	slowest     Rate
}

func (r *Report) mapRows() (rows []mapRow, legend []string) {
	for _, rank := range r.Ranks {
		row := mapRow{first: rank.Rank, last: rank.Rank, host: rank.Host, state: rank.State}
		var marks []byte
		for i, c := range rank.Cards {
			if i > 0 && i%groupSize == 0 {
				marks = append(marks, ' ')
			}
			s := symbolOf(c)
			marks = append(marks, s.mark)
			if entry := string(s.mark) + " " + s.meaning; !slices.Contains(legend, entry) {
				legend = append(legend, entry)
			}
			if c.State != Untested {
				row.slowest = lowerKnown(row.slowest, c.bandwidth())
			}
		}
		row.marks = string(marks)
		if n := len(rows) - 1; len(r.Ranks) > mostRows && n >= 0 && rows[n].marks == row.marks && rows[n].state == row.state {
			above := &rows[n]
			above.last = row.last
			above.host = fmt.Sprintf("(%d ranks)", row.last-above.first+1)
			above.slowest = lowerKnown(above.slowest, row.slowest)
		} else {
			rows = append(rows, row)
		}
	}
	slices.Sort(legend)
	return rows, legend
}

// lowerKnown takes zero for unknown.
func lowerKnown(a, b Rate) Rate { return min(cmp.Or(a, b), cmp.Or(b, a)) }

// writeMap makes room by shortening the hosts' names, and then by dropping the last column.
func (r *Report) writeMap(p *page) {
	const gap, lastWidth, leastHost = 2, len("999 Gbit/s") + 1, 10
	rows, legend := r.mapRows()
	rankWidth, hostWidth, marksWidth := len("RANK"), len("HOST"), len("CARDS")
	for _, row := range rows {
		rankWidth, hostWidth = max(rankWidth, len(span(row.first, row.last))), max(hostWidth, columns(row.host))
		marksWidth = max(marksWidth, len(row.marks))
	}
	room := p.width - rankWidth - marksWidth - 2*gap
	hasLast := room-gap-lastWidth >= min(hostWidth, leastHost)
	if hasLast {
		room -= gap + lastWidth
	}
	room, hostWidth = max(room, len("HOST")), len("HOST")
	for i := range rows {
		rows[i].host = shorten(cmp.Or(rows[i].host, "-"), room)
		hostWidth = max(hostWidth, columns(rows[i].host))
	}
	line := func(rank, host, marks, last string) {
		text := fmt.Sprintf("%*s  %-*s  %-*s", rankWidth, rank, hostWidth, host, marksWidth, marks)
		if hasLast {
			text += fmt.Sprintf("  %*s", lastWidth, last)
		}
		p.WriteString(strings.TrimRight(text, " ") + "\n")
	}

	p.WriteString("\n")
	heading := "CARDS"
	for column := groupSize + 1; column+2 <= marksWidth; column += groupSize + 1 {
		heading = fmt.Sprintf("%-*s%d", column, heading, column/(groupSize+1)*groupSize)
	}
	line("RANK", "HOST", heading, "SLOWEST")
	for _, row := range rows {
		last := "-"
		if row.state != OK {
			last = string(row.state)
		} else if row.slowest > 0 {
			last = row.slowest.String()
		}
		line(span(row.first, row.last), row.host, row.marks, last)
	}
	if len(legend) > 0 {
		p.wrap("", "", strings.Join(legend, "; "))
	}
}

// shorten drops a host's domain, and then the start of its name: hosts differ at the end.
func shorten(host string, width int) string {
	if columns(host) > width {
		host, _, _ = strings.Cut(host, ".")
	}
	if runes := []rune(host); len(runes) > width {
		return ".." + string(runes[len(runes)-width+2:])
	}
	return host
}

func (r *Report) writeFigures(p *page) {
	type placed struct {
		*Card
		rank int
	}
	var all, cards []placed // cards has only those that were measured
	var total Counters
	for _, rank := range r.Ranks {
		for i := range rank.Cards {
			c := placed{&rank.Cards[i], rank.Rank}
			all, total = append(all, c), total.plus(c.Counters)
			if c.bandwidth() > 0 {
				cards = append(cards, c)
			}
		}
	}
	if len(cards) == 0 {
		return
	}
	line := func(title, format string, args ...any) {
		p.wrap(fmt.Sprintf("%-12s", title), strings.Repeat(" ", 12), fmt.Sprintf(format, args...))
	}
	where := func(c placed) string { return fmt.Sprintf("(rank %d, %s)", c.rank, c.Device) }
	p.WriteString("\n")

	slowest := slices.MinFunc(cards, func(a, b placed) int { return cmp.Compare(a.bandwidth(), b.bandwidth()) })
	line("Bandwidth", "median %v a card, lowest %v %s", r.MedianBandwidth, slowest.bandwidth(), where(slowest))
	title := "Cards"
	for _, k := range r.Kinds[:min(len(r.Kinds), mostKinds)] {
		text := fmt.Sprintf("%d of %s", k.Cards, k.Name)
		if k.Best > 0 {
			text += fmt.Sprint(": best ", k.Best)
		}
		if k.Floor > 0 {
			text += fmt.Sprint(", floor ", k.Floor)
		}
		line(title, "%s", text)
		title = ""
	}
	longest := slices.MaxFunc(cards, func(a, b placed) int { return cmp.Compare(a.RoundTrip, b.RoundTrip) })
	line("Round trip", "median %v, highest %v %s", r.MedianRoundTrip, longest.RoundTrip, where(longest))

	count := func(n *uint64, what string) string {
		if n == nil {
			return "no count of those " + what
		}
		return fmt.Sprint(*n, " ", what)
	}
	packets := count(total.Dropped, "dropped") + ", " + count(total.Retransmitted, "retransmitted")
	if total.lostPackets() > 0 {
		worst := slices.MaxFunc(all, func(a, b placed) int { return cmp.Compare(a.Counters.lostPackets(), b.Counters.lostPackets()) })
		packets += fmt.Sprintf("; at most %d on a card that sent %d %s", worst.Counters.lostPackets(), orZero(worst.Counters.Sent), where(worst))
	}
	line("Packets", "%s", packets)
	s := r.Settings
	rounds := plural(s.Rounds-r.RetestRounds, "round")
	if r.RetestRounds > 0 {
		rounds += " and " + plural(r.RetestRounds, "retest")
	}
	line("Traffic", "%s of %ss of %v, %v each way, verified", rounds, s.Op, s.Size, s.Duration.Round(time.Millisecond))
}

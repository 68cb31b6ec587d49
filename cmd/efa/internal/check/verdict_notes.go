package check

import (
	"fmt"
	"slices"
	"strings"
)

func (r *Report) note(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}

func (p *plan) addNotes(r *Report) {
	if len(r.Islands) > 0 {
		r.note("Sets of hosts that cannot reach each other are usually in different Availability Zones or VPCs, in security groups " +
			"that do not allow each other, or of different instance types: p4d and p4de exchange EFA traffic with no other.")
	}
	p.noteScope(r)
	p.noteLimits(r)
	p.noteLapses(r)
}

func describeIslands(islands [][]int) string {
	var sets []string
	for _, ranks := range islands[:min(len(islands), mostIslands)] {
		sets = append(sets, listRanks(ranks))
	}
	if more := len(islands) - len(sets); more > 0 {
		sets = append(sets, fmt.Sprintf("and %d more", more))
	}
	return fmt.Sprintf("%d sets of cards work among themselves and cannot reach each other: %s", len(islands), strings.Join(sets, "; "))
}

// noteScope says what the run left out.
func (p *plan) noteScope(r *Report) {
	switch hosts := groupBy(p.all, func(c *card) string { return p.members[c.id.Rank].Host }); {
	case len(r.Ranks) == 1:
		r.note("Checked one host only, its cards against each other. To check the network between hosts, " +
			"run efa check on each under a launcher, or with --rank, --size and --rendezvous.")
	case len(hosts) == 1:
		r.note("Checked one host only: all the ranks that have cards are on it.")
	}
	if p.shared {
		r.note("Some ranks share cards. Each card was checked once, and is listed with the first rank that has it.")
	}
	if hidden := slices.DeleteFunc(slices.Clone(p.all), func(c *card) bool { return !c.NoDeviceFile }); len(hidden) > 0 {
		r.note("%s had no device file, as %s of rank %d. Pass in the files under /dev/infiniband, or if they are another "+
			"container's, say what to expect with --cards or --device.", plural(len(hidden), "card"), hidden[0].Name, hidden[0].id.Rank)
	}
	if len(p.usable) == 2 && slices.ContainsFunc(r.Suspects, func(s Suspect) bool { return s.EitherEnd }) {
		r.note("With two cards, either end may be at fault. A third tells them apart.")
	}
}

// noteLimits says where a card was held to less than is usual.
func (p *plan) noteLimits(r *Report) {
	if p.MinBandwidth == 0 && slices.ContainsFunc(p.kinds, func(k *kind) bool { return k.emulated }) {
		r.note("The floor of a twentieth of the link rate does not apply to emulated cards.")
	}
	if at := slices.IndexFunc(p.usable, func(c *card) bool { return c.slowerByDesign }); at >= 0 {
		c := p.usable[at]
		r.note("Some positions are slower on every host, as that of %s of rank %d, at %d%% of the best. That is taken for the "+
			"hosts' design, and those cards were compared with each other.", c.Name, c.id.Rank, c.reference.percentOf(c.kind.reference()))
	}
}

// noteLapses lists the bad measurements that made no suspect.
func (p *plan) noteLapses(r *Report) {
	unfinished := 0
	var slow []*trial
	for _, t := range p.trials {
		switch {
		case t.unfinished():
			unfinished++
		case t.bad && t.complete() && t.cards[0].knownGood() && t.cards[1].knownGood():
			slow = append(slow, t)
		}
	}
	all := plural(len(p.trials), "measurement")
	if unfinished > 0 {
		r.note("%d of %s did not finish in %v, though nothing failed. Raise --timeout, or lower --message-size.", unfinished, all, p.roundLimit())
	}
	if len(slow) > 0 {
		t := slow[0]
		r.note("%d of %s fell short between cards that then did well in %d retests, as %s of rank %d with %s of rank %d: %s. "+
			"That is a busy host or the path between them.", len(slow), all, goodRetests,
			t.Ends[0].Device, t.Ends[0].Rank, t.Ends[1].Device, t.Ends[1].Rank, p.shortfall(t.cards[0], t).reason)
	}
}

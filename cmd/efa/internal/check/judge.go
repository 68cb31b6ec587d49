package check

import "slices"

const (
	// goodRetests in a row restore a card's good name after a bad trial.
	goodRetests = 3
	// proof is the weight of evidence that convicts a card which has never done well.
	proof = 3
)

// standing is what the trials so far say of a card.
type standing struct {
	reference      Rate // what --min-percent is a percentage of
	slowerByDesign bool
	component      *component

	// cleared means that some trial met its limits. A partner can only make a card look worse.
	cleared bool
	everBad bool
	streak  int // good retests since its last bad trial
	tries   int // retests that it had while it was not known to be good

	// accused means that it did badly with a card that was known to be good.
	accused bool
	// convicted means that it is at fault, and not just one of two that may be.
	convicted bool
	// doubts counts its bad trials that nothing explains.
	doubts int
}

func (c *card) knownGood() bool { return c.cleared && (!c.everBad || c.streak >= goodRetests) }

// assess judges every card afresh, since a new trial can change the meaning of the earlier ones.
func (p *plan) assess() {
	for _, c := range p.usable {
		c.standing = standing{}
	}
	for _, k := range p.kinds {
		p.setReferences(k)
	}
	for _, k := range p.kinds {
		if len(k.cards) == 1 {
			p.borrowReference(k.cards[0])
		}
	}
	for _, t := range p.trials {
		p.replay(t)
	}
	p.findComponents()
	for _, c := range p.usable {
		c.accused = slices.ContainsFunc(c.trials, func(t *trial) bool { return t.bad && !t.crosses() && t.partnerWasKnownGood(c) })
	}
	for _, c := range p.usable {
		c.convicted = c.everBad && c.provenBad() || p.isCutOff(c.component)
	}
	for _, c := range p.usable {
		c.doubts = len(c.unexplained())
	}
}

func (p *plan) replay(t *trial) {
	met := [2]bool{p.meets(t.cards[0], t), p.meets(t.cards[1], t)}
	t.bad = !met[0] && !met[1]
	t.knownGood = [2]bool{t.cards[0].knownGood(), t.cards[1].knownGood()}
	for side, c := range t.cards {
		if side == 1 && c == t.cards[0] {
			break
		}
		if t.retest && !t.knownGood[side] {
			c.tries++
		}
		c.cleared = c.cleared || met[side]
		if t.bad {
			c.everBad = true
			c.streak = 0
		} else if t.retest && met[side] {
			c.streak++
		}
	}
}

// provenBad needs a retest. The first rounds alone could have given c only partners that were bad
// just then.
func (c *card) provenBad() bool {
	var witnesses []*card
	first, retests := 0, 0
	for _, t := range c.trials {
		partner := t.partner(c)
		if !t.bad || t.crosses() || !partner.cleared {
			continue
		}
		if !partner.accused && !slices.Contains(witnesses, partner) {
			witnesses = append(witnesses, partner)
		}
		switch {
		case !t.retest:
			first = 1
		case t.partnerWasKnownGood(c):
			retests += 2
		case partner.steady():
			retests++
		}
	}
	if c.cleared {
		return c.accused && len(witnesses) >= 2
	}
	return first+retests >= proof
}

// steady reports whether c has done badly only with cards that have never done well.
func (c *card) steady() bool {
	return !slices.ContainsFunc(c.trials, func(t *trial) bool { return t.bad && !t.crosses() && t.partner(c).cleared })
}

// unexplained returns the bad trials that may be c's fault.
func (c *card) unexplained() (trials []*trial) {
	for _, t := range c.trials {
		partner := t.partner(c)
		switch {
		case !t.bad:
		case partner == c:
			trials = append(trials, t)
		case partner.convicted, c.cleared && (!partner.cleared || t.crosses()):
		default:
			trials = append(trials, t)
		}
	}
	return trials
}

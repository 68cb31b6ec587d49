package hand

import (
	"syscall"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/hand/internal/ring"
	"github.com/efa-go/verbs/internal/work"
)

// CQ is the polling end of a completion queue.
type CQ struct {
	ledgers    work.Ledgers
	ring       *ring.CQ // nil on the provider path
	provider   providerCQ
	raw        *verbs.CQ
	generation uint16
}

// Init readies c, in place, for the queue in cfg. Its error matches
// errors.ErrUnsupported.
func (c *CQ) Init(cfg *work.CQ) (err error) {
	*c = CQ{ledgers: work.NewLedgers(cfg.MaxQP), provider: newProviderCQ(cfg), raw: cfg.Raw}
	if cfg.Ring != nil {
		c.ring, err = ring.NewCQ(cfg, c.ledgers)
	}
	return err
}

// Attach has Poll enter the completions of one work queue in its ledger.
func (c *CQ) Attach(ledger *work.Ledger, dir work.Direction) {
	if c.ring != nil {
		c.generation++
		ring.IssueTickets(ledger, c.generation)
	}
	c.ledgers.Set(ledger.QPN, dir, ledger)
}

// Detach undoes Attach.
func (c *CQ) Detach(ledger *work.Ledger, dir work.Direction) { c.ledgers.Set(ledger.QPN, dir, nil) }

// Direct reports whether c is on the direct path.
func (c *CQ) Direct() bool { return c.ring != nil }

// Pull is Poll for a CQ that is known to be direct, and costs no call of its own.
func (c *CQ) Pull(dst []work.Completion) int { return c.ring.Poll(dst) }

// Poll reads up to len(dst) completions, which is not zero.
//
// libefa answers EINVAL, and drops the completion, when it meets one of a QP that
// is gone. Older releases then corrupt another QP if the same call had already
// read a completion, so while such completions may exist, read one at a time.
func (c *CQ) Poll(dst []work.Completion) (int, syscall.Errno) {
	if c.ring != nil {
		return c.ring.Poll(dst), 0
	}
	n := c.provider.poll(dst)
	if n < 0 {
		return 0, syscall.Errno(-n)
	}
	c.enter(dst[:n])
	return n, 0
}

// enter counts the completions that libefa read.
func (c *CQ) enter(wcs []work.Completion) {
	for i := 0; i < len(wcs); {
		wc := &wcs[i]
		i++
		if wc.Status == verbs.WCGeneralErr { // older releases know fewer of the device's errors
			wc.Status = work.Statuses[uint8(wc.VendorErr)]
		}
		dir := work.Sends
		if wc.Opcode&verbs.WCRecv != 0 {
			dir = work.Recvs
		}
		ledger := c.ledgers.Find(wc.QPN, dir)
		switch {
		case ledger == nil: // a QP made through Control
		case wc.Opcode != verbs.WCRecvRDMAWithImm:
			first := i - 1
			for i < len(wcs) && wcs[i].QPN == wc.QPN && wcs[i].Opcode == wc.Opcode && wcs[i].Status == verbs.WCSuccess {
				i++
			}
			ledger.Done += uint32(i - first)
		case ledger.Unsolicited && wc.ID == 0:
			// No receive was used. A CQ that lacks the flag's reader cannot say so itself.
			wc.Unsolicited = true
		default:
			ledger.Done++
		}
	}
}

// Arm asks for an event at the next completion.
func (c *CQ) Arm() error {
	if c.ring == nil {
		return verbs.ReqNotifyCQ(c.raw, 0)
	}
	c.ring.Arm()
	return nil
}

// CountEvent notes that an event of this CQ was read from its channel.
func (c *CQ) CountEvent() {
	if c.ring != nil {
		c.ring.CountEvent()
	}
}

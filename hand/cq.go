package hand

import (
	"syscall"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/hand/internal/ring"
	"github.com/efa-go/verbs/internal/work"
)

// CQ is the polling end of a completion queue.
type CQ struct {
	direct     bool
	ring       ring.CQ
	queues     work.QueueTable
	provider   providerCQ
	raw        *verbs.CQ
	generation uint16
	consumed   uint16 // the entries that libefa has read
	watched    *verbs.EFACQAttr
}

// Init readies c, in place, for the queue in cfg. Its error matches
// errors.ErrUnsupported.
func (c *CQ) Init(cfg *work.CQ) (err error) {
	*c = CQ{queues: work.NewQueueTable(cfg.MaxQP), provider: newProviderCQ(cfg), raw: cfg.Raw}
	c.direct = cfg.Ring != nil
	if c.direct {
		c.ring, err = ring.NewCQ(cfg, c.queues)
	}
	return err
}

func (c *CQ) attach(queue *work.Queue, dir work.Direction) {
	if c.direct {
		c.generation++
		queue.Pool = ring.NewIDPool(queue.Depth, c.generation)
	}
	c.queues.Set(queue.QPN, dir, queue)
}

// Poll reads up to len(dst) completions, which is not zero.
//
// libefa answers EINVAL, and drops the completion, when it meets one of a QP that
// is gone. Older releases then corrupt another QP if the same call had already
// read a completion, so while such completions may exist, read one at a time.
func (c *CQ) Poll(dst []work.Completion) (int, syscall.Errno) {
	if !c.direct {
		return c.pollProvider(dst)
	}
	if c.ring.Empty() {
		return 0, 0
	}
	n := c.ring.PollSends(dst)
	if n < len(dst) {
		n += c.ring.Poll(dst[n:])
	}
	return n, 0
}

// pollProvider has libefa read completions, and counts them in their queues.
func (c *CQ) pollProvider(dst []work.Completion) (int, syscall.Errno) {
	n := c.provider.poll(dst)
	if n < 0 {
		c.consumed++
		return 0, syscall.Errno(-n)
	}
	c.consumed += uint16(n)
	wcs := dst[:n]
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
		queue := c.queues.Find(wc.QPN, dir)
		switch {
		case queue == nil: // a QP made through Control
		case wc.Opcode != verbs.WCRecvRDMAWithImm:
			first := i - 1
			for i < len(wcs) && wcs[i].QPN == wc.QPN && wcs[i].Opcode == wc.Opcode && wcs[i].Status == verbs.WCSuccess {
				i++
			}
			queue.Limit += uint32(i - first)
		case queue.Unsolicited && wc.ID == 0:
			// No receive was used. libefa reports that only on a CQ that was made with Unsolicited.
			wc.Unsolicited = true
		default:
			queue.Limit++
		}
	}
	return n, 0
}

// MayHaveLost is a quick test of whether HasForeign or Lapped can be true.
func (c *CQ) MayHaveLost() bool { return c.ring.Foreign > 0 || c.watched != nil }

// HasForeign reports whether the direct path has dropped completions of a QP that is not
// attached. Only libefa knows their ids.
func (c *CQ) HasForeign() bool { return c.ring.Foreign > 0 }

// TakeForeign returns the number of those completions, and forgets them.
func (c *CQ) TakeForeign() int {
	count := c.ring.Foreign
	c.ring.Foreign = 0
	return count
}

// Watch lets Lapped read the CQ's ring, which must be its only one.
func (c *CQ) Watch(attr *verbs.EFACQAttr) { c.watched = attr }

// Lapped reports whether a watched ring is full or overrun. It is overrun if the next Poll finds nothing.
func (c *CQ) Lapped() bool {
	switch {
	case c.watched == nil:
		return false
	case c.direct:
		return ring.Lapped(c.watched, c.ring.Consumed())
	}
	return ring.Lapped(c.watched, c.consumed)
}

// Arm asks for an event at the next completion.
func (c *CQ) Arm() error {
	if !c.direct {
		return verbs.ReqNotifyCQ(c.raw, 0)
	}
	c.ring.Arm()
	return nil
}

// CountEvent notes that an event of this CQ was read from its channel.
func (c *CQ) CountEvent() {
	if c.direct {
		c.ring.CountEvent()
	}
}

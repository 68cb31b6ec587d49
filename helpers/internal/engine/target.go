package engine

import (
	"errors"
	"log/slog"
	"slices"
	"syscall"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/wire"
	"github.com/efa-go/verbs/internal/queuepair"
)

// maxOldTargets is how many fenced targets a card keeps.
const maxOldTargets = 8

// targets has the QPs that a card's peers read and write through. One command at a time
// uses it, without the Engine's lock.
type targets struct {
	live *efa.QP
	// old stay in ERR, oldest first, so that no other QP gets their numbers. A write to one may be in
	// the network even after its sender has learnt the next, and RDMA may not check the qkey.
	old []*efa.QP
}

func (t *targets) Close() error { return errors.Join(t.live.Close(), CloseAll(t.old)) }

// makeTarget gives up old targets if the device has no QP to spare.
func (c *card) makeTarget() (wire.QP, error) {
	t := &c.targets
	for {
		qp, err := queuepair.OpenOn(c.pd, c.receiver.CQ, efa.QPConfig{MaxSendWR: 1, MaxRecvWR: 1}, efa.PrepareConfig{})
		if err == nil {
			address, err := addressOf(qp)
			if err != nil {
				return 0, errors.Join(err, qp.Close())
			}
			t.live = qp
			if len(t.old) > maxOldTargets {
				_ = t.dropOldest() // the card's Close tries again, and reports it
			}
			return address, nil
		}
		if !errors.Is(err, syscall.ENOMEM) || len(t.old) == 0 || t.dropOldest() != nil {
			return 0, err
		}
	}
}

func (t *targets) dropOldest() error {
	err := t.old[0].Close()
	if err == nil {
		t.old = slices.Delete(t.old, 0, 1)
	}
	return err
}

// fence has the live target refuse every request, those in the network too.
func (t *targets) fence() error {
	err := t.live.Modify(efa.QPAttr{State: efa.QPStateErr}, efa.QPAttrState)
	if err != nil && !errors.Is(err, syscall.EIO) { // a card that has been removed writes nothing
		return err
	}
	t.old = append(t.old, t.live)
	t.live = nil
	return nil
}

// fencer is an Engine as protocol.Cards.
type fencer Engine

func (f *fencer) Fence(index int) {
	e, c := (*Engine)(f), f.cards[index]
	e.command(func() {
		err := c.targets.fence()
		e.mu.Lock()
		defer e.unlock()
		device := slog.String("device", c.dev.Name())
		if err == nil {
			c.counts[Fences]++
			e.gpus.written(1 << index) // by the writes that it cut short
			e.log(slog.LevelInfo, "efa: device is fenced", device)
		} else {
			e.log(slog.LevelError, "efa: device refused a fence", device, slog.Any("error", err))
		}
		e.host.Fenced(index, err)
		e.startTimer()
	})
}

func (f *fencer) MakeTarget(index int) {
	e, c := (*Engine)(f), f.cards[index]
	e.command(func() {
		target, err := c.makeTarget()
		e.mu.Lock()
		defer e.unlock()
		if err != nil {
			e.log(slog.LevelError, "efa: device takes no reads or writes", slog.String("device", c.dev.Name()), slog.Any("error", err))
		}
		e.host.Made(index, target, err)
	})
}

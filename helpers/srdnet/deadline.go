package srdnet

import (
	"sync"
	"time"
)

// deadline ends the waits on one sync.Cond, whose lock guards it.
type deadline struct {
	at    time.Time
	timer *time.Timer
}

// set takes the zero time for no deadline.
func (d *deadline) set(at time.Time, cond *sync.Cond) {
	if at.IsZero() {
		d.stop()
		return
	}
	now := time.Now()
	left := max(at.Sub(now), 0)
	d.at = now.Add(left) // on the monotonic clock, as the timer is
	if d.timer == nil {
		d.timer = time.AfterFunc(left, func() { wake(cond) })
	} else {
		d.timer.Reset(left)
	}
}

func (d *deadline) stop() {
	d.at = time.Time{}
	if d.timer != nil {
		d.timer.Stop()
	}
}

func (d *deadline) passed() bool { return !d.at.IsZero() && time.Until(d.at) <= 0 }

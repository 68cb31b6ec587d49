package doctor

import (
	"context"
	"errors"
	"slices"

	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
	"github.com/efa-go/verbs/cmd/efa/internal/perf"
	"github.com/efa-go/verbs/efa"
)

// A link keeps late writes out of memory with a fence: it moves the QP that they are addressed to
// into the ERR state. No document says that firmware honours that, so these checks try it.
const (
	fenceCheck = "fence"
	qkeyCheck  = "qkey"

	// A write that slips past a fence is a matter of timing, so one try is too few.
	fenceTries = 4
)

// checkFences follows moveData, and needs its RDMA write to have worked.
func (e *examination) checkFences(ctx context.Context, d inventory.Device) {
	if e.NoFence {
		return
	}
	fence := Check{Name: fenceCheck, Device: d.Name}
	qkey := Check{Name: qkeyCheck, Device: d.Name}
	if reason := e.whyNoWrites(d); reason != "" {
		e.add(fence.found(Skip, "%s", reason), qkey.found(Skip, "%s", reason))
		return
	}
	e.add(e.tryOn(ctx, fence, tryFences))
	e.add(e.tryOn(ctx, qkey, tryWrongQKey))
}

// whyNoWrites returns "" if d has passed the check of RDMA write.
func (e *examination) whyNoWrites(d inventory.Device) string {
	e.mu.Lock()
	defer e.mu.Unlock()
	at := slices.IndexFunc(e.report.Checks, func(c Check) bool { return c.Device == d.Name && c.Name == string(perf.Write) })
	switch write := e.report.Checks[at]; write.Status {
	case OK:
		return ""
	case Skip:
		return write.Detail
	default:
		return "not tried, as it needs a working RDMA write"
	}
}

// trial fills in a check. An error means that it reached no verdict.
type trial func(context.Context, *writeStream, Check) (Check, error)

// tryOn runs a trial on the check's device.
func (e *examination) tryOn(ctx context.Context, c Check, try trial) Check {
	s := &writeStream{stall: e.stall(), fence: (*writeStream).fenceAndRefill}
	verdict := c
	err := s.open(c.Device)
	if err == nil {
		verdict, err = try(ctx, s, c)
	}
	err = errors.Join(err, s.close())
	switch {
	case err == nil:
		return verdict
	case ctx.Err() != nil:
		return c.because(Unfinished, context.Cause(ctx))
	case errors.Is(err, perf.ErrBusy):
		return c.found(Warn, "not tried, as the device is busy: %s", c.because(Warn, err).Detail)
	case errors.Is(err, errNoAnswer):
		return c.found(Fail, "a write got no answer within %v; see the kernel's log", s.stall)
	default:
		return c.because(Fail, err)
	}
}

func tryFences(ctx context.Context, s *writeStream, c Check) (Check, error) {
	const consequence = "so a late write can reach memory that a link has released. Do not reuse memory " +
		"before its Region is closed, and report this with the output of efa doctor --json"
	for range fenceTries {
		if err := s.newTarget(); err != nil {
			return c, err
		}
		if err := s.fenceInMidStream(ctx); err != nil {
			return c, err
		}
		wc, err := s.writeOnce(ctx, s.dest)
		if err != nil {
			return c, err
		}
		if wc.Status == efa.WCSuccess {
			return c.found(Fail, "a QP in ERR accepted a write, %s", consequence), nil
		}
		if changed := s.changedBytes(); changed > 0 {
			return c.found(Fail, "%d bytes arrived after the QP had moved to ERR, %s", changed, consequence), nil
		}
	}
	return c.found(OK, "no byte arrived after any of %d fences in mid-stream", fenceTries), nil
}

func tryWrongQKey(ctx context.Context, s *writeStream, c Check) (Check, error) {
	if err := s.newTarget(); err != nil {
		return c, err
	}
	s.refill()
	wrong := s.dest
	wrong.QKey ^= 1
	wc, err := s.writeOnce(ctx, wrong)
	dropped := errors.Is(err, errNoAnswer)
	if err != nil && !dropped {
		return c, err
	}
	switch {
	case s.changedBytes() > 0:
		return c.found(Warn, "a write with a wrong qkey is accepted. A fence holds while its QP stays open, "+
			"but not once a new QP has its number; keep QPs to spare on the device"), nil
	case dropped:
		return c.found(OK, "a write with a wrong qkey is dropped, with no answer within %v", s.stall), nil
	case wc.Status == efa.WCSuccess:
		return c.found(Warn, "a write with a wrong qkey is dropped, but completes with success"), nil
	default:
		return c.found(OK, "a write with a wrong qkey is refused, with vendor error %d", wc.VendorErr), nil
	}
}

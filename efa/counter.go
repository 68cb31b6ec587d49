package efa

import (
	"errors"
	"syscall"

	"github.com/efa-go/verbs"
)

// CompCounter counts the completed and the failed operations of the QPs that it is
// attached to (struct ibv_comp_cntr). It can count a peer's RDMA reads and writes,
// which leave no completion.
type CompCounter struct {
	res resource
	raw *verbs.CompCntr
	ctx *Context
}

// CompCounts are a counter's two values.
type CompCounts struct{ Completed, Failed uint64 }

// CompCounterCaps is what a device's counters can do (struct ibv_comp_cntr_caps).
type CompCounterCaps struct {
	MaxValue    uint64
	MaxCounters int
	Ops         CounterOps
}

func (c CompCounterCaps) String() string { return describe(c) }

// QueryCompCounterCaps describes the device's counters (ibv_query_comp_cntr_caps).
func (c *Context) QueryCompCounterCaps() (CompCounterCaps, error) {
	const op = "query completion counters"
	c = orClosed(c)
	return query(&c.res, op, func() (CompCounterCaps, error) {
		var caps verbs.CompCntrCaps
		err := c.requireAll(op, need{true, &featureCounters})
		if err == nil {
			err = verbs.QueryCompCntrCaps(c.raw, &caps)
		}
		return CompCounterCaps{MaxValue: caps.MaxValue, MaxCounters: int(caps.MaxCounters), Ops: caps.SupportedQPAttachOps}, err
	})
}

// CreateCompCounter makes a counter at zero (ibv_create_comp_cntr).
func (c *Context) CreateCompCounter() (*CompCounter, error) {
	counter := &CompCounter{ctx: orClosed(c)}
	err := counter.res.create(opCreateCounter, "completion counter", []*resource{&counter.ctx.res}, func() (err error) {
		err = c.requireAll(opCreateCounter, need{true, &featureCounters})
		if err == nil {
			counter.raw, err = verbs.CreateCompCntr(c.raw, &verbs.CompCntrInitAttr{Type: verbs.CompCntrTypeWRs})
		}
		if errors.Is(err, syscall.ENOMEM) {
			caps, _ := c.QueryCompCounterCaps() // a device that makes counters describes them
			return atLimit(opCreateCounter, err, caps.MaxCounters, "completion counter")
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return counter, nil
}

// AttachCompCounter has counter count ops on qp, which must be in RESET or INIT
// (ibv_qp_attach_comp_cntr). An operation takes one counter, until the QP closes.
func (qp *QP) AttachCompCounter(counter *CompCounter, ops CounterOps) error {
	counter = orClosed(counter)
	return qp.change(opAttachCounter, func() error {
		if err := qp.ctx.owns(opAttachCounter, "the counter", counter.ctx); err != nil {
			return err
		}
		return qp.res.dependOn(opAttachCounter, &counter.res, func() error {
			return verbs.QPAttachCompCntr(qp.raw, counter.raw, &verbs.QPAttachCompCntrAttr{OpMask: ops})
		})
	})
}

// Context returns the device that c was made on.
func (c *CompCounter) Context() *Context { return orClosed(c).ctx }

// Read returns the counts so far (ibv_read_comp_cntr, ibv_read_err_comp_cntr).
func (c *CompCounter) Read() (CompCounts, error) {
	c = orClosed(c)
	return query(&c.res, "read completion counter", func() (counts CompCounts, err error) {
		err = verbs.ReadCompCntr(c.raw, &counts.Completed)
		if err == nil {
			err = verbs.ReadErrCompCntr(c.raw, &counts.Failed)
		}
		return counts, err
	})
}

// Set replaces both counts (ibv_set_comp_cntr, ibv_set_err_comp_cntr).
func (c *CompCounter) Set(counts CompCounts) error {
	return c.update("set completion counter", counts, verbs.SetCompCntr, verbs.SetErrCompCntr)
}

// Add adds to both counts (ibv_inc_comp_cntr, ibv_inc_err_comp_cntr).
func (c *CompCounter) Add(counts CompCounts) error {
	return c.update("add to completion counter", counts, verbs.IncCompCntr, verbs.IncErrCompCntr)
}

func (c *CompCounter) update(op string, counts CompCounts, completed, failures func(*verbs.CompCntr, uint64) error) error {
	c = orClosed(c)
	return failed(op, c.res.use(op, func() error {
		if err := completed(c.raw, counts.Completed); err != nil {
			return err
		}
		return failures(c.raw, counts.Failed)
	}))
}

// Control runs f on the raw counter, and holds off Close meanwhile.
func (c *CompCounter) Control(f func(*verbs.CompCntr) error) error {
	c = orClosed(c)
	return control(&c.res, c.raw, f)
}

// Close frees the counter (ibv_destroy_comp_cntr), once its QPs are closed.
func (c *CompCounter) Close() error {
	c = orClosed(c)
	return c.res.close(func() error { return c.ctx.unlessLost(verbs.DestroyCompCntr(c.raw)) })
}

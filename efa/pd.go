package efa

import "github.com/efa-go/verbs"

// PD is a protection domain (struct ibv_pd): a QP can use only the regions and
// address handles of its own.
type PD struct {
	res resource
	raw *verbs.PD
	ctx *Context
	ahs map[GID]*sharedAH // under Context.addressing
}

// AllocPD makes a protection domain (ibv_alloc_pd).
func (c *Context) AllocPD() (*PD, error) {
	pd := &PD{ctx: orClosed(c), ahs: map[GID]*sharedAH{}}
	err := pd.res.create(opAllocPD, "PD", []*resource{&pd.ctx.res}, func() (err error) {
		pd.raw, err = verbs.AllocPD(pd.ctx.raw)
		return atLimit(opAllocPD, err, pd.ctx.attr.MaxPD, "PD")
	})
	if err != nil {
		return nil, err
	}
	return pd, nil
}

// qps yields the domain's open QPs.
func (pd *PD) qps(yield func(*QP) bool) {
	for qp := range pd.ctx.qps.all {
		if qp.rules.pd == pd && !yield(qp) {
			return
		}
	}
}

// Context returns the device that pd was made on.
func (pd *PD) Context() *Context { return orClosed(pd).ctx }

// Control runs f on the raw PD, and holds off Close meanwhile.
func (pd *PD) Control(f func(*verbs.PD) error) error {
	pd = orClosed(pd)
	return control(&pd.res, pd.raw, f)
}

// Close frees the domain (ibv_dealloc_pd), once its MRs, AHs and QPs are closed.
func (pd *PD) Close() error {
	pd = orClosed(pd)
	return pd.res.close(func() error { return pd.ctx.unlessLost(verbs.DeallocPD(pd.raw)) })
}

//go:build linux && cgo

package conformance

import (
	"fmt"

	"github.com/efa-go/verbs"
)

func (d *device) ahAttr() verbs.AHAttr {
	return verbs.AHAttr{GRH: verbs.GlobalRoute{DGID: d.gid}, IsGlobal: 1, PortNum: 1}
}

func (d *device) resolve(peer *device) *verbs.AH {
	attr := peer.ahAttr()
	return must(verbs.CreateAH(d.pd, &attr))
}

func (d *device) addressHandles(peer *device) {
	for _, c := range []struct {
		name string
		edit func(*verbs.AHAttr)
	}{
		{"a peer", func(*verbs.AHAttr) {}},
		{"itself", func(a *verbs.AHAttr) { a.GRH.DGID = d.gid }},
		{"an unknown GID", func(a *verbs.AHAttr) { a.GRH.DGID.Raw()[14] = 0xff }},
		{"a GID of zeros", func(a *verbs.AHAttr) { a.GRH.DGID = verbs.GID{} }},
		{"no GRH", func(a *verbs.AHAttr) { a.IsGlobal = 0 }},
		{"port 0", func(a *verbs.AHAttr) { a.PortNum = 0 }},
		{"port 2", func(a *verbs.AHAttr) { a.PortNum = 2 }},
		{"source GID 1", func(a *verbs.AHAttr) { a.GRH.SGIDIndex = 1 }},
		{"InfiniBand's fields", func(a *verbs.AHAttr) {
			a.DLID = 9
			a.SL = 3
			a.StaticRate = 2
			a.GRH.HopLimit = 64
		}},
	} {
		attr := peer.ahAttr()
		c.edit(&attr)
		d.call(madeAH(verbs.CreateAH(d.pd, &attr)), "create an AH with %s", c.name)
	}
}

func (d *device) createEachCQ() {
	for _, entries := range []int32{-1, 0, 1, 100, 32768, 32769} {
		cq, err := verbs.CreateCQ(d.ctx, entries, nil, nil, 0)
		if err == nil {
			d.note(fmt.Sprint(cq.CQE), "entries of a CQ of %d", entries)
		}
		d.call(madeCQ(cq, err), "create a CQ of %d", entries)
	}
	channel := must(verbs.CreateCompChannel(d.ctx))
	for name, vector := range sorted(map[string]int32{"last": d.ctx.NumCompVectors - 1, "next": d.ctx.NumCompVectors, "negative": -1}) {
		d.call(madeCQ(verbs.CreateCQ(d.ctx, 1, nil, channel, vector)), "create a CQ on the %s vector", name)
	}
	for name, fd := range sorted(map[string]int32{"closed": 1000, "async events'": d.ctx.AsyncFD, "standard output's": 1}) {
		d.call(madeCQ(verbs.CreateCQ(d.ctx, 1, nil, &verbs.CompChannel{Context: d.ctx, FD: fd}, 0)), "create a CQ whose channel is the %s file", name)
	}
	other := must(verbs.OpenDevice(d.ctx.Device))
	d.call(madeCQ(verbs.CreateCQ(other, 1, nil, channel, 0)), "create a CQ on another context's channel")
	check(verbs.CloseDevice(other))
	check(verbs.DestroyCompChannel(channel))

	madeCQEx := made(func(cq *verbs.CQEx) error { return verbs.DestroyCQ(verbs.CQExToCQ(cq)) })
	for _, flags := range []verbs.CreateCQAttrFlags{0, verbs.CreateCQAttrSingleThreaded, verbs.CreateCQAttrIgnoreOverrun} {
		d.call(madeCQEx(verbs.CreateCQEx(d.ctx, &verbs.CQInitAttrEx{CQE: 1, CompMask: verbs.CQInitAttrMaskFlags, Flags: flags})), "create a CQ with flags %d", flags)
	}
	for _, flags := range []verbs.EFAWCFlags{verbs.EFAWCExWithSGID, verbs.EFAWCExWithIsUnsolicited} {
		efa := verbs.EFACQInitAttr{WCFlags: flags}
		d.call(madeCQEx(verbs.EFACreateCQ(d.ctx, &verbs.CQInitAttrEx{CQE: 1}, &efa, sizeOf(&efa))), "create a CQ with EFA's fields %d", flags)
	}
	d.call(made(verbs.DestroyCompCntr)(verbs.CreateCompCntr(d.ctx, new(verbs.CompCntrInitAttr))), "create a completion counter")
}

// lifetimes destroys what is in use, and names objects by handles that are wrong.
func (d *device) lifetimes() {
	const noSuchHandle = 9999
	mem, attr := anonymous(page), d.ahAttr()
	pd := must(verbs.AllocPD(d.ctx))
	mr := must(verbs.RegMR(pd, addressOf(mem), page, 0))
	d.call(verbs.DeallocPD(pd), "free a PD that has an MR")
	check(verbs.DeregMR(mr))
	ah := must(verbs.CreateAH(pd, &attr))
	d.call(verbs.DeallocPD(pd), "free a PD that has an AH")
	check(verbs.DestroyAH(ah))
	qp := must(d.createQP(func(c *qpConfig) { c.PD = pd }))
	d.call(verbs.DeallocPD(pd), "free a PD that has a QP")
	// Before release 48, libefa frees a queue's memory even if the kernel refuses.
	keepsQueues := release() >= 48
	if keepsQueues {
		d.call(verbs.DestroyCQ(d.cq), "destroy a CQ that has a QP")
	}

	mr, ah = must(verbs.RegMR(pd, addressOf(mem), page, 0)), must(verbs.CreateAH(pd, &attr))
	for _, c := range []struct {
		name   string
		handle *uint32
		call   func() error
	}{
		{"free a PD", &pd.Handle, func() error { return verbs.DeallocPD(pd) }},
		{"deregister an MR", &mr.Handle, func() error { return verbs.DeregMR(mr) }},
		{"destroy an AH", &ah.Handle, func() error { return verbs.DestroyAH(ah) }},
		{"destroy a QP", &qp.Handle, func() error { return verbs.DestroyQP(qp) }},
		{"modify a QP", &qp.Handle, func() error { return verbs.ModifyQP(qp, new(verbs.QPAttr), verbs.QPAttrState) }},
		{"query a QP", &qp.Handle, func() error { return verbs.QueryQP(qp, new(verbs.QPAttr), 0, new(verbs.QPInitAttr)) }},
		{"register in a PD", &pd.Handle, func() error { return madeMR(verbs.RegMR(pd, addressOf(mem), page, 0)) }},
		{"create an AH in a PD", &pd.Handle, func() error { return madeAH(verbs.CreateAH(pd, &attr)) }},
		{"create a QP in a PD", &pd.Handle, func() error { return madeQP(d.createQP(func(c *qpConfig) { c.PD = pd })) }},
	} {
		if c.name == "destroy a QP" && !keepsQueues {
			continue
		}
		right := *c.handle
		for name, wrong := range sorted(map[string]uint32{"nothing": noSuchHandle, "a CQ": d.cq.Handle}) {
			*c.handle = wrong
			d.call(c.call(), "%s whose handle is of %s", c.name, name)
		}
		*c.handle = right
	}
	check(verbs.DeregMR(mr))
	check(verbs.DestroyAH(ah))
	check(verbs.DestroyQP(qp))
	d.call(verbs.DeallocPD(pd), "free a PD that has nothing")
}

func (d *device) unsupportedVerbs() {
	mr := must(d.register(anonymous(page), 0))
	d.call(errOf(verbs.CreateSRQ(d.pd, new(verbs.SRQInitAttr))), "create an SRQ")
	d.call(errOf(verbs.AllocMW(d.pd, verbs.MWType1)), "allocate a window")
	d.call(verbs.ResizeCQ(d.cq, 512), "resize a CQ")
	d.call(errOf(verbs.ReregMR(mr, verbs.ReregMRChangeAccess, nil, 0, 0, verbs.AccessLocalWrite)), "change an MR")
	check(verbs.DeregMR(mr))
}

// exhaustion counts what a second context can make, which closing it must free.
func (d *device) exhaustion() {
	for round := range 2 {
		ctx := must(verbs.OpenDevice(d.ctx.Device))
		n, err := 0, error(nil)
		for ; err == nil; n++ {
			_, err = verbs.AllocPD(ctx)
		}
		d.note(fmt.Sprint(outcome(err), " at ", n), "allocate PDs without end, round %d", round)
		check(verbs.CloseDevice(ctx))
	}
}

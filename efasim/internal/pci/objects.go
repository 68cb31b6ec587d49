//go:build linux

package pci

import (
	"math"
	"syscall"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim/internal/model"
)

// allocUAR gives a process a user access region. It is only a number here, since each queue's
// doorbells have a page of their own.
func (f *Function) allocUAR(commandHeader) (uint16, error) {
	uar, ok := f.uars.take(model.MaxContexts)
	if !ok {
		return 0, syscall.ENOMEM
	}
	return uint16(uar), nil
}

func (f *Function) freeUAR(c numberCommand) (none, error) {
	if !f.uars.inUse(slot(c.Num)) {
		return none{}, syscall.EINVAL
	}
	f.uars.free(slot(c.Num))
	return none{}, nil
}

func (f *Function) allocPD(commandHeader) (uint16, error) { return f.card.AllocPD() }

func (f *Function) freePD(c numberCommand) (none, error) { return none{}, f.card.FreePD(c.Num) }

func (f *Function) createAH(c createAHCommand) (uint16, error) { return f.card.CreateAH(c.PD, c.GID) }

func (f *Function) destroyAH(c destroyAHCommand) (none, error) {
	return none{}, f.card.DestroyAH(c.PD, c.Num)
}

func (f *Function) regMR(c regMRCommand) (regMRAnswer, error) {
	memory := &pageList{ram: &f.guest.Memory, pageSize: 1 << c.PageShift}
	if memory.pageSize&model.PageSizes == 0 {
		return regMRAnswer{}, syscall.EINVAL
	}
	memory.start = c.IOVA % memory.pageSize
	mr := model.RegionConfig{Memory: memory, IOVA: c.IOVA, Length: c.Length, PageSize: memory.pageSize, Access: verbs.AccessFlags(c.Access)}
	// Register before reading the page list, so that the card's limits bound its length.
	key, err := f.card.Register(c.PD, mr)
	if err != nil {
		return regMRAnswer{}, err
	}
	var ok bool
	if memory.pages, ok = readPageList(memory.ram, &c, mr.Pages()); !ok {
		_ = f.card.Deregister(key) // it is there
		return regMRAnswer{}, syscall.EINVAL
	}
	return regMRAnswer{LKey: key, RKey: key}, nil
}

func (f *Function) deregMR(c handleCommand) (none, error) { return none{}, f.card.Deregister(c.Handle) }

func (f *Function) createCQ(c createCQCommand) (answer createCQAnswer, err error) {
	config := model.CQConfig{
		Depth: uint64(c.Depth), EntrySize: uint64(c.Entry&entryWordsMask) * registerSize,
		SubCQs: int(c.SubCQs), SenderGID: c.Entry&entrySenderGID != 0,
	}
	entries, ok := f.ring(c.Addr, config.Bytes())
	events := f.eventQueue(c.EventQueue)
	if !ok || !f.uars.inUse(slot(c.UAR)) || c.Mode&^modeInterrupts != 0 || c.Mode != 0 && events == nil {
		return answer, syscall.EINVAL
	}
	doorbell, page, ok := f.doorbells.takeZeroed(registerSize)
	if !ok {
		return answer, syscall.ENOMEM
	}
	if c.Mode == modeInterrupts {
		config.OnEvent = events.post
	}
	num, err := f.card.CreateCQ(config, entries, word(page))
	if err != nil {
		f.doorbells.free(doorbell)
		return answer, err
	}
	f.cqDoorbells[num] = doorbell
	return createCQAnswer{Num: num, Depth: c.Depth, Doorbell: f.doorbells.offset(doorbell), HasDoorbell: f.card.Profile().Notifications}, nil
}

func (f *Function) destroyCQ(c numberCommand) (none, error) {
	err := f.card.DestroyCQ(c.Num)
	if err == nil {
		f.doorbells.free(f.cqDoorbells[c.Num])
		delete(f.cqDoorbells, c.Num)
	}
	return none{}, err
}

// qpPlace is a QP's share of the BARs.
type qpPlace struct{ sendRing, doorbells slot }

const rqDoorbellOffset = 64 // a cache line after the SQ's

func (f *Function) createQP(c createQPCommand) (answer createQPAnswer, err error) {
	rq, ok := f.ring(c.RQAddr, uint64(c.RQBytes))
	if !ok || !f.uars.inUse(slot(c.UAR)) || c.Type != typeUD && c.Type != typeSRD || c.Flags&^qpUnsolicited != 0 ||
		max(c.SendCQ, c.RecvCQ) > math.MaxUint16 || c.SQBytes > f.card.MaxSQBytes() {
		return answer, syscall.EINVAL
	}
	place, rings, err := f.placeQP(c.SQBytes)
	if err != nil {
		return answer, err
	}
	rings.RQ = rq
	made, err := f.card.CreateQP(c.PD, uint16(c.SendCQ), uint16(c.RecvCQ), model.QPConfig{
		UD: c.Type == typeUD, Unsolicited: c.Flags&qpUnsolicited != 0,
		SQDepth: c.SQDepth, SQBytes: c.SQBytes, RQDepth: c.RQDepth, RQBytes: c.RQBytes,
	}, rings)
	if err != nil {
		f.freeQPPlace(place)
		return answer, err
	}
	f.qps[made.Num] = place
	doorbells := f.doorbells.offset(place.doorbells)
	return createQPAnswer{
		Handle: uint32(made.Num), Num: made.Num, SendSubCQ: made.SendSubCQ, RecvSubCQ: made.RecvSubCQ,
		SQDoorbell: doorbells, RQDoorbell: doorbells + rqDoorbellOffset, SQRing: f.sendRings.offset(place.sendRing),
	}, nil
}

func (f *Function) placeQP(sqBytes uint32) (qpPlace, model.QPRings, error) {
	sendRing, sq, ok := f.sendRings.takeZeroed(int(sqBytes))
	if !ok {
		return qpPlace{}, model.QPRings{}, syscall.ENOMEM
	}
	doorbells, page, ok := f.doorbells.takeZeroed(rqDoorbellOffset + registerSize)
	if !ok {
		f.sendRings.free(sendRing)
		return qpPlace{}, model.QPRings{}, syscall.ENOMEM
	}
	return qpPlace{sendRing, doorbells}, model.QPRings{SQ: sq, SQDoorbell: word(page), RQDoorbell: word(page[rqDoorbellOffset:])}, nil
}

func (f *Function) freeQPPlace(place qpPlace) {
	f.sendRings.free(place.sendRing)
	f.doorbells.free(place.doorbells)
}

func (f *Function) destroyQP(c handleCommand) (none, error) {
	err := f.card.DestroyQP(c.Handle)
	if err == nil {
		f.freeQPPlace(f.qps[uint16(c.Handle)])
		delete(f.qps, uint16(c.Handle))
	}
	return none{}, err
}

// modifyBits gives the attribute that each bit of a modify command's mask stands for.
var modifyBits = [...]verbs.QPAttrMask{
	verbs.QPAttrState, verbs.QPAttrCurState, verbs.QPAttrQKey, verbs.QPAttrSQPSN, verbs.QPAttrEnSQDAsyncNotify, verbs.QPAttrRNRRetry,
}

func (f *Function) modifyQP(c modifyQPCommand) (none, error) {
	if c.Mask>>len(modifyBits) != 0 {
		return none{}, syscall.EINVAL
	}
	change := model.QPChange{
		From:   verbs.QPState(c.CurState),
		QPAttr: model.QPAttr{State: verbs.QPState(c.State), QKey: c.QKey, PSN: c.PSN, RNRRetry: c.RNRRetry},
	}
	for bit, attr := range modifyBits {
		if c.Mask>>bit&1 != 0 {
			change.Mask |= attr
		}
	}
	return none{}, f.card.ModifyQP(c.Handle, change)
}

func (f *Function) queryQP(c handleCommand) (queryQPAnswer, error) {
	attr, draining, err := f.card.QueryQP(c.Handle)
	return queryQPAnswer{State: uint32(attr.State), QKey: attr.QKey, PSN: attr.PSN, Draining: draining, RNRRetry: attr.RNRRetry}, err
}

func (f *Function) getStats(c statsCommand) ([]uint64, error) {
	if c.Scope != 0 { // of one QP, which the driver never asks for
		return nil, syscall.EOPNOTSUPP
	}
	return f.card.PortStats(c.Group)
}

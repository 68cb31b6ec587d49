package srdnet

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"syscall"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/queuepair"
)

const (
	// With messages of 8,928 bytes, these fit the usual locked-memory limit of 8 MiB.
	sendDepth = 512
	recvDepth = 256

	bufferAlignment = 128
	// rnrRetries is finite so that a send to a stopped process fails, and frees its buffer.
	rnrRetries = 3
)

// device holds an Endpoint's verbs objects: one QP and its CQ, and one region that is cut
// into a buffer for each receive and each send. A request's id is its index in recvs or sends.
type device struct {
	queuepair.Pair
	ctx *efa.Context
	pd  *efa.PD
	mr  *efa.MR

	id           endpointID
	maxMessage   int
	recvs, sends []buffer
}

// buffer is registered memory for one message.
type buffer struct {
	bytes []byte
	sge   efa.SGE
}

// open creates the objects. Even if it fails, close must free those that it made.
func (d *device) open(cfg Config) (err error) {
	if d.ctx, err = efa.Open(cfg.Device); err != nil {
		return err
	}
	attr, attrErr := d.ctx.QueryDevice()
	efaAttr, efaErr := d.ctx.QueryEFADevice()
	port, portErr := d.ctx.QueryPort(1)
	gid, gidErr := d.ctx.QueryGID(1, 0)
	if err := errors.Join(attrErr, efaErr, portErr, gidErr); err != nil {
		return err
	}
	d.maxMessage = min(port.MaxMsgSize, math.MaxUint16)
	if d.maxMessage <= headerSize {
		return &efa.Error{Op: opOpen, Errno: syscall.EOPNOTSUPP,
			Cause: fmt.Sprintf("device %s sends at most %d bytes, and a stream needs more than %d", d.ctx.Name(), d.maxMessage, headerSize)}
	}
	sends := min(sendDepth, efaAttr.MaxSQWR, attr.MaxQPWR, attr.MaxCQE/2)
	recvs := min(recvDepth, efaAttr.MaxRQWR, attr.MaxCQE/2)
	if d.pd, err = d.ctx.AllocPD(); err != nil {
		return err
	}
	d.id = endpointID{gid: gid, instance: rand.Uint64() | 1} // Prepare would replace a qkey of 0
	d.Pair, err = queuepair.Open(d.pd, queuepair.Config{
		QP:      efa.QPConfig{MaxSendWR: sends, MaxRecvWR: recvs, SendOps: efa.SendOpSend},
		Prepare: efa.PrepareConfig{QKey: d.id.qkey(), RNRRetry: efa.RNRRetries(rnrRetries)},
		Direct:  cfg.Direct,
	})
	if err != nil {
		return err
	}
	d.id.qpn = d.QP.Num()
	if err := d.createBuffers(sends, recvs); err != nil {
		return err
	}
	wrs := make([]efa.RecvWR, recvs)
	for i, b := range d.recvs {
		wrs[i] = efa.Recv(uint64(i), b.sge)
	}
	return d.QP.PostRecv(wrs...)
}

func (d *device) createBuffers(sends, recvs int) (err error) {
	stride := (d.maxMessage + bufferAlignment - 1) / bufferAlignment * bufferAlignment
	all := make([]buffer, sends+recvs)
	memory := make([]byte, len(all)*stride)
	if d.mr, err = d.pd.RegMR(memory, efa.AccessLocalWrite); err != nil {
		return err
	}
	for i := range all {
		all[i].bytes = memory[i*stride:][:d.maxMessage]
		if all[i].sge, err = d.mr.SGE(i*stride, d.maxMessage); err != nil {
			return err
		}
	}
	d.sends = all[:sends]
	d.recvs = all[sends:]
	return nil
}

// close frees the objects. The address handles must be closed first. The QP goes before the
// region, which the card will not deregister while a posted receive names it.
func (d *device) close() error {
	return errors.Join(d.QP.Close(), d.CQ.Close(), d.mr.Close(), d.pd.Close(), d.ctx.Close())
}

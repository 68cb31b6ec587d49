//go:build linux

package model

import (
	"encoding/binary"
	"io"
	"os"
	"sync/atomic"
	"syscall"

	"github.com/efa-go/verbs/efasim/internal/abi"
	"github.com/efa-go/verbs/efasim/internal/spec"
)

type userCQ struct {
	eventSource
	num     uint16
	mapping mapping  // the entries, then a page for the doorbell
	dmabuf  *os.File // instead of mapping
	channel *eventPipe
	sent    uint32 // events
}

func (c *command) createCQ() error {
	q := &userCQ{eventSource: eventSource{ctx: c.context, userHandle: c.Value(abi.AttrCQUserHandle)}}
	config, err := c.checkCQ(q)
	if err != nil {
		return err
	}
	resp, doorbell, err := c.placeCQ(q, &config)
	if err != nil {
		return err
	}
	if q.num, err = c.CreateCQ(config, q.mapping.mem, doorbell); err != nil {
		q.freeMemory()
		return err
	}
	resp.Num = q.num
	c.notef(" %d of %d entries", q.num, config.Depth)
	c.SetHandle(abi.AttrCQHandle, c.add(q))
	c.Out(abi.AttrCQGranted, uint32(config.Depth))
	c.Out(abi.AttrDriverOut, resp)
	return nil
}

func (c *command) checkCQ(q *userCQ) (config CQConfig, err error) {
	var req abi.EFACreateCQ
	c.DriverIn(&req, abi.EFACreateCQMin)
	config = CQConfig{
		Depth: c.Value(abi.AttrCQEntries), EntrySize: uint64(req.EntrySize), SubCQs: int(req.SubCQs),
		SenderGID: req.Flags&abi.CQWithSenderGID != 0, OnAsyncEvent: q.raise,
	}
	switch {
	case c.Value(abi.AttrCQVector) >= uint64(c.dev.vectors()), c.Err() != nil:
		return config, syscall.EINVAL
	case c.Has(abi.AttrCQFlags) && c.Value(abi.AttrCQFlags) != 0, c.Has(abi.AttrCQBufferAddr):
		return config, syscall.EOPNOTSUPP
	case c.dev.checkCQ(&config) != nil, req.Mask != 0, req.Reserved != [5]byte{}:
		return config, syscall.EINVAL
	case req.Flags&abi.CQWithChannel == 0 || !c.Has(abi.AttrCQChannel):
		return config, nil
	}
	config.OnEvent = func(uint16) { q.sent += q.channel.send(binary.LittleEndian.AppendUint64(nil, q.userHandle)) }
	q.channel, err = c.channel(int32(c.Value(abi.AttrCQChannel)))
	return config, err
}

// placeCQ finds memory for the entries. A CQ in a dma-buf gets no doorbell.
func (c *command) placeCQ(q *userCQ, config *CQConfig) (resp abi.EFACreateCQResp, doorbell *atomic.Uint32, err error) {
	size := pageAlign(config.Bytes())
	if c.Has(abi.AttrCQBufferFD) {
		offset, length := c.Value(abi.AttrCQBufferOffset), c.Value(abi.AttrCQBufferLength)
		if length < size {
			return resp, nil, syscall.EINVAL
		}
		q.dmabuf, err = c.dmabuf(int32(c.Value(abi.AttrCQBufferFD)), offset, length)
		config.External = io.NewOffsetWriter(q.dmabuf, int64(offset))
		return resp, nil, err
	}
	if q.mapping, err = c.allocate(size + pageSize); err != nil {
		return resp, nil, err
	}
	resp.RingKey = q.mapping.key
	resp.RingSize = size
	offset := doorbellOffset(c.dev.cqs.count())
	if c.dev.Notifications {
		resp.HasDoorbell = 1
		resp.DoorbellKey = q.mapping.key + size
		resp.DoorbellOffset = uint32(offset)
	}
	return resp, word(q.mapping.mem, size+offset), nil
}

func (c *command) destroyCQ() error {
	var req abi.Target
	c.In(abi.AttrCoreIn, &req)
	q, err := destroy[*userCQ](c, req.Handle)
	if err != nil {
		return err
	}
	c.Out(abi.AttrCoreOut, abi.DestroyCQResp{CompEvents: q.channel.dropUnread(q.userHandle, abi.CompEventSize, q.sent), AsyncEvents: q.reported()})
	return nil
}

func (q *userCQ) destroy(ctx *context) error {
	err := ctx.DestroyCQ(q.num)
	if err == nil {
		q.freeMemory()
	}
	return err
}

func (q *userCQ) freeMemory() {
	q.mapping.free()
	q.dmabuf.Close()
}

func (q *userCQ) describe() spec.Object { return spec.Object{Kind: spec.KindCQ, Num: uint32(q.num)} }

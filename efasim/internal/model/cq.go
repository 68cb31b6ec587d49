//go:build linux

package model

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/efa-go/verbs/efasim/internal/abi"
	"github.com/efa-go/verbs/efasim/internal/ring"
)

type cq struct {
	users
	eventSource
	ctx              *context
	num              uint16
	depth, entrySize uint64
	senderGID        bool

	mapping  mapping // the entries, then a page for the doorbell
	external window  // instead of mapping
	doorbell *atomic.Uint32
	written  []uint64 // to each sub-CQ
	total    uint16   // as the doorbell counts
	nextSub  uint16
	occupancy

	channel     *eventPipe
	fired, sent uint32
	listed      bool // in Fabric.unread
}

// word returns the aligned 32-bit word at an offset in shared memory.
func word(mem []byte, offset uint64) *atomic.Uint32 {
	return (*atomic.Uint32)(unsafe.Pointer(&mem[offset]))
}

// doorbellOffset spreads doorbells over a page, so that they do not all compete
// for one set of the cache.
func doorbellOffset(num uint16) uint64 { return uint64(num) * 128 % pageSize }

func (c *command) createCQ() error {
	q, err := c.checkCQ()
	if err != nil {
		return err
	}
	if q.num, err = c.dev.cqs.add(q, c.dev.MaxCQ); err != nil {
		return err
	}
	resp, err := c.placeCQ(q)
	if err != nil {
		q.free()
		return err
	}
	c.notef(" %d of %d entries", q.num, q.depth)
	c.SetHandle(abi.AttrCQHandle, c.add(q))
	c.Out(abi.AttrCQGranted, uint32(q.depth))
	c.Out(abi.AttrDriverOut, resp)
	return nil
}

func (c *command) checkCQ() (q *cq, err error) {
	var req abi.EFACreateCQ
	c.DriverIn(&req, abi.EFACreateCQMin)
	d := c.dev
	q = &cq{
		ctx: c.context, depth: c.Value(abi.AttrCQEntries), entrySize: uint64(req.EntrySize),
		senderGID: req.Flags&abi.CQWithSenderGID != 0, written: make([]uint64, d.SubCQs), occupancy: newOccupancy(d.SubCQs),
		eventSource: eventSource{userHandle: c.Value(abi.AttrCQUserHandle)},
	}
	switch {
	case c.Value(abi.AttrCQVector) >= uint64(d.vectors()), c.Err() != nil:
		return nil, syscall.EINVAL
	case c.Has(abi.AttrCQFlags) && c.Value(abi.AttrCQFlags) != 0, c.Has(abi.AttrCQBufferAddr):
		return nil, syscall.EOPNOTSUPP
	case bits.OnesCount64(q.depth) != 1, q.depth > uint64(d.MaxCQE),
		req.Mask != 0, req.Reserved != [5]byte{}, int(req.SubCQs) != d.SubCQs,
		q.entrySize != ring.WideCompletionSize && (q.senderGID || q.entrySize != ring.CompletionSize):
		return nil, syscall.EINVAL
	case req.Flags&abi.CQWithChannel == 0 || !c.Has(abi.AttrCQChannel):
		return q, nil
	case !d.Notifications:
		return nil, syscall.EOPNOTSUPP
	}
	q.channel, err = c.channel(int32(c.Value(abi.AttrCQChannel)))
	return q, err
}

// placeCQ finds memory for the entries. A CQ in a dma-buf gets no doorbell.
func (c *command) placeCQ(q *cq) (resp abi.EFACreateCQResp, err error) {
	resp.Num = q.num
	size := pageAlign(q.depth * q.entrySize * uint64(len(q.written)))
	if c.Has(abi.AttrCQBufferFD) {
		length := c.Value(abi.AttrCQBufferLength)
		if length < size {
			return resp, syscall.EINVAL
		}
		q.external, err = c.dmabuf(int32(c.Value(abi.AttrCQBufferFD)), c.Value(abi.AttrCQBufferOffset), length)
		return resp, err
	}
	if q.mapping, err = c.allocate(size + pageSize); err != nil {
		return resp, err
	}
	resp.RingKey, resp.RingSize = q.mapping.key, size
	if c.dev.Notifications {
		resp.HasDoorbell, resp.DoorbellKey, resp.DoorbellOffset = 1, q.mapping.key+size, uint32(doorbellOffset(q.num))
		q.doorbell = word(q.mapping.mem, size+doorbellOffset(q.num))
		q.doorbell.Store(uint32(ring.Unrung))
	}
	return resp, nil
}

func (c *command) destroyCQ() error {
	var req abi.Target
	c.In(abi.AttrCoreIn, &req)
	q, err := destroy[*cq](c, req.Handle)
	if err != nil {
		return err
	}
	c.Out(abi.AttrCoreOut, abi.DestroyCQResp{
		CompEvents:  q.channel.takeBack(q.userHandle, abi.CompEventSize, q.sent),
		AsyncEvents: q.reported(c.context),
	})
	return nil
}

func (q *cq) free() {
	q.confirmOverflow()
	q.ctx.suspects = without(q.ctx.suspects, q)
	q.ctx.dev.cqs[q.num] = nil
	q.ctx.unread = without(q.ctx.unread, q)
	q.mapping.free()
	q.external.close()
}

func without[T comparable](list []T, v T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == v })
}

// subCQ is where one queue's completions go.
type subCQ struct {
	*cq
	index uint16
	slots uint32 // the most unread completions that the queue can have
}

func (q *cq) attach(slots uint32) subCQ {
	sub := subCQ{q, q.nextSub, slots}
	q.sources[sub.index] += uint64(slots)
	q.nextSub = (q.nextSub + 1) % uint16(len(q.written))
	q.users++
	return sub
}

func (q subCQ) detach() {
	q.sources[q.index] -= uint64(q.slots)
	q.users--
}

// put writes an entry, its phase last. It does not ask whether there is room:
// libefa does not always ring the doorbell after a poll, so the card cannot know.
func (q subCQ) put(c *ring.Completion) {
	q.checkRoom()
	n := q.written[q.index]
	q.written[q.index]++
	q.total++
	entry := c.Encode(n&q.depth == 0)
	head, body := entry[:ring.HeadSize], entry[ring.HeadSize:q.entrySize]
	offset := (uint64(q.index)*q.depth + n&(q.depth-1)) * q.entrySize
	if q.mapping.mem == nil {
		if q.external.write(slices.Clone(body), offset+ring.HeadSize) == nil {
			_ = q.external.write(slices.Clone(head), offset) // there is nobody to tell
		}
		return
	}
	copy(q.mapping.mem[offset+ring.HeadSize:], body)
	word(q.mapping.mem, offset).Store(binary.LittleEndian.Uint32(head))
	if q.channel != nil && !q.listed {
		q.listed = true
		q.ctx.unread = append(q.ctx.unread, q.cq)
	}
}

// notify sends an event for each armed CQ with an unread completion that no event
// has announced. The doorbell is one word of memory, in which a poll may overwrite
// an arm before the device sees it. So any doorbell since the last event was read
// counts as an arm.
func (f *Fabric) notify() {
	f.unread = slices.DeleteFunc(f.unread, func(q *cq) bool {
		doorbell := ring.CQDoorbell(q.doorbell.Load())
		q.listed = doorbell.Consumed() != q.total
		if q.listed && doorbell.Follows(q.fired) {
			q.fired++
			q.listed = false
			q.sent += q.channel.send(binary.LittleEndian.AppendUint64(nil, q.userHandle))
			f.tracef(q.ctx.dev, "CQ %d: event", q.num)
		}
		return !q.listed
	})
}

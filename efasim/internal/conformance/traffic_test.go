//go:build linux && cgo

package conformance

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim"
)

// The card is the same on both sides, so these steps test how the driver gives it
// memory, and gives the program its rings, doorbells and events.

const (
	patience    = time.Minute
	messageSize = 2*page + 100
)

// node is a QP in RTS, with a buffer that starts within a page.
type node struct {
	*device
	qp  *verbs.QP
	mem []byte
	mr  *verbs.MR
}

func (d *device) newNode(cq *verbs.CQ) *node {
	access, ops := verbs.AccessLocalWrite, verbs.QPExWithSend
	if d.can(verbs.EFADeviceAttrCapsRDMARead) {
		access, ops = access|verbs.AccessRemoteRead, ops|verbs.QPExWithRDMARead
	}
	if d.can(verbs.EFADeviceAttrCapsRDMAWrite) {
		access, ops = access|verbs.AccessRemoteWrite, ops|verbs.QPExWithRDMAWrite
	}
	n := &node{device: d, mem: anonymous(6 * page)[100:]}
	n.mr = must(d.register(n.mem, access))
	n.qp = must(d.createQP(func(c *qpConfig) {
		c.SendCQ = cq
		c.RecvCQ = cq
		c.SendOpsFlags = ops
	}))
	moveTo(n.qp, verbs.QPStateRTS)
	return n
}

func (n *node) close() {
	check(verbs.DestroyQP(n.qp))
	check(verbs.DeregMR(n.mr))
}

func (n *node) receive(length uint32) {
	sge := verbs.SGE{Addr: uint64(n.mr.Addr), Length: length, LKey: n.mr.LKey}
	check(verbs.PostRecv(n.qp, &verbs.RecvWR{WRID: 2, SGList: &sge, NumSGE: 1}, new(*verbs.RecvWR)))
}

func (n *node) post(ah *verbs.AH, to *node, lkey uint32, op func(*verbs.QPEx) error) {
	ex := must(verbs.QPToQPEx(n.qp))
	check(verbs.WRStart(ex))
	ex.WRID = 1
	ex.WRFlags = verbs.SendSignaled
	check(op(ex))
	check(verbs.WRSetSGE(ex, lkey, uint64(n.mr.Addr), messageSize))
	check(verbs.WRSetUDAddr(ex, ah, to.qp.QPNum, qkey))
	check(verbs.WRComplete(ex))
}

// await describes so many completions, in an order that the shuffle does not change.
func await(cq *verbs.CQ, count int) string {
	var seen []string
	for start := time.Now(); len(seen) < count; {
		var wc verbs.WC
		if must(verbs.PollCQ(cq, 1, &wc)) == 1 {
			seen = append(seen, fmt.Sprintf("[%d %v %d %d]", wc.WRID, wc.Status, wc.VendorErr, wc.ByteLen))
		} else if time.Sleep(time.Millisecond); time.Since(start) > patience {
			panic("no completion")
		}
	}
	slices.Sort(seen)
	return strings.Join(seen, " ")
}

func (d *device) traffic() {
	before := d.portCounters()
	a, b, ah := d.newNode(d.cq), d.newNode(d.cq), d.resolve(d)
	step := func(name string, completions int, lkey uint32, op func(*verbs.QPEx) error) {
		for i := range a.mem {
			a.mem[i] = byte(i % 251)
			b.mem[i] = byte(i % 241)
		}
		a.post(ah, b, lkey, op)
		result := await(d.cq, completions)
		d.note(fmt.Sprint(result, " arrived=", bytes.Equal(a.mem[:messageSize], b.mem[:messageSize])), "%s", name)
	}
	b.receive(messageSize)
	step("send", 2, a.mr.LKey, verbs.WRSend)
	b.receive(messageSize - 1)
	step("send to a short receive", 2, a.mr.LKey, verbs.WRSend)
	step("send with a wrong lkey", 1, a.mr.LKey+1, verbs.WRSend)
	remote := uint64(b.mr.Addr)
	if d.can(verbs.EFADeviceAttrCapsRDMARead) {
		step("read", 1, a.mr.LKey, func(ex *verbs.QPEx) error { return verbs.WRRDMARead(ex, b.mr.RKey, remote) })
		step("read before the region", 1, a.mr.LKey, func(ex *verbs.QPEx) error { return verbs.WRRDMARead(ex, b.mr.RKey, remote-1) })
	}
	if d.can(verbs.EFADeviceAttrCapsRDMAWrite) {
		step("write", 1, a.mr.LKey, func(ex *verbs.QPEx) error { return verbs.WRRDMAWrite(ex, b.mr.RKey, remote) })
		step("write with a wrong rkey", 1, a.mr.LKey, func(ex *verbs.QPEx) error { return verbs.WRRDMAWrite(ex, b.mr.RKey+1, remote) })
	}
	b.receive(1)
	d.call(verbs.DeregMR(b.mr), "deregister an MR that a receive names")
	check(verbs.ModifyQP(b.qp, attrFor(0, verbs.QPStateErr), verbs.QPAttrState))
	d.note(await(d.cq, 1), "flush a receive")
	step("send to a QP in ERR", 1, a.mr.LKey, verbs.WRSend)
	a.close()
	b.close()
	check(verbs.DestroyAH(ah))
	for name, value := range sorted(d.portCounters()) {
		d.note(fmt.Sprint(value-before[name]), "counter %s", name)
	}
}

func (d *device) portCounters() map[string]int {
	if fabric := efasim.Current(); fabric != nil {
		fabric.Drain()
	}
	time.Sleep(30 * time.Millisecond) // longer than the kernel's cache lasts
	counters := map[string]int{}
	for _, entry := range must(os.ReadDir(d.sysfsPath("ports/1/hw_counters"))) {
		counters[entry.Name()] = must(strconv.Atoi(d.sysfsFile("ports/1/hw_counters/" + entry.Name())))
	}
	return counters
}

func readable(fd int32, wait time.Duration) bool {
	for {
		if n, err := unix.Poll([]unix.PollFd{{Fd: fd, Events: unix.POLLIN}}, int(wait.Milliseconds())); err != unix.EINTR {
			return n > 0
		}
	}
}

func (d *device) events(peer *device) {
	channel := must(verbs.CreateCompChannel(d.ctx))
	cq := must(verbs.CreateCQ(d.ctx, 64, nil, channel, 0))
	a, b, ah := peer.newNode(peer.cq), d.newNode(cq), peer.resolve(d)
	send := func() {
		b.receive(messageSize)
		a.post(ah, b, a.mr.LKey, verbs.WRSend)
		await(peer.cq, 1)
	}
	var got *verbs.CQ
	next := func() error { return verbs.GetCQEvent(channel, &got, new(unsafe.Pointer)) }
	check(unix.SetNonblock(int(channel.FD), true))
	d.call(next(), "take an event when there is none")
	d.call(verbs.ReqNotifyCQ(cq, 1), "arm for solicited completions")
	for round := range 5 { // past where the doorbell's count of events wraps
		check(verbs.ReqNotifyCQ(cq, 0))
		send()
		woken := readable(channel.FD, patience)
		d.note(fmt.Sprint(woken, " ", outcome(next()), " ", got == cq, " ", await(cq, 1)), "wake for a receive, round %d", round)
		check(verbs.AckCQEvents(cq, 1))
	}
	check(verbs.ReqNotifyCQ(cq, 0))
	send()
	d.note(fmt.Sprint(readable(channel.FD, patience), " ", await(cq, 1)), "leave an event unread")
	d.call(verbs.DestroyCompChannel(channel), "destroy a channel that has a CQ")
	a.close()
	b.close()
	d.call(verbs.DestroyCQ(cq), "destroy a CQ that has an unread event")
	d.call(next(), "take the event of a destroyed CQ")
	d.note(fmt.Sprint(readable(d.ctx.AsyncFD, 0)), "any async event so far")
	check(verbs.DestroyAH(ah))
}

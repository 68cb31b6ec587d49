//go:build linux

package model

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim/internal/ring"
	"github.com/efa-go/verbs/efasim/internal/spec"
)

// Control carries out a request from package efasim.
func (f *Fabric) Control(req spec.Request) (reply spec.Reply) {
	switch req.Op {
	case spec.OpSeed, spec.OpEnd:
		reply.Value = f.cfg.Seed
	case spec.OpPause:
		f.paused = true
		f.Fetch()
	case spec.OpResume:
		f.paused = false
	case spec.OpDrain:
		reply.Value = uint64(f.drain())
	case spec.OpHoldGPU:
		f.gpuHold = req.Delay
		f.tick()
	case spec.OpObjects:
		reply.Objects = f.objects()
	case spec.OpChanged:
		reply.Changed = takeReports(&f.changed, req.Value, func(c spec.ChangedSource) int { return c.PID })
	case spec.OpOverflows:
		for _, q := range f.suspects {
			q.confirmOverflow()
		}
		reply.Overflows = takeReports(&f.overflows, req.Value, func(o spec.Overflow) int { return o.PID })
	default:
		if err := f.inject(req, &reply); err != nil {
			reply.Err = err.Error()
		}
	}
	return reply
}

// takeReports removes and returns the reports of one process, or of all if pid is 0.
func takeReports[T any](reports *[]T, pid int, pidOf func(T) int) (taken []T) {
	*reports = slices.DeleteFunc(*reports, func(report T) bool {
		wanted := pid == 0 || pid == pidOf(report)
		if wanted {
			taken = append(taken, report)
		}
		return wanted
	})
	return taken
}

func (f *Fabric) inject(req spec.Request, reply *spec.Reply) error {
	d, q, err := f.locate(req.Device, req.QP)
	if err != nil {
		return err
	}
	f.Fetch() // so that "the next request" is one posted from now on
	switch req.Op {
	case spec.OpCut, spec.OpHeal:
		d.cut = req.Op == spec.OpCut
		d.timeout = 0
		f.unblock()
	case spec.OpSilence:
		d.cut = true
		d.timeout = req.Delay
		d.silentSince = f.now
		f.unblock()
	case spec.OpDelay:
		d.delay = req.Delay
		f.nextDue = 0
	case spec.OpLimit:
		d.rate = req.Value
		d.sendBusy = 0
		d.receiveBusy = 0
		f.nextDue = 0
	case spec.OpRetransmit:
		d.retransmitOneIn = uint64(req.Value)
	case spec.OpKeepLate:
		d.keepLate = true
	case spec.OpLandLate:
		reply.Value = f.landLateWrites(d)
	case spec.OpDropUD:
		d.dropUD = req.Value
	case spec.OpFailNext:
		failures := &d.failures
		if q != nil {
			failures = &q.failures
		}
		*failures = append(*failures, ring.Status(req.Value))
	case spec.OpRaise:
		return d.raise(q, verbs.EventType(req.Value))
	}
	return nil
}

// locate finds a device, and one of its QPs unless qpn is spec.AnyQP.
func (f *Fabric) locate(name string, qpn uint32) (*device, *qp, error) {
	i := slices.IndexFunc(f.devices, func(d *device) bool { return d.name == name })
	if i < 0 {
		return nil, nil, fmt.Errorf("no device %.40q: this fabric has %s to %s", name, f.devices[0].name, f.devices[len(f.devices)-1].name)
	}
	d := f.devices[i]
	if qpn == spec.AnyQP {
		return d, nil, nil
	}
	if q, err := d.findQP(qpn); err == nil {
		return d, q, nil
	}
	return nil, nil, fmt.Errorf("%s has no QP %d", name, qpn)
}

var (
	qpEvents = []verbs.EventType{
		verbs.EventCQErr, verbs.EventQPFatal, verbs.EventQPReqErr, verbs.EventQPAccessErr, verbs.EventCommEst,
		verbs.EventSQDrained, verbs.EventPathMig, verbs.EventPathMigErr, verbs.EventQPLastWQEReached,
	}
	foreignEvents = []verbs.EventType{verbs.EventSRQErr, verbs.EventSRQLimitReached, verbs.EventWQFatal}
)

func (d *device) raise(q *qp, event verbs.EventType) error {
	switch aboutQP := slices.Contains(qpEvents, event); {
	case slices.Contains(foreignEvents, event):
		return fmt.Errorf("event %v is about a kind of object that EFA lacks", event)
	case aboutQP && q == nil:
		return fmt.Errorf("event %v needs a QP number", event)
	case !aboutQP && q != nil:
		return fmt.Errorf("event %v is about a whole device: give AnyQP", event)
	case event == verbs.EventCQErr:
		q.sq.cq.OnAsyncEvent(event)
	case aboutQP:
		q.onAsyncEvent(event)
	default:
		for ctx := range d.contexts.all {
			if ctx.async != nil {
				source := eventSource{ctx: ctx, userHandle: when[uint64](event != verbs.EventDeviceFatal, onlyPort)}
				source.raise(event)
			}
		}
	}
	return nil
}

func (f *Fabric) objects() (list []spec.Object) {
	add := func(ctx *context, o spec.Object) {
		o.Device = ctx.dev.name
		o.PID = ctx.pid
		list = append(list, o)
	}
	for _, p := range f.pipes {
		if p != p.ctx.async {
			add(p.ctx, spec.Object{Kind: spec.KindChannel, Num: uint32(p.ctx.num)})
			continue
		}
		add(p.ctx, spec.Object{Kind: spec.KindContext, Num: uint32(p.ctx.num)})
		for _, o := range p.ctx.objects {
			add(p.ctx, o.describe())
		}
	}
	slices.SortFunc(list, func(a, b spec.Object) int {
		return cmp.Or(cmp.Compare(a.Device, b.Device), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Num, b.Num), cmp.Compare(a.PID, b.PID))
	})
	return list
}

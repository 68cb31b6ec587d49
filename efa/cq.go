package efa

import (
	"cmp"
	"errors"
	"math"
	"runtime"
	"sync"
	"syscall"
	"unsafe"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/hand"
	"github.com/efa-go/verbs/internal/work"
)

// CQ is a completion queue, classic (struct ibv_cq) or extended (struct ibv_cq_ex).
type CQ struct {
	mu         sync.Mutex
	pollable   bool // open, not overflowed, and in memory that the host can read
	alive      bool
	overflowed bool
	// backlog holds completions that Wait, or the close of a QP or an AH, took from the ring.
	// Poll returns them first.
	backlog []WC
	queue   hand.CQ
	claims

	res    resource
	raw    *verbs.CQ
	ctx    *Context
	config CQExConfig   // as granted
	own    *CompChannel // the CQ's own channel, if the device sends notifications
	// beforeSleep is nil unless Wait can sleep on the own channel. It is then armAndPoll, kept
	// here because making a method value allocates.
	beforeSleep func() (bool, error)
	pinner      runtime.Pinner
	// stale is set, under Context.numbering, when a closed QP's completions may be
	// left in the ring. See QP.destroy.
	stale bool
}

// CQConfig describes a classic CQ, whose completions have the standard fields.
type CQConfig struct {
	// Entries is how many completions the CQ holds, 1024 by default, rounded up to a
	// power of two. It bounds the requests that all its QPs together have posted and
	// not yet polled, receives included.
	Entries int
	// Channel, if set, gets the CQ's events, and the CQ has no Wait.
	Channel *CompChannel
	// Vector chooses the interrupt, below [Context.NumCompVectors].
	Vector int
}

// CQExConfig describes an extended CQ. The first three fields are as in [CQConfig].
type CQExConfig struct {
	Entries int
	Channel *CompChannel
	Vector  int
	// Fields chooses what completions report, WCFieldsStandard by default. The QP's
	// number is always reported.
	Fields WCFields
	// SGID has receives report the GID of a sender that has no AH here.
	SGID bool
	// Unsolicited has the device mark unsolicited writes. See QPConfig.UnsolicitedWriteRecv.
	Unsolicited bool
	// Direct drives this CQ and its QPs from Go, with no call into libefa for a post or
	// a poll. Both CQs of a QP are direct, or neither. It needs rdma-core 60 and a device
	// newer than part 0xefa0, and has never run on hardware.
	Direct bool
	// DMABuf, if set, is the memory that the device writes completions to.
	DMABuf *CQMemory
}

// CQMemory is a zeroed, physically contiguous range of a dma-buf that holds a CQ's ring, with 32 bytes for
// each entry.
type CQMemory struct {
	FD     int
	Offset uint64
	Length int
	// Mapping is the same range in this process, which must stay mapped until the CQ is
	// closed. Without one, as when a GPU reads the completions, Poll and Wait are errors.
	Mapping []byte
}

const (
	defaultCQEntries = 1024
	// firstPart is the only part that spreads a CQ over several rings.
	firstPart = 0xefa0
)

// CreateCQ makes a classic CQ (ibv_create_cq), which every release of rdma-core has.
func (c *Context) CreateCQ(cfg CQConfig) (*CQ, error) {
	return c.createCQ(CQExConfig{Entries: cfg.Entries, Channel: cfg.Channel, Vector: cfg.Vector}, (*CQ).createClassic)
}

// CreateCQEx makes an extended CQ (efadv_create_cq), from rdma-core 43 on.
func (c *Context) CreateCQEx(cfg CQExConfig) (*CQ, error) {
	return c.createCQ(cfg, (*CQ).createExtended)
}

// cqVerb makes the raw CQ on a channel, which may be nil, and fills in how to read it.
type cqVerb func(*CQ, *verbs.CompChannel, *work.CQ) error

func (c *Context) createCQ(cfg CQExConfig, verb cqVerb) (*CQ, error) {
	cq := &CQ{ctx: orClosed(c), config: cfg}
	parents := []*resource{&cq.ctx.res}
	if cfg.Channel != nil {
		if err := c.owns(opCreateCQ, "the channel", cfg.Channel.ctx); err != nil {
			return nil, err
		}
		parents = append(parents, &cfg.Channel.res)
	}
	err := cq.res.create(opCreateCQ, "CQ", parents, func() error {
		err := cq.resolveConfig()
		if err == nil {
			err = cq.open(verb)
		}
		if err != nil {
			_ = cq.destroy() // the first error says more
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return cq, nil
}

// resolveConfig fills in the defaults, and refuses what the device or libefa would.
func (cq *CQ) resolveConfig() error {
	c, cfg := cq.ctx, &cq.config
	cfg.Entries = cmp.Or(cfg.Entries, min(defaultCQEntries, c.attr.MaxCQE))
	cfg.Fields = cmp.Or(cfg.Fields, WCFieldsStandard) | WCFieldQPNum
	err := cmp.Or(
		c.requireAll(opCreateCQ, need{cfg.Channel != nil, &featureChannels}, need{cfg.SGID, &featureSGID},
			need{cfg.Unsolicited, &featureUnsolicited}, need{cfg.Direct, &featureDirect}, need{cfg.DMABuf != nil, &featureDMABufCQ}),
		within(opCreateCQ, bound{"Entries", cfg.Entries, 1, c.attr.MaxCQE}, bound{"Vector", cfg.Vector, 0, max(c.vectors-1, 0)}))
	switch {
	case err != nil:
		return err
	case cfg.Fields&^WCFieldsStandard != 0:
		return unsupported(opCreateCQ, "EFA's completions have no %v; choose Fields from WCFieldsStandard", cfg.Fields&^WCFieldsStandard)
	case cfg.Direct && c.attr.VendorPartID == firstPart:
		return unsupported(opCreateCQ, "the direct path needs a device newer than %s, part %#x, "+
			"whose sub-CQs libefa does not describe; use the default path", c.Name(), firstPart)
	case cfg.DMABuf == nil:
		return nil
	case cfg.Channel != nil: // the driver gives it no doorbell, and libefa would arm through a null pointer
		return unsupported(opCreateCQ, "a CQ in dma-buf memory raises no events; leave Channel unset, and use Wait")
	}
	mem := *cfg.DMABuf
	cfg.DMABuf = &mem
	if (mem.Mapping != nil || cfg.Direct) && len(mem.Mapping) < mem.Length {
		return invalid(opCreateCQ, "DMABuf.Mapping has %d bytes, and Length is %d; map the whole range", len(mem.Mapping), mem.Length)
	}
	return within(opCreateCQ, bound{"DMABuf.FD", mem.FD, 0, math.MaxInt32}, bound{"DMABuf.Length", mem.Length, 1, math.MaxInt})
}

func (cq *CQ) open(verb cqVerb) error {
	desc := work.CQ{Fields: cq.config.Fields, MaxQP: uint32(cq.ctx.attr.MaxQP)}
	if err := cq.createOnChannel(verb, &desc); err != nil {
		return atLimit(opCreateCQ, err, cq.ctx.attr.MaxCQ, "CQ")
	}
	cq.config.Entries = int(cq.raw.CQE)
	desc.Raw = cq.raw
	if cq.config.Direct {
		desc.Ring = new(verbs.EFACQAttr)
		if err := verbs.EFAQueryCQ(cq.raw, desc.Ring, sizeOf(desc.Ring)); err != nil {
			return err
		}
		// This catches release 59 where the release is unknown. With no doorbell to arm, no wait would end.
		if desc.Ring.Doorbell == nil && cmp.Or(cq.own, cq.config.Channel) != nil {
			return unsupported(opCreateCQ, "%s needs rdma-core %d or later, and the loaded library does not give the CQ's doorbell; "+
				"upgrade it, or use the default path", featureDirect.name, featureDirect.release)
		}
	}
	if err := cq.queue.Init(&desc); err != nil {
		return err
	}
	// Where the release is unknown, only an attempt tells that the library can arm a CQ.
	if cq.own != nil && (featureChannels.inLibrary() || cq.queue.Arm() == nil) {
		cq.beforeSleep = cq.armAndPoll
	}
	cq.alive = true
	cq.pollable = cq.config.DMABuf == nil || cq.config.DMABuf.Mapping != nil
	cq.ctx.cqs.add(cq.raw, cq)
	return nil
}

// createOnChannel makes the raw CQ on the program's channel, or else on one of its own. No
// capability says whether a device sends notifications, so it tries a channel, and then none.
func (cq *CQ) createOnChannel(verb cqVerb, desc *work.CQ) error {
	if ch := cq.config.Channel; ch != nil {
		err := verb(cq, ch.raw, desc)
		if errors.Is(err, syscall.EOPNOTSUPP) {
			return unsupported(opCreateCQ, "device %s sends no completion notifications; leave Channel unset, and use Wait", cq.ctx.Name())
		}
		return err
	}
	if cq.config.DMABuf != nil || cq.ctx.require(opCreateCQ, &featureChannels) != nil {
		return verb(cq, nil, desc)
	}
	own := &CompChannel{ctx: cq.ctx}
	if err := own.open(); err != nil {
		return err
	}
	err := verb(cq, own.raw, desc)
	if err == nil {
		cq.own = own
		return nil
	}
	_ = own.destroy() // no CQ is on it
	if errors.Is(err, errors.ErrUnsupported) {
		return verb(cq, nil, desc)
	}
	return err
}

func (cq *CQ) createClassic(channel *verbs.CompChannel, _ *work.CQ) (err error) {
	cq.raw, err = verbs.CreateCQ(cq.ctx.raw, int32(cq.config.Entries), nil, channel, int32(cq.config.Vector))
	return err
}

func (cq *CQ) createExtended(channel *verbs.CompChannel, desc *work.CQ) (err error) {
	cfg := &cq.config
	attr := verbs.CQInitAttrEx{CQE: uint32(cfg.Entries), Channel: channel, CompVector: uint32(cfg.Vector), WCFlags: cfg.Fields}
	if featureSingleThreaded.inLibrary() { // our own lock covers every poll
		attr.CompMask = verbs.CQInitAttrMaskFlags
		attr.Flags = verbs.CreateCQAttrSingleThreaded
	}
	var efaAttr verbs.EFACQInitAttr
	if cfg.SGID {
		efaAttr.WCFlags |= verbs.EFAWCExWithSGID
	}
	if cfg.Unsolicited {
		efaAttr.WCFlags |= verbs.EFAWCExWithIsUnsolicited
	}
	if mem := cfg.DMABuf; mem != nil {
		efaAttr.Flags = verbs.EFACQInitFlagsExtMemDMABuf
		ext := &efaAttr.ExtMemDMABuf
		ext.FD = int32(mem.FD)
		ext.Offset = mem.Offset
		ext.Length = uint64(mem.Length)
		ext.Buffer = unsafe.SliceData(mem.Mapping)
		if mem.Mapping != nil {
			cq.pinner.Pin(ext.Buffer)
		}
	}
	// Releases 43 to 60 misread a length shorter than their own struct, so pass all of ours.
	desc.Ex, err = verbs.EFACreateCQ(cq.ctx.raw, &attr, &efaAttr, sizeOf(&efaAttr))
	if err != nil {
		if cfg.DMABuf != nil && errors.Is(err, syscall.EINVAL) {
			return invalid(opCreateCQ, "DMABuf is no range of a dma-buf, is too short for the entries, or is not physically contiguous; "+
				"give it 32 bytes for each, in whole pages of one contiguous allocation")
		}
		return err
	}
	cq.raw = verbs.CQExToCQ(desc.Ex)
	desc.SGID = cfg.SGID
	desc.Unsolicited = cfg.Unsolicited
	if cfg.SGID || cfg.Unsolicited {
		desc.EFA, err = verbs.EFACQFromCQEx(desc.Ex)
	}
	return err
}

// Context returns the device that cq was made on.
func (cq *CQ) Context() *Context { return orClosed(cq).ctx }

// Config returns what cq was made with, as granted: Entries is its true size, and
// Fields all that it reports.
func (cq *CQ) Config() CQExConfig {
	cfg := orClosed(cq).config
	if cfg.DMABuf != nil {
		cfg.DMABuf = new(*cfg.DMABuf)
	}
	return cfg
}

// Control runs f on the raw CQ, and holds off Close meanwhile. The requests of a raw QP on
// it claim no entries, so leave room for them. A Direct CQ cannot read their completions, and Poll gives an error.
func (cq *CQ) Control(f func(*verbs.CQ) error) error {
	cq = orClosed(cq)
	return control(&cq.res, cq.raw, f)
}

// Close frees the CQ (ibv_destroy_cq), once its QPs are closed, and wakes its waiters.
func (cq *CQ) Close() error {
	cq = orClosed(cq)
	return cq.res.closeQueue(cq.destroy)
}

// destroy frees the CQ. It also works after open failed midway, and after its own failure.
func (cq *CQ) destroy() error {
	cq.mu.Lock()
	cq.alive = false
	cq.pollable = false
	cq.backlog = nil
	cq.mu.Unlock()

	if cq.own != nil {
		cq.own.events.close()
	}
	if cq.raw != nil {
		cq.ctx.cqs.remove(cq.raw)
		if featureChannels.inLibrary() && !featureDoorbellUnmap.inLibrary() {
			hand.AlignDoorbell(cq.raw)
		}
		err := verbs.DestroyCQ(cq.raw)
		if cq.ctx.unlessLost(err) != nil {
			return err
		}
		if ch := cmp.Or(cq.own, cq.config.Channel); err != nil && ch != nil {
			ch.lostCQ.Store(true)
		}
	}
	cq.pinner.Unpin()
	if cq.own != nil {
		_ = cq.own.destroy() // it fails only while a CQ is on it
	}
	return nil
}

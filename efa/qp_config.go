package efa

import (
	"cmp"
	"math"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/internal/work"
)

// QPConfig describes a queue pair. Only the two CQs must be set.
type QPConfig struct {
	// SendCQ and RecvCQ may be the same.
	SendCQ, RecvCQ *CQ
	// Type is QPTypeSRD, the default, or QPTypeUD.
	Type QPType
	// The depths default to 128 and are rounded up; [QP.Cap] tells what was granted.
	MaxSendWR, MaxRecvWR int
	// The most SGEs of a send and of a receive, 1 by default. RDMA always takes one.
	MaxSendSGE, MaxRecvSGE int
	// MaxInlineData is the most bytes of SendWR.Inline. More than
	// EFADeviceAttr.InlineBufSize takes 128-byte requests, which halve the greatest depth.
	MaxInlineData int
	// SignalAll lets requests leave out SendSignaled.
	SignalAll bool
	// SendOps are the operations that the QP may post. The default is all that the
	// device, the loaded rdma-core and the type have.
	SendOps SendOps
	// SL is the service level of an SRD QP.
	SL uint8
	// UnsolicitedWriteRecv lets a write with immediate arrive with no receive posted.
	// Both ends must set it. Such writes claim no entry of RecvCQ, so the two must agree
	// on a limit. From rdma-core 59, [CQ.Poll] gives EOVERFLOW when it sees that they overran it.
	UnsolicitedWriteRecv bool
	// InlineWrite lets RDMA writes use SendWR.Inline. It takes 128-byte requests, and
	// makes MaxInlineData default to all that they hold.
	InlineWrite bool
	// ProcessingHints lets requests set SendWR.Hints.
	ProcessingHints bool
}

// QPCap is what a QP was granted (struct ibv_qp_cap).
type QPCap struct {
	MaxSendWR, MaxRecvWR   int
	MaxSendSGE, MaxRecvSGE int
	MaxInlineData          int
}

func (c QPCap) String() string { return describe(c) }

const (
	defaultDepth = 128
	messageOps   = SendOpSend | SendOpSendWithImm
	writeOps     = SendOpRDMAWrite | SendOpRDMAWriteWithImm
)

// resolveQPConfig fills in the defaults, and refuses what the device or libefa would.
func (c *Context) resolveQPConfig(cfg *QPConfig) error {
	const op = opCreateQP
	cfg.Type = cmp.Or(cfg.Type, QPTypeSRD)
	switch {
	case cfg.Type != QPTypeSRD && cfg.Type != QPTypeUD:
		return unsupported(op, "EFA has no QP of type %v; use QPTypeSRD or QPTypeUD", cfg.Type)
	case cfg.Type == QPTypeUD && (cfg.SL != 0 || cfg.UnsolicitedWriteRecv || cfg.InlineWrite || cfg.ProcessingHints):
		return unsupported(op, "SL, UnsolicitedWriteRecv, InlineWrite and ProcessingHints are for SRD; leave them unset on UD")
	case cfg.SendCQ.config.Direct != cfg.RecvCQ.config.Direct:
		return invalid(op, "one CQ is Direct and the other is not; create both alike")
	}
	cfg.SendOps = cmp.Or(cfg.SendOps, c.defaultOps(cfg.Type))
	err := cmp.Or(c.resolveRequestSize(op, cfg), c.requireOps(op, cfg.Type, cfg.SendOps), c.requireAll(op,
		need{cfg.SL != 0, &featureServiceLevel}, need{cfg.UnsolicitedWriteRecv, &featureUnsolicited},
		need{cfg.ProcessingHints, &featureHints}))
	if err != nil {
		return err
	}
	maxSend := min(c.efa.MaxSQWR, c.attr.MaxQPWR)
	maxRecv := c.efa.MaxRQWR / cfg.MaxRecvSGE
	if c.isWide(cfg) {
		maxSend, err = c.maxSQDepth(cfg)
		if err != nil {
			return err
		}
	}
	cfg.MaxSendWR = cmp.Or(cfg.MaxSendWR, min(defaultDepth, maxSend))
	cfg.MaxRecvWR = cmp.Or(cfg.MaxRecvWR, min(defaultDepth, maxRecv))
	return within(op, bound{"MaxSendWR", cfg.MaxSendWR, 1, maxSend}, bound{"MaxRecvWR", cfg.MaxRecvWR, 1, maxRecv})
}

// resolveRequestSize is the part of resolveQPConfig for the fields that limit the depths.
func (c *Context) resolveRequestSize(op string, cfg *QPConfig) error {
	cfg.MaxSendSGE = cmp.Or(cfg.MaxSendSGE, 1)
	cfg.MaxRecvSGE = cmp.Or(cfg.MaxRecvSGE, 1)
	maxInline := min(max(c.efa.InlineBufSize, c.efa.InlineBufSizeEx), work.MaxInline)
	err := c.requireAll(op, need{cfg.InlineWrite, &featureWrite}, need{c.isWide(cfg), &featureWideRequests})
	switch {
	case cfg.MaxInlineData > work.MaxInline: // no library or device would help
	case err != nil:
		return err
	case c.isWide(cfg) && maxInline <= c.efa.InlineBufSize:
		return unsupported(op, "device %s lacks 128-byte requests, which InlineWrite and a MaxInlineData over %d need; "+
			"use SGEs, or a newer instance type", c.Name(), c.efa.InlineBufSize)
	case cfg.InlineWrite:
		cfg.MaxInlineData = cmp.Or(cfg.MaxInlineData, maxInline)
	}
	return within(op,
		bound{"MaxSendSGE", cfg.MaxSendSGE, 1, min(c.efa.MaxSQSGE, work.MaxSendSGEs)},
		bound{"MaxRecvSGE", cfg.MaxRecvSGE, 1, min(c.efa.MaxRQSGE, work.MaxRecvSGEs)},
		bound{"MaxInlineData", cfg.MaxInlineData, 0, maxInline})
}

func (c *Context) isWide(cfg *QPConfig) bool {
	return cfg.InlineWrite || cfg.MaxInlineData > c.efa.InlineBufSize
}

func (c *Context) defaultOps(qpType QPType) SendOps {
	var all SendOps
	for _, op := range ops {
		if op.feature == nil || qpType == QPTypeSRD && c.efa.Caps&op.feature.caps != 0 {
			all |= op.flag
		}
	}
	return all
}

// requireOps says why a QP of this type cannot have all of wanted, if it cannot.
func (c *Context) requireOps(op string, qpType QPType, wanted SendOps) error {
	rdma := wanted &^ messageOps
	switch {
	case wanted&^allSendOps != 0:
		return unsupported(op, "EFA has no %v; choose among sends, RDMA writes and RDMA reads", wanted&^allSendOps)
	case rdma != 0 && qpType == QPTypeUD:
		return unsupported(op, "a UD QP has no RDMA; use QPTypeSRD")
	}
	return c.requireAll(op, need{rdma&SendOpRDMARead != 0, &featureRead}, need{rdma&writeOps != 0, &featureWrite})
}

// MaxSQDepth returns the greatest MaxSendWR of a QP that is otherwise as cfg
// (efadv_get_max_sq_depth). The CQs in cfg may be nil.
func (c *Context) MaxSQDepth(cfg QPConfig) (int, error) {
	return c.queryDepth("query SQ depth", &cfg, (*Context).maxSQDepth)
}

// MaxRQDepth is like MaxSQDepth, for MaxRecvWR (efadv_get_max_rq_depth).
func (c *Context) MaxRQDepth(cfg QPConfig) (int, error) {
	return c.queryDepth("query RQ depth", &cfg, func(c *Context, cfg *QPConfig) (int, error) {
		attr := verbs.EFARQDepthAttr{MaxRecvSGE: uint32(cfg.MaxRecvSGE)}
		return verbs.EFAGetMaxRQDepth(c.raw, &attr, sizeOf(&attr))
	})
}

func (c *Context) queryDepth(op string, cfg *QPConfig, verb func(*Context, *QPConfig) (int, error)) (int, error) {
	c = orClosed(c)
	return query(&c.res, op, func() (int, error) {
		if err := c.resolveRequestSize(op, cfg); err != nil {
			return 0, err
		}
		return verb(c, cfg)
	})
}

func (c *Context) maxSQDepth(cfg *QPConfig) (int, error) {
	attr := verbs.EFASQDepthAttr{MaxSendSGE: uint32(cfg.MaxSendSGE), MaxInlineData: uint32(cfg.MaxInlineData)}
	if cfg.InlineWrite {
		attr.Flags = verbs.EFASQDepthAttrInlineWrite
	}
	return verbs.EFAGetMaxSQDepth(c.raw, &attr, sizeOf(&attr))
}

// newPostRules puts a resolved cfg in the form that a post checks.
func newPostRules(pd *PD, cfg *QPConfig) postRules {
	c := pd.ctx
	rules := postRules{
		pd:          pd,
		maxMessage:  uint32(c.maxMessage),
		maxRDMA:     uint32(min(uint64(c.efa.MaxRDMASize), math.MaxUint32-1)),
		maxInline:   uint32(cfg.MaxInlineData),
		maxSendSGEs: uint8(cfg.MaxSendSGE),
		maxRecvSGEs: uint8(cfg.MaxRecvSGE),
		inlineWrite: cfg.InlineWrite,
		wide:        c.isWide(cfg),
	}
	for op, row := range ops {
		if cfg.SendOps&row.flag != 0 {
			rules.ops |= 1 << op
		}
	}
	if cfg.SignalAll {
		rules.implied = SendSignaled
	}
	if cfg.ProcessingHints {
		rules.hints = allProcessingHints
	}
	return rules
}

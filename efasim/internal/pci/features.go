//go:build linux

package pci

import (
	"math"
	"syscall"

	"github.com/efa-go/verbs/efasim/internal/model"
	"github.com/efa-go/verbs/efasim/internal/ring"
)

// getFeature's answer is another struct for each feature.
func (f *Function) getFeature(c featureCommand) (any, error) {
	p := f.card.Profile()
	if f.features()>>c.Feature&1 == 0 {
		return nil, syscall.EOPNOTSUPP
	}
	switch c.Feature {
	case featureDevice:
		return f.deviceFeature(), nil
	case featureAsyncEvents:
		const allGroups = 0b11110 // the driver insists on them; the card sends none
		return uint32(allGroups), nil
	case featureNetwork:
		return networkFeature{GID: f.card.GID(), MTU: uint32(p.MaxMsgSize)}, nil
	case featureQueues:
		return f.queuesFeature(), nil
	case featureEventQueues:
		return eventQueuesFeature{MaxQueues: model.CompVectors, MaxDepth: maxEventDepth, Events: completionEvents}, nil
	case featureWideInline:
		return uint16(ring.MaxWideInline), nil
	}
	return none{}, nil // hints of zero leave the driver's own values
}

func (*Function) setFeature(c featureCommand) (none, error) {
	if c.Feature != featureAsyncEvents {
		return none{}, syscall.EOPNOTSUPP
	}
	return none{}, nil
}

// features has a bit for each feature that the card can describe.
func (f *Function) features() uint64 {
	p := f.card.Profile()
	return 1<<featureDevice | 1<<featureAsyncEvents | 1<<featureNetwork | 1<<featureQueues | 1<<featureHints |
		bitsOf(p.Notifications)<<featureEventQueues | bitsOf(p.WideRequests)<<featureWideInline
}

// bitsOf packs flags, lowest bit first.
func bitsOf(flags ...bool) (packed uint64) {
	for i, set := range flags {
		if set {
			packed |= 1 << i
		}
	}
	return packed
}

func (f *Function) deviceFeature() deviceFeature {
	const rnrRetry = true
	p, gid := f.card.Profile(), f.card.GID()
	return deviceFeature{
		Features: f.features(), PageSizes: model.PageSizes, APIVersion: 1,
		DoorbellBAR: uint16(barDoorbells), PhysicalWidth: dmaWidth, VirtualWidth: 64,
		Caps:        uint32(bitsOf(p.RDMARead, rnrRetry, p.DataInOrder, p.RDMAWrite, p.UnsolicitedWriteRecv)),
		MaxRDMASize: f.card.MaxRDMASize(), GUID: [8]byte(gid[8:]), LinkGbps: uint16(p.LinkGbps),
	}
}

func (f *Function) queuesFeature() queuesFeature {
	p := f.card.Profile()
	return queuesFeature{
		MaxQP: uint32(p.MaxQP), MaxCQ: uint32(p.MaxCQ), MaxPD: uint32(p.MaxPD), MaxAH: uint32(p.MaxAH), MaxMR: uint32(p.MaxMR),
		MinSQDepth: uint16(p.MinSQDepth), MaxSQDepth: uint32(p.MaxSQDepth), MaxSQBytes: f.card.MaxSQBytes(), MaxBatch: uint16(p.MaxBatch),
		MaxRQDepth: uint32(p.MaxRQDepth), MaxCQE: uint32(p.MaxCQE), SubCQs: uint16(p.SubCQs),
		MaxSendSGE: ring.MaxSendSGE, MaxRecvSGE: ring.MaxRecvSGE, MaxRDMASGE: f.card.MaxRDMASGE(), MaxInline: ring.MaxInline,
		MaxMRPages: uint32(min(uint64(p.MaxMRSize)/pageSize, math.MaxUint32)),
	}
}

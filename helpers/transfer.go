package helpers

import (
	"context"
	"slices"

	"github.com/efa-go/verbs/efa"
)

// TransferConfig holds the options of one Write or Read.
type TransferConfig struct {
	// Offset is where the range starts in the local Region.
	Offset int
	// Tag, if not zero, goes to the peer's [Link.Wait] once the last byte has landed,
	// as by [Link.Notify].
	Tag Tag
	// Progress, if set, is told how many bytes have landed, as that number grows. It
	// runs on the caller's goroutine while the transfer goes on, so a slow one is only
	// called less often.
	Progress func(done, total int)
}

// Write fills the whole of dst, the peer's memory, from src, and returns nil when every
// byte is there. Use [RemoteRegion.Slice] and cfg.Offset for a part of either.
//
// Chunks go over all paths, in any order, and those of a path that fails go to the
// others. If all fail, ctx ends or l is closed, the error is a [*TransferError]. Whatever
// Write returns, the devices no longer touch src. A chunk that timed out or was
// cancelled may still land in dst later, until the peer closes that Region.
//
// A range outside either region, or a region without the access, is refused before
// anything is posted. If no device can write, the error matches errors.ErrUnsupported.
func (l *Link) Write(ctx context.Context, dst RemoteRegion, src *Region, cfg TransferConfig) error {
	return l.transfer(ctx, &writing, src, dst, cfg)
}

// Read is like Write, and copies the whole of src, the peer's memory, into dst. Whatever
// it returns, nothing lands in dst afterwards.
func (l *Link) Read(ctx context.Context, dst *Region, src RemoteRegion, cfg TransferConfig) error {
	return l.transfer(ctx, &reading, dst, src, cfg)
}

// direction is all that differs between Write and Read.
type direction struct {
	name    string
	op      efa.Op
	request func(efa.Dest, efa.Remote, efa.SGE) efa.SendWR
	local   efa.AccessFlags
	remote  grant
	cure    string // for a remote region without the grant
}

var (
	writing = direction{
		name: "write", op: efa.OpWrite, remote: grantWrite, cure: "AccessRemoteWrite and AccessLocalWrite",
		request: func(to efa.Dest, dst efa.Remote, src efa.SGE) efa.SendWR { return efa.Write(0, to, dst, src) },
	}
	reading = direction{
		name: "read", op: efa.OpRead, local: efa.AccessLocalWrite, remote: grantRead, cure: "AccessRemoteRead",
		request: func(from efa.Dest, src efa.Remote, dst efa.SGE) efa.SendWR { return efa.Read(0, from, src, dst) },
	}
)

func (l *Link) transfer(ctx context.Context, d *direction, local *Region, remote RemoteRegion, cfg TransferConfig) error {
	if err := l.check(ctx, d.name); err != nil {
		return err
	}
	if err := l.checkTransfer(d, local, remote, cfg.Offset); err != nil {
		return err
	}
	j := &job{op: d.op, schedule: newSchedule(remote.Len(), l.transport.cfg.ChunkSize), progress: cfg.Progress}
	j.request = func(p *path, r Range) (efa.SendWR, error) {
		sge, err := local.mrs[p.local].SGE(cfg.Offset+r.Offset, r.Len)
		if err != nil {
			return efa.SendWR{}, err
		}
		part, err := remote.parts[p.remote].Slice(r.Offset, r.Len)
		return d.request(p.peer.Dest, part, sge), err
	}
	err := l.run(ctx, j)
	if err == nil && cfg.Tag != 0 {
		err = l.Notify(ctx, cfg.Tag)
	}
	if err != nil {
		return &TransferError{Op: d.name, Len: remote.Len(), Arrived: j.schedule.arrived(), Err: err}
	}
	return nil
}

func (l *Link) checkTransfer(d *direction, local *Region, remote RemoteRegion, offset int) error {
	switch ports := l.transport.ports; {
	case !slices.ContainsFunc(ports, func(p *port) bool { return p.has(d.op) }):
		return ports[0].lacks(d.name, d.op)
	case local.isClosed():
		return closed(d.name, "Region")
	case local.transport != l.transport:
		return invalid(d.name, "the Region belongs to another Transport; register the memory with the Link's")
	case len(remote.parts) == 0:
		return invalid(d.name, "the RemoteRegion is empty; get one from Region.Remote at the peer, while its Region is open")
	case remote.owner != l.peer.transport || len(remote.parts) != len(l.peer.endpoints):
		return invalid(d.name, "the RemoteRegion is not from this Link's peer; use the Link to the Transport that registered it")
	case remote.grants&d.remote == 0:
		return invalid(d.name, "the peer's Region does not allow it; register it there with %s", d.cure)
	case local.access()&d.local != d.local:
		return invalid(d.name, "the local Region cannot be written to; register it with AccessLocalWrite")
	case offset < 0 || offset > local.Len() || remote.Len() > local.Len()-offset:
		return invalid(d.name, "the remote range's %d bytes do not fit the local Region's %d from Offset %d on; "+
			"use RemoteRegion.Slice to take fewer", remote.Len(), local.Len(), offset)
	}
	return nil
}

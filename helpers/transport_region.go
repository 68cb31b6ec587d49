package helpers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/engine"
	"github.com/efa-go/verbs/helpers/internal/wire"
	"github.com/efa-go/verbs/internal/memlock"
)

const opRegister = "register region"

// Region is memory that is registered with each device of a Transport.
type Region struct {
	_     [0]sync.Mutex // so that go vet flags a copy
	state *region
}

type region struct {
	transport *transport
	memory    engine.Memory
	length    int
	release   sync.Once
}

// newRegion returns a Region with no MRs yet. t refuses to close until it is closed.
func (t *Transport) newRegion() (*Region, error) {
	s, err := t.use(opRegister, 1)
	if err != nil {
		return nil, err
	}
	return &Region{state: &region{transport: s, memory: engine.Memory{MRs: make([][]*efa.MR, len(s.devices))}}}, nil
}

// Register registers buf with every device concurrently, as [efa.PD.RegMR] does. The
// source of a Write needs no access flag, and the destination of a Read AccessLocalWrite.
// A peer's Read needs AccessRemoteRead, and its Write AccessRemoteWrite and AccessLocalWrite.
//
// A buffer over a device's limit for one MR is registered in parts.
func (t *Transport) Register(buf []byte, access efa.AccessFlags) (*Region, error) {
	r, err := t.newRegion()
	if err != nil {
		return nil, err
	}
	if err := r.state.register(buf, access); err != nil {
		closeErr := r.Close()
		return nil, errors.Join(r.state.explain(err), closeErr)
	}
	return r, nil
}

func (r *region) register(buf []byte, access efa.AccessFlags) error {
	r.length = len(buf)
	partSize := r.transport.maxMRSize
	count := max(len(buf)-1, 0)/partSize + 1
	if count > wire.MaxParts {
		return invalid(opRegister, "%d bytes need %d MRs of the devices' greatest size, and the limit is %d; use several Regions", len(buf), count, wire.MaxParts)
	}
	pds := r.transport.engine.PDs()
	errs := make([]error, len(pds))
	var all sync.WaitGroup
	for i, pd := range pds {
		all.Go(func() {
			for part := 0; part < count && errs[i] == nil; part++ {
				rest := buf[part*partSize:]
				var mr *efa.MR
				if mr, errs[i] = pd.RegMR(rest[:min(len(rest), partSize)], access); errs[i] == nil {
					r.memory.MRs[i] = append(r.memory.MRs[i], mr)
				}
			}
		})
	}
	all.Wait()
	return cmp.Or(errs...)
}

// explain rewrites an ENOMEM to give the locked memory that all the devices need, since each
// locks the buffer again. The figure from package efa covers only one more registration.
// The caller closes the region first, so that its MRs do not count as locked already.
func (r *region) explain(err error) error {
	refusal, ok := errors.AsType[*efa.Error](err)
	if !ok || refusal.Errno != syscall.ENOMEM {
		return err
	}
	page, devices := int64(os.Getpagesize()), len(r.transport.devices)
	total := int64(devices) * ((int64(r.length) + page - 1) / page * page)
	cause := fmt.Sprintf("on %d devices the buffer takes %d KiB; %s", devices, total>>10, cmp.Or(memlock.Explain(total), refusal.Cause))
	return &efa.Error{Op: opRegister, Errno: refusal.Errno, Cause: cause}
}

// RegisterFunc is Register for any kind of memory, such as a GPU's with cuda.Register.
// It calls register once for each device, one at a time, and each call must register the
// same memory with the same access. The Region owns the MRs.
func (t *Transport) RegisterFunc(register func(*efa.PD) (*efa.MR, error)) (result *Region, err error) {
	if register == nil {
		return nil, invalid(opRegister, "the function is nil")
	}
	r, err := t.newRegion()
	if err != nil {
		return nil, err
	}
	defer func() { // also if register panics
		if result == nil {
			err = errors.Join(err, r.Close())
		}
	}()
	for i, pd := range r.state.transport.engine.PDs() {
		mr, err := register(pd)
		if err != nil {
			return nil, err
		}
		name := pd.Context().Name()
		if mr.Closed() || mr.PD() != pd {
			return nil, invalid(opRegister, "the function returned no open MR of the PD that it was given, that of %s; register anew in each call", name)
		}
		r.state.memory.MRs[i] = []*efa.MR{mr}
		if first := r.first(); mr.Len() != first.Len() || mr.Access() != first.Access() {
			return nil, invalid(opRegister, "the MR of %s has %d bytes and access %v, and the first has %d and %v; register the same memory alike in each call",
				name, mr.Len(), mr.Access(), first.Len(), first.Access())
		}
		r.state.length = mr.Len()
	}
	return r, nil
}

func (r *Region) isZero() bool   { return r == nil || r.state == nil }
func (r *Region) isClosed() bool { return r.isZero() || r.state.memory.Closed() }

// first returns the first MR. All have the same access flags.
func (r *Region) first() *efa.MR { return r.state.memory.MRs[0][0] }

// Len returns the region's length in bytes.
func (r *Region) Len() int {
	if r.isZero() {
		return 0
	}
	return r.state.length
}

// Remote returns what a peer needs to read or write the region. After Close it is empty.
func (r *Region) Remote() RemoteRegion {
	if r.isClosed() {
		return RemoteRegion{}
	}
	mrs := r.state.memory.MRs
	record := wire.Region{Owner: r.state.transport.id, Devices: len(mrs), Len: r.Len()}
	if r.first().Access()&efa.AccessRemoteRead != 0 {
		record.Access |= wire.MayRead
	}
	if r.first().Access()&efa.AccessRemoteWrite != 0 {
		record.Access |= wire.MayWrite
	}
	for part := range mrs[0] {
		for _, parts := range mrs {
			mr := parts[part]
			record.Remotes = append(record.Remotes, efa.Remote{Addr: mr.Addr(), Len: uint64(mr.Len()), RKey: mr.RKey()})
		}
	}
	return RemoteRegion{record}
}

// Flush returns once the writes that this host's devices have acknowledged are visible
// in the region's memory. The receiver of GPU memory calls it after a tag, which may
// have overtaken data that came through another device. Each device reads one byte of
// the region, so Flush fails if any of them does.
func (r *Region) Flush(ctx context.Context) error {
	const op = "flush region"
	switch {
	case r.isClosed():
		return closed(op, "Region")
	case ctx == nil:
		return nilContext(op)
	}
	if err := r.state.transport.engine.Flush(ctx, &r.state.memory); err != nil {
		return errorf("%s: %w", op, err)
	}
	return nil
}

// Close deregisters the memory, on all devices concurrently. Transfers that still use
// it fail, a peer's too, and no late chunk can land in it afterwards.
func (r *Region) Close() error {
	if r.isZero() {
		return nil
	}
	s := r.state
	if err := s.memory.Close(); err != nil {
		return err
	}
	s.release.Do(func() {
		s.transport.mu.Lock()
		defer s.transport.mu.Unlock()
		s.transport.regions--
	})
	return nil
}

package helpers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers/internal/engine"
	"github.com/efa-go/verbs/helpers/internal/wire"
	"github.com/efa-go/verbs/internal/memlock"
	"github.com/efa-go/verbs/internal/sys"
)

const opRegister = "register region"

// Region is memory that is registered with each device of a Transport.
type Region struct {
	_     [0]sync.Mutex // so that go vet flags a copy
	state *region
}

type region struct {
	transport *transport
	memory    *engine.Memory
	length    int
	bytes     []byte       // nil unless Register or Alloc made it
	unmap     func() error // nil unless Alloc did
	release   sync.Once
}

// newRegion returns a Region with no MRs yet. t refuses to close until it is closed.
func (t *Transport) newRegion() (*Region, error) {
	s, err := t.use(opRegister, 1)
	if err != nil {
		return nil, err
	}
	return &Region{state: &region{transport: s, memory: s.engine.NewMemory()}}, nil
}

// Register registers buf with every device concurrently, as [efa.PD.RegMR] does. The
// source of a Write needs no access flag, and the destination of a Read AccessLocalWrite.
// A peer's Read needs AccessRemoteRead, and its Write AccessRemoteWrite and AccessLocalWrite.
//
// A buffer over a device's limit for one MR is registered in parts. Relaxed ordering is refused,
// since a tag could then overtake its data.
//
// A device reuses keys. So if peers have had the Remote of a closed Region at these addresses,
// Register first revokes that on every Link, which takes as long as [Lease.Close].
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
	r.bytes = buf
	partSize := r.transport.maxMRSize
	count := max(len(buf)-1, 0)/partSize + 1
	if count > wire.MaxParts {
		return invalid(opRegister, "%d bytes need %d MRs of the devices' greatest size, and the limit is %d; use several Regions", len(buf), count, wire.MaxParts)
	}
	if err := checkAccess(access); err != nil {
		return err
	}
	if access&(efa.AccessRemoteRead|efa.AccessRemoteWrite) != 0 {
		start := uint64(uintptr(unsafe.Pointer(unsafe.SliceData(buf))))
		if err := r.transport.engine.RevokeStale(engine.Span{Start: start, End: start + uint64(len(buf))}); err != nil {
			return fmt.Errorf("%s: %w", opRegister, err)
		}
	}
	pds := r.transport.engine.PDs()
	errs := make([]error, len(pds))
	var all sync.WaitGroup
	for i, pd := range pds {
		all.Go(func() {
			for part := 0; part < count && errs[i] == nil; part++ {
				rest := buf[part*partSize:]
				var mr *efa.MR
				mr, errs[i] = pd.RegMR(rest[:min(len(rest), partSize)], access)
				if errs[i] == nil {
					r.memory.MRs[i] = append(r.memory.MRs[i], mr)
				}
			}
		})
	}
	all.Wait()
	if err := cmp.Or(errs...); err != nil {
		return err
	}
	return r.admit()
}

func checkAccess(access efa.AccessFlags) error {
	if access&efa.AccessRelaxedOrdering != 0 {
		return invalid(opRegister, "with AccessRelaxedOrdering a tag could overtake its data; leave that flag out")
	}
	return nil
}

func (r *region) admit() error {
	if err := r.memory.Admit(); err != nil {
		return fmt.Errorf("%s: %w", opRegister, err)
	}
	return nil
}

// Alloc returns a Region of size zeroed bytes, which it owns: see [Region.Bytes]. The memory is
// what the function [Alloc] gives, outside the Go heap and in huge pages where it can be.
func (t *Transport) Alloc(size int, access efa.AccessFlags) (*Region, error) {
	const op = "allocate region"
	if _, err := t.use(op, 0); err != nil {
		return nil, err
	}
	if size <= 0 {
		return nil, invalid(op, "the size is %d; ask for at least one byte", size)
	}
	mem, unmap, err := sys.Map(size)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", op, err)
	}
	r, err := t.Register(mem, access)
	if err != nil {
		return nil, errors.Join(err, unmap())
	}
	r.state.unmap = unmap
	return r, nil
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
//
// Since it cannot know the addresses, it first revokes the Remote of every closed Region.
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
	if err := r.state.transport.engine.RevokeStale(engine.Anywhere); err != nil {
		return nil, fmt.Errorf("%s: %w", opRegister, err)
	}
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
		if err := checkAccess(mr.Access()); err != nil {
			return nil, err
		}
		r.state.length = mr.Len()
	}
	if err := r.state.admit(); err != nil {
		return nil, err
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

// Bytes returns the memory of a Region from Alloc or Register. It is nil for a GPU's memory, and
// after Close. Touching Alloc's memory after Close crashes the program.
func (r *Region) Bytes() []byte {
	switch {
	case r.isClosed():
		return nil
	case r.state.bytes == nil:
		return r.first().Bytes()
	}
	return r.state.bytes
}

// Remote returns what any peer needs to read or write the region, for as long as it is open.
// After Close it is empty. To lend memory for one request, use [Link.Lease].
func (r *Region) Remote() RemoteRegion {
	if r.isZero() || !r.state.memory.Publish() {
		return RemoteRegion{}
	}
	return RemoteRegion{r.record()}
}

func (r *Region) record() wire.Region {
	mrs := r.state.memory.MRs
	record := wire.Region{Owner: r.state.transport.id, Number: r.state.memory.Number(), Devices: len(mrs), Len: r.Len()}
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
	return record
}

// Flush returns once the writes that this host's devices have acknowledged are visible
// in the region's memory, to CUDA too. [Link.Wait] does this by itself, so Flush is for a program
// that learns of a write in some other way. Each device reads one byte of the region. One that
// cannot holds the call for a quarter of a second, and fails nothing.
func (r *Region) Flush(ctx context.Context) error {
	const op = "flush region"
	switch {
	case r.isClosed():
		return closed(op, "Region")
	case ctx == nil:
		return nilContext(op)
	}
	if err := r.state.memory.Flush(ctx); err != nil {
		return fmt.Errorf("%s: %w", op, err)
	}
	return nil
}

// Close closes the region's leases, and deregisters the memory, on all devices concurrently.
// Transfers that still use it fail, a peer's with [ErrRevoked], and nothing lands in it afterwards.
// It waits for any Flush under way, and frees the memory of Alloc.
func (r *Region) Close() (err error) {
	if r.isZero() {
		return nil
	}
	s := r.state
	if err := s.memory.Close(); err != nil {
		return err
	}
	s.release.Do(func() {
		if s.unmap != nil {
			err = s.unmap()
		}
		s.transport.mu.Lock()
		defer s.transport.mu.Unlock()
		s.transport.regions--
	})
	return err
}

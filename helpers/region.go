package helpers

import (
	"errors"
	"sync"

	"github.com/efa-go/verbs/efa"
)

// Region is memory that is registered with each device of a Transport.
type Region struct {
	transport *Transport
	mrs       []*efa.MR // by device
	release   sync.Once
}

// Register registers buf with every device, as [efa.PD.RegMR] does. The source of a
// Write needs no access flag, and the destination of a Read AccessLocalWrite. A peer's
// Read needs AccessRemoteRead, and its Write AccessRemoteWrite and AccessLocalWrite.
func (t *Transport) Register(buf []byte, access efa.AccessFlags) (*Region, error) {
	return t.RegisterFunc(func(pd *efa.PD) (*efa.MR, error) { return pd.RegMR(buf, access) })
}

// RegisterFunc is Register for any kind of memory, such as a GPU's with cuda.Register.
// It calls register once for each device, which must register the same memory with the
// same access each time. The Region owns the MRs.
func (t *Transport) RegisterFunc(register func(*efa.PD) (*efa.MR, error)) (*Region, error) {
	const op = "register region"
	if register == nil {
		return nil, invalid(op, "the function is nil")
	}
	if err := t.whileOpen(op, func() error { t.regions++; return nil }); err != nil {
		return nil, err
	}
	r := &Region{transport: t}
	for _, p := range t.ports {
		mr, err := register(p.pd)
		if err == nil {
			err = r.add(op, p, mr)
		}
		if err != nil {
			return nil, errors.Join(err, r.Close())
		}
	}
	return r, nil
}

func (r *Region) add(op string, p *port, mr *efa.MR) error {
	if mr.Closed() || mr.PD() != p.pd {
		return invalid(op, "the function returned no open MR of the PD that it was given, that of %s; register anew in each call", p.dev.Name())
	}
	r.mrs = append(r.mrs, mr)
	if mr.Len() != r.Len() || mr.Access() != r.access() {
		return invalid(op, "the MR of %s has %d bytes and access %v, and the first has %d and %v; register the same memory alike in each call",
			p.dev.Name(), mr.Len(), mr.Access(), r.Len(), r.access())
	}
	return nil
}

// first returns the MR that speaks for them all, or nil, which acts as a closed one.
func (r *Region) first() *efa.MR {
	if r == nil || len(r.mrs) == 0 {
		return nil
	}
	return r.mrs[0]
}

func (r *Region) isClosed() bool          { return r.first().Closed() }
func (r *Region) access() efa.AccessFlags { return r.first().Access() }

// Len returns the region's length in bytes.
func (r *Region) Len() int { return r.first().Len() }

// Remote returns what a peer needs to read or write the region. After Close it is empty.
func (r *Region) Remote() RemoteRegion {
	if r.isClosed() {
		return RemoteRegion{}
	}
	remote := RemoteRegion{owner: r.transport.id}
	if r.access()&efa.AccessRemoteRead != 0 {
		remote.grants |= grantRead
	}
	if r.access()&efa.AccessRemoteWrite != 0 {
		remote.grants |= grantWrite
	}
	for _, mr := range r.mrs {
		remote.parts = append(remote.parts, efa.Remote{Addr: mr.Addr(), Len: uint64(mr.Len()), RKey: mr.RKey()})
	}
	return remote
}

// Close deregisters the memory. Transfers that still use it fail, a peer's too, and no
// late chunk can land in it afterwards.
func (r *Region) Close() error {
	if r == nil || r.transport == nil {
		return nil
	}
	if err := closeAll(r.mrs); err != nil {
		return err
	}
	r.release.Do(func() {
		r.transport.mu.Lock()
		defer r.transport.mu.Unlock()
		r.transport.regions--
	})
	return nil
}

// RemoteRegion is a range of a peer's Region: an [efa.Remote] for each of its devices.
// It marshals to a versioned record of 15 bytes and 20 more for each device, or to that
// in base64 as text, so it can travel by gob, JSON or [AllGather]. The zero value is
// empty, and its record has no bytes.
type RemoteRegion struct {
	owner  transportID
	grants grant
	parts  []efa.Remote // of one length
}

// grant is what a RemoteRegion's holder may do.
type grant uint8

const (
	grantRead grant = 1 << iota
	grantWrite
)

// Len returns the range's length in bytes.
func (r RemoteRegion) Len() int {
	if len(r.parts) == 0 {
		return 0
	}
	return int(r.parts[0].Len)
}

// Slice returns the length bytes of r from offset on. It guards against mistakes, not
// against the peer: the keys still open the whole Region.
func (r RemoteRegion) Slice(offset, length int) (RemoteRegion, error) {
	if len(r.parts) == 0 {
		return RemoteRegion{}, invalid("slice remote region", "the RemoteRegion is empty; get one from Region.Remote at the peer")
	}
	parts := make([]efa.Remote, len(r.parts))
	for i, part := range r.parts {
		var err error
		if parts[i], err = part.Slice(offset, length); err != nil {
			return RemoteRegion{}, err
		}
	}
	r.parts = parts
	return r, nil
}

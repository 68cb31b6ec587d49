package helpers

import (
	"cmp"
	"math"
	"syscall"

	"github.com/efa-go/verbs/efa"
)

// ChunkConfig says how WriteWRs and ReadWRs cut a range into requests.
type ChunkConfig struct {
	// Offset is where the range starts in the local region.
	Offset int
	// Size is the most bytes of a request, by default the device's limit.
	Size int
	// FirstID is the first request's ID. The others count up from it.
	FirstID uint64
}

// maxChunks keeps a list of requests, which is held whole, under 150 MiB.
const maxChunks = 1 << 20

// WriteWRs returns the RDMA writes that fill the whole of dst, which may not be empty,
// from mr, host memory or a GPU's. They may number up to 1,048,576. Post them as the
// queue has room, and count their completions: they finish in any order.
func WriteWRs(mr *efa.MR, to efa.Dest, dst efa.Remote, c ChunkConfig) ([]efa.SendWR, error) {
	return chunkWRs("chunk write", efa.Write, mr, to, dst, c)
}

// ReadWRs is like WriteWRs, for the RDMA reads that copy the whole of src into mr.
func ReadWRs(mr *efa.MR, from efa.Dest, src efa.Remote, c ChunkConfig) ([]efa.SendWR, error) {
	return chunkWRs("chunk read", efa.Read, mr, from, src, c)
}

// rdmaRequest is efa.Write or efa.Read.
type rdmaRequest func(id uint64, peer efa.Dest, remote efa.Remote, local ...efa.SGE) efa.SendWR

func chunkWRs(op string, request rdmaRequest, mr *efa.MR, peer efa.Dest, remote efa.Remote, c ChunkConfig) ([]efa.SendWR, error) {
	if _, err := mr.SGE(0, 0); err != nil { // it is closed
		return nil, err
	}
	if c.Offset < 0 || c.Offset >= mr.Len() {
		return nil, invalid(op, "Offset is %d; use 0 to %d, within the local region", c.Offset, mr.Len()-1)
	}
	size, err := chunkSize(op, mr.PD().Context(), c.Size)
	if err != nil {
		return nil, err
	}
	if room := mr.Len() - c.Offset; remote.Len == 0 || remote.Len > uint64(room) {
		return nil, invalid(op, "the remote range has %d bytes, and the local region %d from Offset on; "+
			"use Remote.Slice to take from 1 byte to that many", remote.Len, room)
	}
	length := int(remote.Len)
	count := (length-1)/size + 1
	switch {
	case count > maxChunks:
		return nil, invalid(op, "%d bytes in chunks of %d make %d requests, and the limit is %d; raise Size", length, size, count, maxChunks)
	case uint64(count-1) > math.MaxUint64-c.FirstID:
		return nil, invalid(op, "the IDs of %d requests from %d on overflow; lower FirstID", count, c.FirstID)
	}

	wrs := make([]efa.SendWR, count)
	for i := range wrs {
		offset, n := i*size, min(size, length-i*size)
		local, localErr := mr.SGE(c.Offset+offset, n)
		part, partErr := remote.Slice(offset, n)
		if err := cmp.Or(localErr, partErr); err != nil {
			return nil, err
		}
		wrs[i] = request(c.FirstID+uint64(i), peer, part, local)
	}
	return wrs, nil
}

// chunkSize checks size against the device's limit, which is also its default.
func chunkSize(op string, dev *efa.Context, size int) (int, error) {
	attr, err := dev.QueryEFADevice()
	switch {
	case err != nil:
		return 0, err
	case attr.Caps&(efa.CapRDMARead|efa.CapRDMAWrite) == 0 || attr.MaxRDMASize == 0:
		return 0, &efa.Error{Op: op, Errno: syscall.EOPNOTSUPP, Cause: "device " + dev.Name() +
			" has no RDMA, which needs a p4d, p5 or later instance type; use sends"}
	case size < 0 || size > attr.MaxRDMASize:
		return 0, invalid(op, "Size is %d; use 1 to %d, the device's limit, or 0 for that", size, attr.MaxRDMASize)
	}
	return cmp.Or(size, attr.MaxRDMASize), nil
}

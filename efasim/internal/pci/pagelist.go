//go:build linux

package pci

import (
	"encoding/binary"
	"slices"
	"syscall"

	"github.com/efa-go/verbs/efasim/internal/vfiouser"
)

const (
	addrSize      = 8
	chunkSize     = 4 << 10 // a chained list has its addresses in chunks, and the chunks' addresses in links of this size too
	addrsPerChunk = chunkSize / addrSize
	addrsPerLink  = 510 // the buffer of the next link follows them
)

// pageList is an MR's memory, with offsets counted from the MR's start.
type pageList struct {
	ram      *vfiouser.Memory
	pages    []uint64
	pageSize uint64
	start    uint64 // within the first page
}

// readPageList fetches the count addresses that a command gives: in itself, in
// one buffer, or in chunks that a chain lists.
func readPageList(ram *vfiouser.Memory, c *regMRCommand, count uint64) (pages []uint64, ok bool) {
	if c.Header.Flags&flagBuffer == 0 {
		return appendAddrs(nil, c.Pages[:], count)
	}
	list := decodeBuffer(c.Pages[:])
	if c.Header.Flags&flagChained == 0 {
		raw, _ := ram.Slice(list.Addr, uint64(list.Length))
		return appendAddrs(nil, raw, count)
	}
	// Each round adds pages, so a chain that loops ends too.
	for missing := count; ; {
		link := ram.From(list.Addr)
		chunks, ok := appendAddrs(nil, link, min(addrsPerLink, (missing-1)/addrsPerChunk+1))
		for i := 0; ok && i < len(chunks); i++ {
			n := min(missing, addrsPerChunk)
			pages, ok = appendAddrs(pages, ram.From(chunks[i]), n)
			missing -= n
		}
		if !ok || missing == 0 {
			return pages, ok
		}
		list = decodeBuffer(link[addrsPerLink*addrSize:])
	}
}

// decodeBuffer returns a buffer beyond any RAM if raw is too short.
func decodeBuffer(raw []byte) (b buffer) {
	if _, err := binary.Decode(raw, le, &b); err != nil {
		b.Addr = ^uint64(0)
	}
	return b
}

func appendAddrs(addrs []uint64, raw []byte, count uint64) ([]uint64, bool) {
	if count > uint64(len(raw)/addrSize) {
		return nil, false
	}
	for addr := range slices.Chunk(raw[:count*addrSize], addrSize) {
		addrs = append(addrs, le.Uint64(addr))
	}
	return addrs, true
}

func (l *pageList) ReadAt(p []byte, offset int64) (int, error) {
	return l.each(p, uint64(offset), func(p, ram []byte) int { return copy(p, ram) })
}

func (l *pageList) WriteAt(p []byte, offset int64) (int, error) {
	return l.each(p, uint64(offset), func(p, ram []byte) int { return copy(ram, p) })
}

// each applies move to the rest of p and the RAM that it corresponds to, page by page.
func (l *pageList) each(p []byte, offset uint64, move func(p, ram []byte) int) (done int, err error) {
	for done < len(p) {
		at := l.start + offset + uint64(done)
		page, within := at/l.pageSize, at%l.pageSize
		var ram []byte
		if page < uint64(len(l.pages)) {
			ram = l.ram.From(l.pages[page] + within)
		}
		if len(ram) == 0 {
			return done, syscall.EFAULT
		}
		done += move(p[done:], ram[:min(uint64(len(ram)), l.pageSize-within)])
	}
	return done, nil
}

package bcast

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"sync/atomic"

	"github.com/efa-go/verbs/internal/broadcast"
)

// format says how a source travels. The payload is the encoded manifest and then its data.
// Each piece is the next part of that, followed by a CRC-32C of the part. The CRC starts from
// Salt plus the piece's number, so that a slot's earlier contents do not pass.
type format struct {
	ManifestSize, DataSize int64
	Piece                  int
	Salt                   uint32
}

const checksumSize = 4

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (f format) validate() error {
	const maxData = 1 << 52
	if f.Piece < broadcast.MinPiece || f.Piece > broadcast.MaxPiece ||
		f.ManifestSize < 1 || f.ManifestSize > maxManifestSize || f.DataSize < 0 || f.DataSize > maxData {
		return fmt.Errorf("rank 0 announces %+v, which is out of range", f)
	}
	return nil
}

func (f format) payload() int64 { return f.ManifestSize + f.DataSize }
func (f format) pieces() int64  { return (f.payload()-1)/int64(f.Piece-checksumSize) + 1 }
func (f format) size() int64    { return f.payload() + f.pieces()*checksumSize }

// ringSize returns the bytes of the whole pieces that fit in memory and are needed.
func (f format) ringSize(memory int64) (int, error) {
	piece := int64(f.Piece)
	if least := min(f.pieces(), broadcast.MinSlots) * piece; memory < least {
		return 0, fmt.Errorf("rank 0's pieces need a --memory of %d KiB here; raise it, or give rank 0 the same", least>>10)
	}
	return int(min(f.pieces(), memory/piece) * piece), nil
}

func (f format) checksum(piece int, slot []byte) uint32 {
	return crc32.Update(f.Salt+uint32(piece), castagnoli, slot[:len(slot)-checksumSize])
}

// split returns the two parts of a piece, each with its offset. Either may be empty.
func (f format) split(piece int, slot []byte) (manifest, data part) {
	payload := slot[:len(slot)-checksumSize]
	offset := int64(piece) * int64(f.Piece-checksumSize)
	n := min(max(f.ManifestSize-offset, 0), int64(len(payload)))
	manifest = part{offset: min(offset, f.ManifestSize), data: payload[:n]}
	data = part{offset: offset + n - f.ManifestSize, data: payload[n:]}
	return manifest, data
}

// encoder fills rank 0's pieces.
type encoder struct {
	format
	source   *source
	manifest []byte
	turns    turns
}

func newEncoder(s *source, memory int64, receivers int) (*encoder, error) {
	manifest, err := s.encode()
	if err != nil {
		return nil, err
	}
	f := format{ManifestSize: int64(len(manifest)), DataSize: s.size(), Salt: rand.Uint32()}
	f.Piece = broadcast.PieceSize(f.payload(), memory, receivers)
	return &encoder{format: f, source: s, manifest: manifest, turns: make(turns, ioWorkers)}, nil
}

func (e *encoder) stream() *broadcast.Stream {
	return &broadcast.Stream{Size: e.size(), Piece: e.Piece, Fill: e.fill}
}

func (e *encoder) fill(ctx context.Context, piece int, slot []byte) error {
	if err := e.turns.take(ctx); err != nil {
		return err
	}
	defer e.turns.give()
	manifest, data := e.split(piece, slot)
	copy(manifest.data, e.manifest[manifest.offset:])
	if err := e.source.readAt(data.data, data.offset); err != nil {
		return err
	}
	binary.BigEndian.PutUint32(slot[len(slot)-checksumSize:], e.checksum(piece, slot))
	// No rank succeeds without the last piece.
	if int64(piece) == e.pieces()-1 {
		return e.source.verify(ctx)
	}
	return nil
}

// decoder drains a receiver's pieces into a dest, which it opens once the manifest is whole.
type decoder struct {
	format
	open     func(*manifest) (*dest, error)
	manifest []byte
	arrived  atomic.Int64 // of the manifest
	// opened is closed when dest is set.
	opened chan struct{}
	dest   *dest
	turns  turns
}

func newDecoder(f format, open func(*manifest) (*dest, error)) *decoder {
	return &decoder{format: f, open: open, manifest: make([]byte, f.ManifestSize), opened: make(chan struct{}), turns: make(turns, ioWorkers)}
}

func (d *decoder) stream() *broadcast.Stream {
	commit := func(context.Context) error { return d.dest.commit() }
	return &broadcast.Stream{Size: d.size(), Piece: d.Piece, Check: d.check, Drain: d.drain, Commit: commit}
}

var errChecksum = errors.New("a piece does not match rank 0's checksum")

func (d *decoder) check(piece int, slot []byte) error {
	if binary.BigEndian.Uint32(slot[len(slot)-checksumSize:]) != d.checksum(piece, slot) {
		return errChecksum
	}
	return nil
}

func (d *decoder) drain(ctx context.Context, piece int, slot []byte) error {
	manifest, data := d.split(piece, slot)
	if err := d.takeManifest(manifest); err != nil || len(data.data) == 0 {
		return err
	}
	select {
	case <-d.opened:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if err := d.turns.take(ctx); err != nil {
		return err
	}
	defer d.turns.give()
	return d.dest.writeAt(data.data, data.offset)
}

func (d *decoder) takeManifest(p part) error {
	if len(p.data) == 0 {
		return nil
	}
	copy(d.manifest[p.offset:], p.data)
	if d.arrived.Add(int64(len(p.data))) < d.ManifestSize {
		return nil
	}
	m, err := decodeManifest(d.manifest, d.DataSize)
	if err != nil {
		return err
	}
	d.dest, err = d.open(m)
	if err != nil {
		return err
	}
	close(d.opened)
	return nil
}

func (d *decoder) close() {
	if d.dest != nil {
		d.dest.close()
	}
}

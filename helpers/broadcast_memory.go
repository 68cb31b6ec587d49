package helpers

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/efa-go/verbs/internal/broadcast"
)

// broadcastMemory lays a broadcast's pieces over the regions, end to end. With a stream,
// the one region is a ring.
type broadcastMemory struct {
	regions []*Region
	// ends has the sum of the lengths up to and with each region.
	ends   []int64
	total  int64
	stream *broadcast.Stream
	size   int64
	piece  int64
	shape  broadcast.Shape
	layout broadcastLayout
}

// broadcastLayout is equal at ranks whose memories match.
type broadcastLayout struct {
	Regions int
	Size    int64
	Digest  string
}

func (l broadcastLayout) mismatch(root broadcastLayout) error {
	return fmt.Errorf("its regions differ in length from the root's, with %d bytes in %d against %d in %d; give all ranks the same lengths in the same order",
		l.Size, l.Regions, root.Size, root.Regions)
}

func newBroadcastMemory(regions []*Region, stream *broadcast.Stream, receivers int) broadcastMemory {
	m := broadcastMemory{regions: slices.Clone(regions), stream: stream}
	for _, r := range regions {
		m.total += int64(r.Len())
		m.ends = append(m.ends, m.total)
	}
	lengths := m.ends
	m.size = m.total
	m.piece = int64(broadcast.PieceSize(m.size, m.size, receivers))
	if stream != nil {
		m.size = stream.Size
		m.piece = int64(stream.Piece)
		lengths = nil
	}
	// No bytes make one empty piece, so that a receiver's success always needs the root.
	m.shape.Pieces = int(max(m.size-1, 0)/m.piece) + 1
	m.shape.Slots = int(max(m.total-1, 0)/m.piece) + 1
	digest := sha256.Sum256(fmt.Append(nil, m.piece, lengths))
	m.layout = broadcastLayout{Regions: len(regions), Size: m.size, Digest: fmt.Sprintf("%.16x", digest)}
	return m
}

// bytesIn returns the bytes of the first pieces.
func (m *broadcastMemory) bytesIn(pieces int) int64 { return min(int64(pieces)*m.piece, m.size) }

func (m *broadcastMemory) length(piece int) int64 { return m.bytesIn(piece+1) - m.bytesIn(piece) }

// offset returns where a piece lies in a memory of total bytes.
func (m *broadcastMemory) offset(piece int, total int64) int64 {
	return int64(piece) * m.piece % max(total, 1)
}

// slot returns a piece's place in a stream's ring.
func (m *broadcastMemory) slot(piece int) []byte {
	return m.regions[0].Bytes()[m.offset(piece, m.total):][:m.length(piece)]
}

// remoteMemory is a parent's broadcastMemory. Only a ring's length may differ from the child's.
type remoteMemory struct {
	link    *Link
	regions []RemoteRegion
	total   int64
	paths   int
}

// startRead starts a transfer for each region that a piece touches. It returns those that
// have started, also with an error.
func (m *broadcastMemory) startRead(ctx context.Context, from *remoteMemory, piece int) ([]*Transfer, error) {
	const leastStripe = 4 << 10
	// Each path gets a part of each piece, so that a piece takes less time on each hop.
	stripe := max((int(m.piece)+from.paths-1)/from.paths, leastStripe)
	start := m.offset(piece, m.total)
	shift := int(m.offset(piece, from.total) - start)
	end := start + m.length(piece)

	var transfers []*Transfer
	for i, _ := slices.BinarySearch(m.ends, start+1); start < end; i++ {
		region := m.regions[i]
		offset := region.Len() - int(m.ends[i]-start)
		length := int(min(end, m.ends[i]) - start)
		var segments []Segment
		for at := offset; at < offset+length; at += stripe {
			segments = append(segments, Segment{Local: at, Remote: at + shift, Len: min(stripe, offset+length-at)})
		}
		transfer, err := from.link.StartRead(ctx, region, from.regions[i], segments, TransferConfig{})
		if err != nil {
			return transfers, err
		}
		transfers = append(transfers, transfer)
		start += int64(length)
	}
	return transfers, nil
}

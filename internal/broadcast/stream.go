package broadcast

import "context"

// Stream makes a call of helpers.Transport.Broadcast move more bytes than its memory holds.
// The call's one region is then a ring of whole pieces: all of them, or MinSlots at least.
// The functions are called for many pieces at once, each with the bytes of its slot.
type Stream struct {
	// Size and Piece are in bytes, and the same at all ranks.
	Size  int64
	Piece int

	// Fill is the root's. It may be called again for a piece, in a later pass.
	Fill func(ctx context.Context, piece int, slot []byte) error

	// Check, Drain and Commit are a receiver's. A piece that fails Check is read again, and
	// no other rank sees it. Drain gets each piece once, and Commit follows the last.
	Check  func(piece int, slot []byte) error
	Drain  func(ctx context.Context, piece int, slot []byte) error
	Commit func(ctx context.Context) error
}

type streamKey struct{}

// WithStream returns the context for such a call. It keeps streams out of the public API.
func WithStream(ctx context.Context, s *Stream) context.Context {
	return context.WithValue(ctx, streamKey{}, s)
}

// StreamOf returns what WithStream was given, or nil.
func StreamOf(ctx context.Context) *Stream {
	s, _ := ctx.Value(streamKey{}).(*Stream)
	return s
}

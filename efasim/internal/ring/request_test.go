package ring

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzRequest(f *testing.F) {
	for _, ctrl := range []byte{0x80, 0x81, 0x92, 0xa0, 0xa2} {
		f.Add([]byte{1, 0, ctrl, 0x1c, 0, 0, 1, 0}, false)
		f.Add([]byte{1, 0, ctrl, 0x1c, 0, 0, 80, 0, 32: 80}, true)
	}
	f.Fuzz(func(t *testing.T, data []byte, wide bool) {
		entry, maxInline := make([]byte, RequestSize), MaxInline
		if wide {
			entry, maxInline = make([]byte, WideRequestSize), MaxWideInline
		}
		copy(entry, data)
		var r Request
		status := r.Decode(entry, wide)
		require.Equal(t, le.Uint16(entry), uint16(r.ID), "even a malformed request completes with its id")
		require.LessOrEqual(t, len(r.Inline()), maxInline)
		require.LessOrEqual(t, len(r.SGEs()), MaxSendSGE)
		require.Contains(t, []Status{OK, Internal, BadOp, TooLong}, status)
		if status == OK && r.Op != OpSend {
			require.EqualValues(t, r.Remote.Length, r.Length(), "both sides of a transfer are the same length")
			require.True(t, len(r.SGEs()) == 1 || r.Op == OpWrite && wide)
		}
	})
}

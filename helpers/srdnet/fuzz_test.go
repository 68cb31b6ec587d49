package srdnet

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/internal/test/efatest"
)

func FuzzDecode(f *testing.F) {
	for k := range kindReset + 2 {
		message := make([]byte, headerSize+int(k))
		(&header{version: wireVersion, kind: k, maxMessage: 100, from: 1}).encode(message)
		f.Add(message)
		f.Add(message[:headerSize-1])
	}
	f.Fuzz(func(t *testing.T, message []byte) {
		h, payload, ok := decode(message)
		if !ok {
			return
		}
		again := make([]byte, headerSize)
		h.encode(again)
		require.Equal(t, message, append(again, payload...))
		if h.kind != kindReset && h.version == wireVersion {
			require.NotZero(t, h.from)
			require.Greater(t, int(h.maxMessage), headerSize)
		}
	})
}

func FuzzAddress(f *testing.F) {
	f.Add(addr{endpointID{qpn: 7, instance: 1 << 63}, 1}.String())
	f.Add("host:80")
	f.Fuzz(func(t *testing.T, text string) {
		id, err := parseAddress(text)
		if err != nil {
			require.Less(t, len(err.Error()), 1000)
			return
		}
		require.Equal(t, id, efatest.Must(parseAddress(strings.ToUpper(addr{id, 1}.String())))(t))
	})
}

// FuzzReassembly compares any messages and reads with a model that has a flag for each byte.
// Five bytes of the script make a step: what to do, an offset and a length.
func FuzzReassembly(f *testing.F) {
	const window, steps = 40_000, 100
	for seed := range byte(10) {
		f.Add(efatest.Pattern(seed, 5*steps))
	}
	stream := efatest.Pattern(0, (steps+2)<<16)
	f.Fuzz(func(t *testing.T, script []byte) {
		r := newReassembly(window)
		var have []bool
		consumed, length := 0, -1
		for step := range slices.Chunk(script[:min(len(script)/5, steps)*5], 5) {
			size := int(binary.BigEndian.Uint16(step[3:])) % 20_000
			inOrder := slices.Index(have[consumed:], false)
			if inOrder < 0 {
				inOrder = len(have) - consumed
			}
			require.Equal(t, consumed+inOrder == length, r.complete())
			if step[0]%4 == 0 {
				got := make([]byte, size)
				require.Equal(t, stream[consumed:][:min(size, inOrder)], got[:r.read(got)])
				consumed += min(size, inOrder)
				if consumed == len(have) {
					require.False(t, slices.ContainsFunc(r.pages, func(p *page) bool { return p != nil }), "a page is kept with nothing to read")
				}
				continue
			}
			start := max(0, consumed-10_000) + int(binary.BigEndian.Uint16(step[1:]))
			end, last := start+size, step[0] == 1
			valid := end <= consumed+window && (length < 0 || end == length || end < length && !last) && (!last || end >= len(have))
			require.Equal(t, valid, r.put(uint64(start), stream[start:end], last))
			if valid && size > 0 {
				have = append(have, make([]bool, max(0, end-len(have)))...)
				copy(have[start:], slices.Repeat([]bool{true}, size))
			}
			if valid && last {
				length = end
			}
		}
	})
}

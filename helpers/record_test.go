package helpers

import (
	"encoding/hex"
	"encoding/json"
	"math"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
)

// These bytes are the formats of docs/transfers.md, which later releases must still read.
var (
	regionRecord = fromHex("45464152 01 02 0102030405060708 03" +
		"0000000000001000 0000000000000020 000000aa" + "0000000000002000 0000000000000020 000000bb")
	addressRecord = fromHex("45464154 01 01 0102030405060708 1112131415161718" + "fe800000000000000000000000000001 00000007 00001234")
	noticeRecord  = fromHex("01 1112131415161718 0000000000000002 0000000000000003")
)

func fromHex(text string) []byte {
	data, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		panic(err)
	}
	return data
}

func TestRecordFormats(t *testing.T) {
	var region RemoteRegion
	require.NoError(t, region.UnmarshalBinary(regionRecord))
	require.Equal(t, RemoteRegion{0x0102030405060708, grantRead | grantWrite,
		[]efa.Remote{{Addr: 0x1000, Len: 32, RKey: 0xaa}, {Addr: 0x2000, Len: 32, RKey: 0xbb}}}, region)

	var a address
	require.NoError(t, a.UnmarshalBinary(addressRecord))
	require.Equal(t, address{0x0102030405060708, 0x1112131415161718, []EndpointInfo{{efa.GID{0xfe, 0x80, 15: 1}, 7, 0x1234}}}, a)

	require.Equal(t, noticeRecord, notice{Version: 1, Session: 0x1112131415161718, Seq: 2, Tag: 3}.encode())
	require.Len(t, noticeRecord, noticeSize)

	for _, want := range []RemoteRegion{region, {}} {
		text, err := json.Marshal(want)
		require.NoError(t, err)
		got := RemoteRegion{owner: 1}
		require.NoError(t, json.Unmarshal(text, &got))
		require.Equal(t, want, got)
	}
}

func TestCorruptRegionRecords(t *testing.T) {
	with := func(changes map[int]byte) []byte {
		record := slices.Clone(regionRecord)
		for at, value := range changes {
			record[at] = value
		}
		return record
	}
	for want, record := range map[string][]byte{
		`starts with "EFAT`:        addressRecord,
		`starts with "EFAR"`:       regionRecord[:4],
		"has version 9":            with(map[int]byte{4: 9}),
		"counts 0 devices":         with(map[int]byte{5: 0}),
		"has 54 bytes":             regionRecord[:54],
		"has 56 bytes":             append(slices.Clone(regionRecord), 0),
		"unknown access bits":      with(map[int]byte{14: 4}),
		"lengths differ":           with(map[int]byte{30: 1}),
		"too long for this":        with(map[int]byte{23: 0x80, 43: 0x80}),
		"end of the address space": with(map[int]byte{15: 0xff, 23: 0x7f}),
	} {
		region := RemoteRegion{owner: 1}
		assert.ErrorContains(t, region.UnmarshalBinary(record), want)
		assert.Equal(t, RemoteRegion{owner: 1}, region)
	}
	require.ErrorContains(t, new(RemoteRegion).UnmarshalText([]byte("\x1b?")), `"\x1b?" is not`)
	require.ErrorContains(t, new(RemoteRegion).UnmarshalText(make([]byte, 2000)), "the longest record has 1728")
	require.ErrorIs(t, (*RemoteRegion)(nil).UnmarshalBinary(regionRecord), syscall.EINVAL)
}

func FuzzRemoteRegion(f *testing.F) {
	f.Add(regionRecord)
	f.Fuzz(func(t *testing.T, data []byte) {
		var region, again RemoteRegion
		if region.UnmarshalBinary(data) != nil {
			require.Zero(t, region)
			return
		}
		record, err := region.MarshalBinary()
		require.NoError(t, err)
		require.Equal(t, string(data), string(record))
		require.GreaterOrEqual(t, region.Len(), 0)
		for _, part := range region.parts {
			require.LessOrEqual(t, uint64(region.Len()), math.MaxUint64-part.Addr)
		}
		text, err := region.MarshalText()
		require.NoError(t, err)
		require.NoError(t, again.UnmarshalText(append(text, " \n"...)))
		require.Equal(t, region, again)
	})
}

func FuzzRemoteRegionText(f *testing.F) {
	f.Add("RUZBUgEBAQIDBAUGBwgDAAAAAAAAEAAAAAAAAAAAIAAAAKo=")
	f.Fuzz(func(t *testing.T, text string) {
		var region RemoteRegion
		if err := region.UnmarshalText([]byte(text)); err != nil {
			require.Zero(t, region)
			require.Less(t, len(err.Error()), 600)
		}
		require.LessOrEqual(t, len(region.parts), maxDevices)
	})
}

func FuzzTransportAddress(f *testing.F) {
	f.Add(addressRecord)
	f.Fuzz(func(t *testing.T, data []byte) {
		var a address
		if a.UnmarshalBinary(data) != nil {
			require.Zero(t, a)
			return
		}
		require.NotEmpty(t, a.endpoints)
		record, err := a.MarshalBinary()
		require.NoError(t, err)
		require.Equal(t, data, record)
	})
}

func FuzzNotice(f *testing.F) {
	f.Add(noticeRecord)
	f.Add(append(slices.Clone(noticeRecord), 0))
	f.Fuzz(func(t *testing.T, data []byte) {
		n, ok := decodeNotice(data)
		require.Equal(t, len(data) == noticeSize && data[0] == 1, ok)
		if ok {
			require.Equal(t, data, n.encode())
		}
	})
}

func FuzzGatherEntry(f *testing.F) {
	f.Add("rank/1", []byte(`{"version":1,"size":3,"nonce":"n","echo":"","value":[1]}`))
	f.Add("rank/-1", []byte(`{}`))
	f.Fuzz(func(t *testing.T, key string, data []byte) {
		r := &round{Group: Group{Rank: 2, Size: 3}, entries: make([]gatherEntry, 3)}
		r.absorb(key, data)
		require.Zero(t, r.entries[2], "the store overwrote this rank's own entry")
		for _, entry := range r.entries {
			require.True(t, entry.Nonce == "" || entry.Size == 3 && json.Valid(entry.Value))
		}
		require.Less(t, len(r.describeMissing()), 600)
	})
}

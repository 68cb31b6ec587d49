package wire

import (
	"encoding/base64"
	"encoding/hex"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// These are as docs/formats.md lays them out.
var (
	regionRecord = fromHex("45464152 03 02 0102030405060708 0000000000000009 1112131415161718 0000000000000005 03 0001" +
		"0000000000001000 0000000000000020 000000aa" + "0000000000002000 0000000000000020 000000bb")
	partsRecord = fromHex("45464152 03 01 0102030405060708 0000000000000009 0000000000000000 0000000000000000 01 0002" +
		"0000000000001000 0000000000000020 000000aa" + "0000000000001020 0000000000000010 000000bb")
	addressRecord = fromHex("45464154 03 01 0102030405060708 1112131415161718 0000000000000021" +
		"fe800000000000000000000000000001 00000007 00001234 00000008 00005678 0000000000000002")

	noticeRecord = fromHex("11 1112131415161718 00 00 00000002 0000000000000003 0000000000000005")
	targetRecord = fromHex("15 1112131415161718 05 04 00000002 0000000000000003 00000008 00005678")
	revokeRecord = fromHex("16 1112131415161718 00 02 00000002 0000000000000003 0000000000000004")
	closeRecord  = fromHex("1a 1112131415161718 00 00 00000002 0000000000000003 0000000000000001")
	probeRecord  = fromHex("01 1112131415161718 fe800000000000000000000000000001 0007 00001234")
)

func fromHex(text string) []byte {
	data, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		panic(err)
	}
	return data
}

func TestFormats(t *testing.T) {
	const id, session = 0x0102030405060708, 0x1112131415161718
	for record, want := range map[string]Region{
		"":                   {},
		string(regionRecord): {id, 9, session, 5, MayRead | MayWrite, 2, 32, []efa.Remote{{Addr: 0x1000, Len: 32, RKey: 0xaa}, {Addr: 0x2000, Len: 32, RKey: 0xbb}}},
		string(partsRecord):  {id, 9, 0, 0, MayRead, 1, 48, []efa.Remote{{Addr: 0x1000, Len: 32, RKey: 0xaa}, {Addr: 0x1020, Len: 16, RKey: 0xbb}}},
	} {
		require.Equal(t, want, efatest.Must(DecodeRegion([]byte(record)))(t))
		require.Equal(t, record, string(want.Encode()))
	}

	gid := efa.GID{0xfe, 0x80, 15: 1}
	address := Address{id, session, 0x21, []Card{{gid, NewQP(7, 0x1234), NewQP(8, 0x5678), 2}}}
	require.Equal(t, address, efatest.Must(DecodeAddress(addressRecord))(t))
	require.Equal(t, addressRecord, address.Encode())

	for record, want := range map[string]Message{
		string(noticeRecord): {Kind: Notice, Link: session, Seq: 2, Tag: 3, Written: 5},
		string(targetRecord): {Kind: TargetReply, Link: session, Card: 5, Flags: HasTarget, Seq: 2, Generation: 3, Target: NewQP(8, 0x5678)},
		string(revokeRecord): {Kind: RevokeLeases, Link: session, Flags: MustConfirm, Seq: 2, Range: Range{3, 4}},
		string(closeRecord):  {Kind: Close, Link: session, Seq: 2, Count: 3, Written: 1},
		string(probeRecord):  {Kind: Probe, Link: session, GID: gid, Receiver: NewQP(7, 0x1234)},
	} {
		got, ok := DecodeMessage([]byte(record))
		require.True(t, ok)
		require.Equal(t, want, got)
		require.Equal(t, record, string(want.Encode(new([MessageSize]byte))))
	}
}

func with(record []byte, changes map[int]byte) []byte {
	record = slices.Clone(record)
	for at, value := range changes {
		record[at] = value
	}
	return record
}

func TestCorruptRecords(t *testing.T) {
	for want, record := range map[string][]byte{
		`starts with "EFAT`:        addressRecord,
		`starts with "EFAR"`:       regionRecord[:4],
		"upgrade all hosts":        with(regionRecord, map[int]byte{4: 1}),
		"counts 0 devices":         with(regionRecord, map[int]byte{5: 0}),
		"has 80 bytes":             regionRecord[:80],
		"has 82 bytes":             append(slices.Clone(regionRecord), 0),
		"unknown access bits":      with(regionRecord, map[int]byte{38: 4}),
		"lengths differ":           with(regionRecord, map[int]byte{56: 1}),
		"too long for this":        with(partsRecord, map[int]byte{49: 0x7f, 69: 0x7f}),
		"end of the address space": with(regionRecord, map[int]byte{41: 0xff, 49: 0x7f}),
		"counts 0 parts":           with(partsRecord, map[int]byte{40: 0}),
		"counts 65282 parts":       with(partsRecord, map[int]byte{39: 0xff}),
		"cut short":                partsRecord[:40],
	} {
		_, err := DecodeRegion(record)
		assert.ErrorContains(t, err, want)
	}
	_, err := DecodeRegionText([]byte("\x1b?"))
	require.ErrorContains(t, err, `"\x1b?" is not`)
	_, err = DecodeRegionText(make([]byte, 2000))
	require.ErrorContains(t, err, "the longest record has 1764")
	_, err = DecodeAddress(with(addressRecord, map[int]byte{47: 1}))
	require.ErrorContains(t, err, "16 bits")
}

func FuzzRegion(f *testing.F) {
	f.Add(regionRecord, 3, 20)
	f.Add(partsRecord, 30, 10)
	f.Fuzz(func(t *testing.T, data []byte, offset, length int) {
		region, err := DecodeRegion(data)
		if err != nil || len(data) == 0 {
			require.Zero(t, region)
			return
		}
		require.Equal(t, data, region.Encode())
		require.GreaterOrEqual(t, region.Len, 0)
		require.Equal(t, region, efatest.Must(DecodeRegionText([]byte(base64.StdEncoding.EncodeToString(data)+" \n")))(t))
		if part, err := region.Slice(offset, length); err == nil {
			require.Equal(t, length, efatest.Must(DecodeRegion(part.Encode()))(t).Len)
		}
	})
}

func FuzzRegionText(f *testing.F) {
	f.Add(base64.StdEncoding.EncodeToString(regionRecord))
	f.Fuzz(func(t *testing.T, text string) {
		region, err := DecodeRegionText([]byte(text))
		if err != nil {
			require.Zero(t, region)
			require.Less(t, len(err.Error()), 600)
		}
		require.LessOrEqual(t, region.Devices, MaxDevices)
	})
}

func FuzzAddress(f *testing.F) {
	f.Add(addressRecord)
	f.Add(addressRecord[:20])
	f.Fuzz(func(t *testing.T, data []byte) {
		if a, err := DecodeAddress(data); err != nil {
			require.Zero(t, a)
		} else {
			require.Equal(t, data, a.Encode())
		}
	})
}

func FuzzMessage(f *testing.F) {
	f.Add(noticeRecord)
	f.Add(append(slices.Clone(noticeRecord), 0))
	f.Add(probeRecord)
	f.Add(with(closeRecord, map[int]byte{0: 9}))
	f.Fuzz(func(t *testing.T, data []byte) {
		m, ok := DecodeMessage(data)
		require.Equal(t, len(data) == MessageSize && (data[0] >= 1 && data[0] <= 6 || data[0] >= 16 && data[0] <= 26), ok)
		if ok {
			require.Equal(t, data, m.Encode(new([MessageSize]byte)))
		}
	})
}

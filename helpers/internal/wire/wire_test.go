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

// The first release wrote these bytes, and every later one must read them.
var (
	regionRecord = fromHex("45464152 01 02 0102030405060708 03" +
		"0000000000001000 0000000000000020 000000aa" + "0000000000002000 0000000000000020 000000bb")
	addressRecord = fromHex("45464154 01 01 0102030405060708 1112131415161718" + "fe800000000000000000000000000001 00000007 00001234")
	noticeRecord  = fromHex("01 1112131415161718 0000000000000002 0000000000000003")
)

// These are version 2.
var (
	partsRecord = fromHex("45464152 02 01 0102030405060708 01 0002" +
		"0000000000001000 0000000000000020 000000aa" + "0000000000001020 0000000000000010 000000bb")
	fullRecord  = fromHex("02 1112131415161718 0000000000000002 01 00 000000000000")
	crossRecord = fromHex("02 1112131415161718 0000000000000000 03 05 000000000000")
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
		string(regionRecord): {id, MayRead | MayWrite, 2, 32, []efa.Remote{{Addr: 0x1000, Len: 32, RKey: 0xaa}, {Addr: 0x2000, Len: 32, RKey: 0xbb}}},
		string(partsRecord):  {id, MayRead, 1, 48, []efa.Remote{{Addr: 0x1000, Len: 32, RKey: 0xaa}, {Addr: 0x1020, Len: 16, RKey: 0xbb}}},
	} {
		require.Equal(t, want, efatest.Must(DecodeRegion([]byte(record)))(t))
		require.Equal(t, record, string(want.Encode()))
	}

	address := Address{id, session, []Endpoint{{efa.GID{0xfe, 0x80, 15: 1}, 7, 0x1234}}}
	require.Equal(t, address, efatest.Must(DecodeAddress(addressRecord))(t))
	require.Equal(t, addressRecord, address.Encode())

	for record, want := range map[string]Message{
		string(noticeRecord): {Session: session, Seq: 2, Tag: 3},
		string(fullRecord):   {Kind: MailboxFull, Session: session, Seq: 2},
		string(crossRecord):  {Kind: CrossRequest, Session: session, Device: 5},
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
		"has version 9":            with(regionRecord, map[int]byte{4: 9}),
		"counts 0 devices":         with(regionRecord, map[int]byte{5: 0}),
		"has 54 bytes":             regionRecord[:54],
		"has 56 bytes":             append(slices.Clone(regionRecord), 0),
		"unknown access bits":      with(regionRecord, map[int]byte{14: 4}),
		"lengths differ":           with(regionRecord, map[int]byte{30: 1}),
		"too long for this":        with(partsRecord, map[int]byte{25: 0x7f, 45: 0x7f}),
		"end of the address space": with(regionRecord, map[int]byte{15: 0xff, 23: 0x7f}),
		"counts 1 parts":           with(partsRecord, map[int]byte{16: 1}),
		"counts 65282 parts":       with(partsRecord, map[int]byte{15: 0xff}),
		"cut short":                partsRecord[:16],
	} {
		_, err := DecodeRegion(record)
		assert.ErrorContains(t, err, want)
	}
	_, err := DecodeRegionText([]byte("\x1b?"))
	require.ErrorContains(t, err, `"\x1b?" is not`)
	_, err = DecodeRegionText(make([]byte, 2000))
	require.ErrorContains(t, err, "the longest record has 1728")
	_, err = DecodeAddress(with(addressRecord, map[int]byte{39: 1}))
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
	f.Add("RUZBUgEBAQIDBAUGBwgDAAAAAAAAEAAAAAAAAAAAIAAAAKo=")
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
	f.Add(with(fullRecord, map[int]byte{17: 9}))
	f.Fuzz(func(t *testing.T, data []byte) {
		m, ok := DecodeMessage(data)
		require.Equal(t, len(data) == MessageSize && (data[0] == 1 || data[0] == 2 && data[17] >= 1 && data[17] <= 4), ok)
		if ok {
			require.Equal(t, data[:19], m.Encode(new([MessageSize]byte))[:19])
		}
	})
}

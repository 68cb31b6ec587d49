package efa_test

import (
	"bytes"
	"encoding/hex"
	"math"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/test/efatest"
)

const goldenRemote = "0102030405060708" + "0000000a0b0c0d0e" + "11223344"

func TestRemoteRecord(t *testing.T) {
	want := efa.Remote{Addr: 0x0102030405060708, Len: 0x0a0b0c0d0e, RKey: 0x11223344}
	record := efatest.Must(want.MarshalBinary())(t)
	require.Equal(t, goldenRemote, hex.EncodeToString(record))
	var got efa.Remote
	require.NoError(t, got.UnmarshalBinary(record))

	refused(t, got.UnmarshalBinary(nil), syscall.EINVAL, "0 bytes, not 20")
	refused(t, got.UnmarshalBinary(make([]byte, 19)), syscall.EINVAL, "19 bytes, not 20")
	refused(t, got.UnmarshalBinary(make([]byte, 21)), syscall.EINVAL, "21 bytes, not 20")
	refused(t, got.UnmarshalBinary(efatest.Must(efa.Remote{Addr: 2, Len: math.MaxUint64 - 1}.MarshalBinary())(t)), syscall.EINVAL, "corrupt")
	require.Equal(t, want, got)
}

func TestRemoteSlice(t *testing.T) {
	remote := efa.Remote{Addr: 1000, Len: 100, RKey: 7}
	require.Equal(t, efa.Remote{Addr: 1090, Len: 10, RKey: 7}, efatest.Must(remote.Slice(90, 10))(t))
	require.Equal(t, efa.Remote{Addr: 1100, RKey: 7}, efatest.Must(remote.Slice(100, 0))(t))
	for _, bad := range [][2]int{{-1, 2}, {1, -1}, {91, 10}, {math.MaxInt, math.MaxInt}} {
		refused(t, second(remote.Slice(bad[0], bad[1])), syscall.EINVAL, "do not lie within")
	}
}

func FuzzRemote(f *testing.F) {
	f.Add(efatest.Must(hex.DecodeString(goldenRemote))(f), 3, 5)
	f.Add([]byte("short"), -1, math.MaxInt)
	f.Fuzz(func(t *testing.T, record []byte, offset, length int) {
		var remote efa.Remote
		if remote.UnmarshalBinary(record) != nil {
			require.Zero(t, remote)
			return
		}
		require.Equal(t, record, efatest.Must(remote.MarshalBinary())(t))
		if part, err := remote.Slice(offset, length); err == nil {
			require.True(t, remote.Addr <= part.Addr && part.Addr <= part.Addr+part.Len && part.Addr+part.Len <= remote.Addr+remote.Len)
		}
	})
}

func TestGIDText(t *testing.T) {
	want := efa.GID{0xfe, 0x80, 8: 0x0a, 0xbc, 15: 1}
	require.Equal(t, "fe80::abc:0:0:1", want.String())
	require.Equal(t, []uint64{0xfe80000000000000, 0x0abc000000000001}, []uint64{want.SubnetPrefix(), want.InterfaceID()})
	for _, text := range []string{"fe80::abc:0:0:1", " FE80::ABC:0:0:1\n", "fe80:0000:0000:0000:0abc:0000:0000:0001"} {
		require.Equal(t, want, efatest.Must(efa.ParseGID(text))(t))
	}
	got := want
	for _, text := range []string{"", "10.0.0.1", "fe80::1%eth0", "fe80::g", "fe80::1\x1b[2J"} {
		err := got.UnmarshalText([]byte(text))
		refused(t, err, syscall.EINVAL, "such as fe80::")
		require.NotContains(t, err.Error(), "\x1b")
	}
	require.Equal(t, want, got)
}

func TestBothPackagesParseAGIDAlike(t *testing.T) {
	for text, valid := range map[string]bool{
		"fe80::1": true, "::ffff:10.0.0.1": true, strings.Repeat(" ", 500) + "FE80::1": true,
		"10.0.0.1": false, "fe80::1%eth0": false, "": false, strings.Repeat(" ", 2000) + "fe80::1": false,
	} {
		var raw verbs.GID
		rawErr := raw.UnmarshalText([]byte(text))
		gid, err := efa.ParseGID(text)
		require.Equal(t, []bool{valid, valid}, []bool{rawErr == nil, err == nil}, "%q", text)
		require.Equal(t, efa.GID(*raw.Raw()), gid)
	}
}

func FuzzGID(f *testing.F) {
	for _, seed := range []string{"fe80::1", "::ffff:1.2.3.4", " :: ", "x"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if gid, err := efa.ParseGID(text); err == nil {
			require.Equal(t, gid, efatest.Must(efa.ParseGID(gid.String()))(t))
		} else {
			require.Less(t, len(err.Error()), 1000)
		}
	})
}

func TestRNRRetryText(t *testing.T) {
	for text, want := range map[string]efa.RNRRetry{
		"default": 0, "0": efa.RNRRetries(0), "6\n": efa.RNRRetries(6), "Forever": efa.RNRForever, "7": efa.RNRRetries(7),
	} {
		got := efa.RNRRetries(1)
		require.NoError(t, got.UnmarshalText([]byte(text)))
		require.Equal(t, want, got)
	}
	require.NotZero(t, efa.RNRRetries(0), "no retry is not the default")
	require.Equal(t, "invalid", efa.RNRRetries(256+3).String())
	for _, text := range []string{"8", "-1", "invalid", ""} {
		refused(t, new(efa.RNRRetry).UnmarshalText([]byte(text)), syscall.EINVAL, "is not 0 to 6")
	}
}

func TestLongInputIsRefusedWithoutACopy(t *testing.T) {
	long := bytes.Repeat([]byte{0x80}, 32<<20)
	text := string(long)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	errs := []error{
		new(efa.GID).UnmarshalText(long), second(efa.ParseGID(text)), new(efa.RNRRetry).UnmarshalText(long),
		new(efa.Remote).UnmarshalBinary(long), second(efa.Open(text)),
	}
	runtime.ReadMemStats(&after)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))
	for _, err := range errs {
		require.ErrorContains(t, err, "has 33554432 bytes")
	}
}

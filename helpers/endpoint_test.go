package helpers_test

import (
	"encoding/hex"
	"encoding/json"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/internal/test/efatest"
)

var someEndpoint = helpers.EndpointInfo{GID: efa.GID{0xfe, 0x80, 9: 1, 11: 2, 13: 3, 15: 4}, QPN: 0x0a0b0c, QKey: 0x11223344}

// goldenEndpoint is someEndpoint as Python's struct.pack("!16sII", ...) writes it.
const goldenEndpoint = "fe800000000000000001000200030004" + "000a0b0c" + "11223344"

func requireInvalid(t *testing.T, err error, words string) {
	t.Helper()
	require.ErrorIs(t, err, syscall.EINVAL)
	require.ErrorContains(t, err, words)
}

func errorOf[T any](_ T, err error) error { return err }

func TestEndpointRecord(t *testing.T) {
	record := efatest.Must(someEndpoint.MarshalBinary())(t)
	require.Equal(t, goldenEndpoint, hex.EncodeToString(record))
	var got helpers.EndpointInfo
	require.NoError(t, got.UnmarshalBinary(record))

	requireInvalid(t, got.UnmarshalBinary(nil), "0 bytes, not 24")
	requireInvalid(t, got.UnmarshalBinary(make([]byte, 23)), "23 bytes, not 24")
	requireInvalid(t, got.UnmarshalBinary(make([]byte, 25)), "25 bytes, not 24")
	requireInvalid(t, (*helpers.EndpointInfo)(nil).UnmarshalBinary(record), "is nil")
	record[16] = 1
	requireInvalid(t, got.UnmarshalBinary(record), "more than 24 bits")
	require.Equal(t, someEndpoint, got)

	wide := helpers.EndpointInfo{QPN: 1 << 24}
	for _, err := range []error{errorOf(wide.MarshalBinary()), errorOf(wide.MarshalText()), errorOf(wide.Peer(nil))} {
		requireInvalid(t, err, "more than 24 bits")
	}
}

func TestEndpointText(t *testing.T) {
	require.Equal(t, `"fe80::1:2:3:4/658188/0x11223344"`, string(efatest.Must(json.Marshal(someEndpoint))(t)))
	var got helpers.EndpointInfo
	for _, text := range []string{
		"fe80::1:2:3:4/658188/0x11223344",
		" FE80::1:2:3:4 / 0XA0B0C / 287454020\r\n",
		"fe80:0000:0000:0000:0001:0002:0003:0004/0658188/0x0011223344", // a leading zero is not octal
	} {
		got = helpers.EndpointInfo{}
		require.NoError(t, got.UnmarshalText([]byte(text)))
		require.Equal(t, someEndpoint, got)
	}
	for text, words := range map[string]string{
		"": "is not GID/QPN/QKEY", "::1/2": "is not GID/QPN/QKEY", "::1/2/3/4": "is not GID/QPN/QKEY", "\x1b[2J": `"\x1b[2J"`,
		"10.0.0.1/1/1": "IPv6", "::1/-1/1": `"-1" is not a number`, "::1/1/0x100000000": "of 32 bits", "::1/ab/1": "after 0x",
		"::1//1": "is not a number", "::1/16777216/1": "more than 24 bits",
	} {
		requireInvalid(t, got.UnmarshalText([]byte(text)), words)
		require.Equal(t, someEndpoint, got)
	}
	require.Less(t, len(got.UnmarshalText([]byte(strings.Repeat("x", 1<<20))).Error()), 300)
}

func FuzzEndpointRecord(f *testing.F) {
	f.Add(efatest.Must(hex.DecodeString(goldenEndpoint))(f))
	f.Add([]byte("GET / HTTP/1.1\r\nHost: ab"))
	f.Fuzz(func(t *testing.T, record []byte) {
		var info helpers.EndpointInfo
		if info.UnmarshalBinary(record) != nil {
			require.Zero(t, info)
			return
		}
		require.Equal(t, record, efatest.Must(info.MarshalBinary())(t))
	})
}

func FuzzEndpointText(f *testing.F) {
	f.Add(someEndpoint.String())
	f.Add("::ffff:1.2.3.4/ 0X1 /00")
	f.Add("//")
	f.Fuzz(func(t *testing.T, text string) {
		var info, again helpers.EndpointInfo
		if info.UnmarshalText([]byte(text)) != nil {
			require.Zero(t, info)
			return
		}
		require.NoError(t, again.UnmarshalText(efatest.Must(info.MarshalText())(t)))
		require.Equal(t, info, again)
	})
}

func TestLocalEndpointAndItsPeer(t *testing.T) {
	n := efatest.NewNode(t, efatest.Config{})
	qp := efatest.Own(n.PD.CreateQP(efa.QPConfig{SendCQ: n.CQ, RecvCQ: n.CQ}))(t)
	requireInvalid(t, errorOf(helpers.LocalEndpointInfo(qp)), "call Prepare first")
	require.NoError(t, qp.ToInit(efa.PrepareConfig{QKey: 77}))
	info := efatest.Must(helpers.LocalEndpointInfo(qp))(t)
	require.Equal(t, helpers.EndpointInfo{GID: n.GID, QPN: qp.Num(), QKey: 77}, info)

	peer := efatest.Own(info.Peer(n.PD))(t)
	require.Equal(t, []any{n.GID, qp.Num(), uint32(77)}, []any{peer.AH.GID(), peer.QPN, peer.QKey})
	require.NoError(t, peer.Close())
	require.ErrorIs(t, n.QP.PostSend(efa.Send(1, peer.Dest)), efa.ErrClosed)
}

func TestNilArgumentsOfTheBasicHelpers(t *testing.T) {
	for _, err := range []error{
		errorOf(helpers.LocalEndpointInfo(nil)), errorOf(someEndpoint.Peer(nil)), errorOf(helpers.Connect(t.Context(), nil, nil)),
		errorOf(helpers.RegSlice(nil, []int{1}, 0)), errorOf(helpers.Alloc(nil, 1, 0)),
		errorOf(helpers.WriteWRs(nil, efa.Dest{}, efa.Remote{}, helpers.ChunkConfig{})),
		errorOf(helpers.ReadWRs(new(efa.MR), efa.Dest{}, efa.Remote{}, helpers.ChunkConfig{})),
		errorOf(new(helpers.Buffer).MR().Query()), errorOf((*helpers.Buffer)(nil).MR().Query()),
		efatest.CallEveryMethod(t, new(helpers.EndpointInfo))["Peer"],
	} {
		require.ErrorIs(t, err, efa.ErrClosed)
	}
	require.Error(t, efatest.CallEveryMethod[helpers.EndpointInfo](t, nil)["UnmarshalText"])
	for _, err := range []error{
		new(helpers.Peer).Close(), (*helpers.Peer)(nil).Close(),
		efatest.CallEveryMethod[helpers.Buffer](t, nil)["Close"], efatest.CallEveryMethod(t, new(helpers.Buffer))["Close"],
	} {
		require.NoError(t, err)
	}
}

func TestLongEndpointTextIsRefusedAtOnce(t *testing.T) {
	err := new(helpers.EndpointInfo).UnmarshalText(append(make([]byte, 32<<20), "/1/1"...))
	requireInvalid(t, err, "the limit is 256")
	require.Less(t, len(err.Error()), 200)
}

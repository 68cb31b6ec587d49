package verbs_test

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs"
)

func TestAGIDIsAnAddressInTextAndJSON(t *testing.T) {
	var gid verbs.GID
	gid.Global().SetHostSubnetPrefix(0xfe80 << 48)
	gid.Global().SetHostInterfaceID(0x1_00ab)
	assert.Equal(t, "fe80::1:ab fe80::1:ab", fmt.Sprint(gid, " ", &gid))

	text, err := json.Marshal(verbs.GlobalRoute{DGID: gid})
	require.NoError(t, err)
	assert.Contains(t, string(text), `"DGID":"fe80::1:ab"`)

	for _, typed := range []string{"fe80::1:ab", " FE80:0000:0000:0000:0000:0000:0001:00AB\n"} {
		var got verbs.GID
		require.NoError(t, got.UnmarshalText([]byte(typed)))
		assert.Equal(t, gid, got)
	}
	for _, bad := range []string{"", "fe80::1%eth0", "efa_0", strings.Repeat("\x00", 128), strings.Repeat("f", 32<<20)} {
		got := gid
		err := got.UnmarshalText([]byte(bad))
		require.ErrorContains(t, err, "not a GID")
		assert.Less(t, len(err.Error()), 400)
		assert.Equal(t, gid, got)
	}
}

func TestJSONRefusesToCutAnArrayShort(t *testing.T) {
	list := []verbs.SGE{{Length: 1}, {Length: 2}}
	_, err := json.Marshal(verbs.RecvWR{SGList: &list[0], NumSGE: 2})
	require.ErrorContains(t, err, "RecvWR.SGList points at an array")

	text, err := json.Marshal(verbs.RecvWR{SGList: &list[1], NumSGE: 1})
	require.NoError(t, err)
	assert.Contains(t, string(text), `"Length":2`)

	_, err = json.Marshal(verbs.EFAWQAttr{Doorbell: new(uint32)})
	require.ErrorContains(t, err, "EFAWQAttr.Doorbell")
	_, err = json.Marshal(verbs.MRInitAttr{Buf: new(verbs.Buf)})
	require.ErrorContains(t, err, "Buf is opaque")
}

func TestBigEndianFieldsConvert(t *testing.T) {
	var wc verbs.WC
	wc.SetHostImmData(0x01020304)
	assert.Equal(t, []byte{1, 2, 3, 4}, binary.NativeEndian.AppendUint32(nil, *wc.ImmData()))
	assert.EqualValues(t, 0x01020304, wc.HostImmData())
	assert.Equal(t, []byte{1, 2}, binary.NativeEndian.AppendUint16(nil, verbs.BigEndian[uint16](0x0102)))
}

func TestNamesEndAtTheirFirstZero(t *testing.T) {
	var device verbs.Device
	copy(device.Name[:], "efa_0\x00old")
	assert.Equal(t, "efa_0", device.NameString())
	copy(device.Name[:], strings.Repeat("x", 100))
	assert.Len(t, device.NameString(), len(device.Name))
}

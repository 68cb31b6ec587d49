package verbs_test

import (
	"encoding"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/internal/enumtext"
)

func TestEnumsPrintByName(t *testing.T) {
	for want, v := range map[string]fmt.Stringer{
		"RTS":                     verbs.QPStateRTS,
		"SRD":                     verbs.QPTypeDriver,
		"UNKNOWN":                 verbs.NodeUnknown,
		"4096":                    verbs.MTU4096,
		"1000":                    verbs.WCStatus(1000),
		"-7":                      verbs.NodeType(-7),
		"0":                       verbs.AccessFlags(0),
		"LOCAL_WRITE|REMOTE_READ": verbs.AccessLocalWrite | verbs.AccessRemoteRead,
		"RELAXED_ORDERING":        verbs.AccessOptionalFirst,
		"SIGNALED|0x80000000":     verbs.SendSignaled | 1<<31,
		"XRC|RAW_SCATTER_FCS":     verbs.DeviceXRC | verbs.DeviceRawScatterFCS,

		"BYTE_LEN|IMM|QP_NUM|SRC_QP|SLID|SL|DLID_PATH_BITS": verbs.WCStandardFlags,
	} {
		assert.Equal(t, want, v.String())
	}
}

func TestEnumsReadWhatPeopleType(t *testing.T) {
	var access verbs.AccessFlags
	require.NoError(t, access.UnmarshalText([]byte(" remote_read | Local_Write ")))
	assert.Equal(t, verbs.AccessLocalWrite|verbs.AccessRemoteRead, access)

	require.ErrorContains(t, access.UnmarshalText([]byte("REMOTE_WRITE|nope")), `"nope" is not a verbs.AccessFlags: use a number that fits, or one of LOCAL_WRITE,`)
	assert.Equal(t, verbs.AccessLocalWrite|verbs.AccessRemoteRead, access, "a failure changes nothing")

	require.NoError(t, access.UnmarshalText(nil))
	assert.Zero(t, access)

	for _, text := range []string{"", "256", "-1", "ETHERNET|INFINIBAND"} {
		assert.Error(t, new(verbs.LinkLayer).UnmarshalText([]byte(text)), text)
	}
	assert.Error(t, new(verbs.NodeType).UnmarshalText([]byte("0xffffffff")))
}

func TestLongTextIsRefusedAndNotEchoed(t *testing.T) {
	for _, v := range []encoding.TextUnmarshaler{new(verbs.QPState), new(verbs.AccessFlags)} {
		for _, text := range []string{strings.Repeat("\x00", 32<<20), strings.Repeat("1|", 1<<20) + "1", strings.Repeat("x", 4000)} {
			err := v.UnmarshalText([]byte(text))
			require.Error(t, err)
			assert.Less(t, len(err.Error()), 500)
		}
		assert.ErrorContains(t, v.UnmarshalText(make([]byte, 4097)), "the limit is 4096")
	}
}

func roundTrip[T interface {
	enumtext.Integer
	encoding.TextMarshaler
}](t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range uint64(600) {
		want := [2]T{T(i), T(random.Uint64())}
		text, err := json.Marshal(want)
		require.NoError(t, err)
		var got [2]T
		require.NoError(t, json.Unmarshal(text, &got))
		require.Equal(t, want, got, "%s", text)
	}
}

func TestEveryValueSurvivesJSON(t *testing.T) {
	t.Run("names that are numbers", roundTrip[verbs.MTU])
	t.Run("signed", roundTrip[verbs.NodeType])
	t.Run("one byte", roundTrip[verbs.LinkLayer])
	t.Run("flags with masks", roundTrip[verbs.AccessFlags])
	t.Run("64 flags", roundTrip[verbs.CreateCQWCFlags])
}

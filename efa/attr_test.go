package efa_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// when returns value if the rig has f, and else zero.
func when[T any](r rig, f feature, value T) (zero T) {
	if r.has(f) {
		return value
	}
	return zero
}

func TestDeviceAttributes(t *testing.T) {
	efatest.Fabric(t)
	eachPlatform(t, func(t *testing.T, r rig) {
		dev := r.open(0)
		require.Equal(t, efa.DeviceAttr{
			FWVersion: "0.0.0.0", HWVersion: uint32(r.profile.PartID), NodeGUID: dev.Device().GUID, VendorID: 0x1d0f, VendorPartID: uint32(r.profile.PartID),
			MaxAH: 1024, MaxCQ: 512, MaxCQE: 32768, MaxMR: 262144, MaxMRSize: uint64(r.profile.MaxMRSize), MaxPD: 256, MaxPKeys: 1,
			MaxQP: 256, MaxQPWR: r.profile.MaxSQDepth, MaxSGE: 2, PhysPortCount: 1,
		}, efatest.Must(dev.QueryDevice())(t))
		require.Equal(t, 4, dev.NumCompVectors())

		require.Equal(t, efa.EFADeviceAttr{
			Caps: when(r, rdmaRead, efa.CapRDMARead) | when(r, rnrRetry, efa.CapRNRRetry) | when(r, extendedCQ, efa.CapCQWithSGID) |
				when(r, rdmaWrite, efa.CapRDMAWrite) | when(r, unsolicited, efa.CapUnsolicitedWriteRecv) |
				when(r, dmaBufCQ, efa.CapCQWithExtMemDMABuf) | when(r, counters, efa.CapCompCntr),
			InlineBufSize: 32, InlineBufSizeEx: max(when(r, depthQueries, 32), when(r, wideRequests, 80)),
			MaxRDMASize: when(r, rdmaRead, 1<<30), MaxSQWR: r.profile.MaxSQDepth, MaxRQWR: 32768, MaxSQSGE: 2, MaxRQSGE: 3,
		}, efatest.Must(dev.QueryEFADevice())(t))

		codes := map[int][2]uint8{400: {64, 4}, 200: {64, 2}, 100: {32, 2}}[r.profile.LinkGbps]
		require.Equal(t, efa.PortAttr{
			State: efa.PortActive, MaxMTU: efa.MTU4096, ActiveMTU: efa.MTU4096, ActiveSpeed: codes[0], ActiveWidth: codes[1],
			LinkGbps: float64(r.profile.LinkGbps), GIDTableLen: 1, PKeyTableLen: 1, LinkLayer: efa.LinkLayerUnspecified, MaxMsgSize: 8928,
		}, efatest.Must(dev.QueryPort(1))(t))

		gid := efatest.Must(dev.QueryGID(1, 0))(t)
		require.Equal(t, []uint64{0xfe80 << 48, dev.Device().GUID}, []uint64{gid.SubnetPrefix(), gid.InterfaceID()})
	})
}

func TestLinkRates(t *testing.T) {
	rates := []int{25, 50, 100, 170, 200, 400, 800, 1600}
	devices := efatest.Profiles(slices.Repeat([]string{"p6"}, len(rates))...)
	for i, gbps := range rates {
		devices[i].LinkGbps = gbps
	}
	if !efatest.OwnFabric(t, efasim.Config{Devices: devices}) {
		return
	}
	var got []float64
	for i := range rates {
		dev := efatest.Own(efa.Open(fmt.Sprint("efa_", i)))(t)
		got = append(got, efatest.Must(dev.QueryPort(1))(t).LinkGbps)
	}
	want := []float64{25, 50, 100, 120, 200, 400, 800, 1600}
	if efatest.Release(t) < 49 {
		want[len(want)-1] = 800
	}
	require.Equal(t, want, got)
}

func TestPortsAndGIDsOutOfRange(t *testing.T) {
	dev := newest(t).open(0)
	for _, port := range []int{-1, 0, 2, 257} {
		refused(t, second(dev.QueryPort(port)), syscall.EINVAL, fmt.Sprintf("the port is %d; use 1 to 1", port))
		refused(t, second(dev.QueryGID(port, 0)), syscall.EINVAL, "the port")
	}
	for _, index := range []int{-1, 1, 1 << 32} {
		refused(t, second(dev.QueryGID(1, index)), syscall.EINVAL, "the index")
	}
}

func TestAnotherMakersDeviceCanOnlyBeQueried(t *testing.T) {
	n := newest(t).node(0, efatest.Config{})
	efa.Disguise(n.Dev)
	require.False(t, n.Dev.IsEFA())
	require.Positive(t, efatest.Must(n.Dev.QueryDevice())(t).MaxQP)
	for _, err := range []error{
		second(n.Dev.QueryEFADevice()), second(n.Dev.CreateCQ(efa.CQConfig{})), second(n.PD.CreateAH(n.GID)),
		second(n.PD.CreateQP(efa.QPConfig{SendCQ: n.CQ, RecvCQ: n.CQ})), second(n.Dev.CreateCompCounter()),
	} {
		refused(t, err, errors.ErrUnsupported, "is not an EFA device")
	}
}

func TestAttributesPrintAndSurviveJSON(t *testing.T) {
	for _, c := range []struct {
		attr fmt.Stringer
		want string
	}{
		{efa.Device{Name: "efa_0", GUID: 0xab, NUMANode: -1}, "{Name:efa_0 GUID:0x00000000000000ab PCIAddress: NUMANode:-1}"},
		{efa.DeviceAttr{VendorID: 0x1d0f, MaxQP: 256}, "VendorID:0x1d0f"},
		{efa.EFADeviceAttr{Caps: efa.CapRDMARead | efa.CapRDMAWrite}, "{Caps:" + efa.CapRDMARead.String() + "|" + efa.CapRDMAWrite.String()},
		{efa.PortAttr{State: efa.PortActive, ActiveMTU: efa.MTU4096}, "ActiveMTU:4096"},
		{efa.AHAttr{DGID: efa.GID{0xfe, 0x80, 15: 1}}, "DGID:fe80::1"},
		{efa.MRAttr{Valid: efa.MRValidRecvICID, RecvICID: 3}, "RecvICID:3"},
		{efa.QPAttr{State: efa.QPStateRTS, QKey: 0x1234, RNRRetry: efa.RNRRetries(0)}, "QKey:0x1234 PSN:0 Port:0 PKeyIndex:0 RNRRetry:0"},
		{efa.QPCap{MaxSendWR: 128}, "{MaxSendWR:128 "},
		{efa.WQLayout{Buffer: 0x1000, Caps: efa.WQCap64BitReqID}, "{Buffer:0x1000 Doorbell:0x0"},
		{efa.CQLayout{Entries: 16}, "Entries:16}"},
		{efa.CompCounterCaps{MaxCounters: 5, Ops: efa.CounterOpSend}, "MaxCounters:5"},
		{efa.DataOrder{Aligned128: true}, "{WholeMessage:false Aligned128:true}"},
	} {
		require.Contains(t, c.attr.String(), c.want)
		back := reflect.New(reflect.TypeOf(c.attr))
		require.NoError(t, json.Unmarshal(efatest.Must(json.Marshal(c.attr))(t), back.Interface()))
		require.Equal(t, c.attr, back.Elem().Interface())
	}
}

// The numbers are those of Python's efa package, whose programs may have stored them.
func TestEnumsHaveTheirWireValuesAndNames(t *testing.T) {
	require.EqualValues(t, 4, efa.QPTypeUD)
	require.EqualValues(t, 255, efa.QPTypeSRD)
	require.Equal(t, efa.WCFieldsStandard, efa.WCFieldByteLen|efa.WCFieldImm|efa.WCFieldQPNum|efa.WCFieldSrcQP|
		efa.WCFieldSLID|efa.WCFieldSL|efa.WCFieldDLIDPathBits)
	for value, want := range map[fmt.Stringer]string{
		efa.QPTypeSRD: "SRD", efa.QPTypeUD: "UD", efa.QPStateRTS: "RTS", efa.OpWriteImm: "RDMA write with immediate",
		efa.AccessLocalWrite | efa.AccessRemoteRead: "LOCAL_WRITE|REMOTE_READ", efa.WCRemAccessErr: "REM_ACCESS_ERR",
	} {
		require.Equal(t, want, value.String())
	}
}

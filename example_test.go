//go:build linux && cgo && (amd64 || arm64)

package verbs_test

import (
	"fmt"
	"math/rand/v2"
	"unsafe"

	"github.com/efa-go/verbs"
)

// This lists the EFA devices and their addresses. Here must and check panic on an error.
func ExampleDevices() {
	devices, free, err := verbs.Devices()
	check(err)
	defer free()

	efas := map[string]verbs.GID{}
	for _, device := range devices {
		ctx := must(verbs.OpenDevice(device))
		var attr verbs.EFADeviceAttr
		if verbs.EFAQueryDevice(ctx, &attr, uint32(unsafe.Sizeof(attr))) == nil {
			var gid verbs.GID
			check(verbs.QueryGID(ctx, 1, 0, &gid))
			efas[device.NameString()] = gid // it prints as fe80::...
		}
		check(verbs.CloseDevice(ctx))
	}
	fmt.Println("found an EFA:", len(efas) > 0)
	// Output: found an EFA: true
}

// An SRD queue pair sends a message to itself. Between two hosts, each side would
// give the other its GID, QP number and qkey. Here must and check panic on an error.
func Example_send() {
	devices, free, err := verbs.Devices()
	check(err)
	defer free()
	ctx := must(verbs.OpenDevice(devices[0]))
	defer func() { check(verbs.CloseDevice(ctx)) }()
	pd := must(verbs.AllocPD(ctx))
	defer func() { check(verbs.DeallocPD(pd)) }()
	cq := must(verbs.CreateCQ(ctx, 16, nil, nil, 0))
	defer func() { check(verbs.DestroyCQ(cq)) }()

	var srd verbs.EFAQPInitAttr
	qp := must(verbs.EFACreateQPEx(ctx, &verbs.QPInitAttrEx{
		QPType: verbs.QPTypeDriver, SendCQ: cq, RecvCQ: cq,
		Cap:      verbs.QPCap{MaxSendWR: 8, MaxRecvWR: 8, MaxSendSGE: 1, MaxRecvSGE: 1},
		CompMask: verbs.QPInitAttrPD | verbs.QPInitAttrSendOpsFlags,
		PD:       pd, SendOpsFlags: verbs.QPExWithSend,
	}, &srd, uint32(unsafe.Sizeof(srd))))
	defer func() { check(verbs.DestroyQP(qp)) }()

	qkey := rand.Uint32() >> 1 // the top bit needs privilege
	check(verbs.ModifyQP(qp, &verbs.QPAttr{QPState: verbs.QPStateInit, PortNum: 1, QKey: qkey},
		verbs.QPAttrState|verbs.QPAttrPKeyIndex|verbs.QPAttrPort|verbs.QPAttrQKey))
	check(verbs.ModifyQP(qp, &verbs.QPAttr{QPState: verbs.QPStateRTR}, verbs.QPAttrState))
	check(verbs.ModifyQP(qp, &verbs.QPAttr{QPState: verbs.QPStateRTS}, verbs.QPAttrState|verbs.QPAttrSQPSN))

	peer := verbs.AHAttr{IsGlobal: 1, PortNum: 1}
	check(verbs.QueryGID(ctx, 1, 0, &peer.GRH.DGID))
	ah := must(verbs.CreateAH(pd, &peer))
	defer func() { check(verbs.DestroyAH(ah)) }()

	buf := make([]byte, 128) // the first half is sent, and the second receives
	mr := must(verbs.RegMRSlice(pd, buf, verbs.AccessLocalWrite))
	defer func() { check(verbs.DeregMR(mr)) }()

	var bad *verbs.RecvWR
	inbox := verbs.SGE{Addr: uint64(mr.Addr) + 64, Length: 64, LKey: mr.LKey}
	check(verbs.PostRecv(qp, &verbs.RecvWR{WRID: 1, SGList: &inbox, NumSGE: 1}, &bad))

	ex := must(verbs.QPToQPEx(qp))
	check(verbs.WRStart(ex))
	ex.WRID = 2
	ex.WRFlags = verbs.SendSignaled
	check(verbs.WRSend(ex))
	check(verbs.WRSetSGE(ex, mr.LKey, uint64(mr.Addr), uint32(copy(buf, "hello"))))
	check(verbs.WRSetUDAddr(ex, ah, qp.QPNum, qkey))
	check(verbs.WRComplete(ex))

	for pending := 2; pending > 0; { // the send and the receive, in either order
		var wc verbs.WC
		if must(verbs.PollCQ(cq, 1, &wc)) == 0 {
			continue
		}
		pending--
		if wc.Status != verbs.WCSuccess {
			panic(wc.Status)
		}
		if wc.Opcode == verbs.WCRecv {
			fmt.Printf("received %q\n", buf[64:][:wc.ByteLen])
		}
	}
	// Output: received "hello"
}

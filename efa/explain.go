package efa

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/efa-go/verbs/internal/memlock"
	"github.com/efa-go/verbs/internal/work"
)

// The operations that have explanations of their own.
const (
	opOpen          = "open device"
	opAllocPD       = "allocate PD"
	opCreateAH      = "create AH"
	opCreateCQ      = "create CQ"
	opCreateQP      = "create QP"
	opCreateCounter = "create completion counter"
	opAttachCounter = "attach completion counter"
	opModifyQP      = "modify QP"
	opRegMR         = "register memory"
	opRegDMABuf     = "register dma-buf"
	opPoll          = "poll CQ"
)

type refusal struct {
	op    string // empty for any operation
	errno syscall.Errno
}

const (
	causeNoAccess = "this user may not open its file under /dev/infiniband; make that readable and writable, " +
		"and in a container pass the device in (in Kubernetes, request vpc.amazonaws.com/efa)"
	causeOldDriver  = "the kernel's efa driver or the device lacks this; a newer driver may have it"
	causeNoDMABuf   = "the kernel's efa driver cannot register a dma-buf; that takes Linux 5.16 or later, or a recent driver from AWS"
	causeP4dAlone   = "a p4d or p4de exchanges EFA traffic with no other instance type"
	causeDeviceGone = "the device has been removed or has failed; see the kernel's log, and open it again"
)

var causes = map[refusal]string{
	{opOpen, syscall.EACCES}: causeNoAccess,
	{opOpen, syscall.EPERM}:  causeNoAccess,
	{opOpen, syscall.ENOENT}: "its file is missing from /dev/infiniband; load the ib_uverbs module, and in a container pass the device in",
	{opCreateAH, syscall.EINVAL}: "the device cannot reach that GID; check that it is the peer's, " +
		"and that the peer is in the same Availability Zone and VPC (" + causeP4dAlone + ")",
	{opCreateQP, syscall.EINVAL}: "a depth, the service level or another setting is more than the device allows; try the defaults",
	{opModifyQP, syscall.EINVAL}: "the QP cannot make that move from its state, or the mask does not suit the move; " +
		"the order is RESET, INIT, RTR, RTS, which Prepare follows",
	{opModifyQP, syscall.EOPNOTSUPP}: "EFA has port 1 and pkey index 0 only, and changes only the state, the qkey, " +
		"the PSN and, on SRD, the RNR retry count",
	{opModifyQP, syscall.EPERM}:            "a qkey of 0x80000000 or more needs CAP_NET_RAW; choose a smaller one",
	{opAttachCounter, syscall.EINVAL}:      "attach it before the QP reaches RTR, and name at least one operation",
	{opAttachCounter, syscall.EBUSY}:       "one of those operations already has a counter; leave it out, or use a new QP",
	{opRegMR, syscall.EPERM}:               "this process may lock no memory; " + memlock.Advice,
	{opRegDMABuf, syscall.EBADF}:           "the descriptor is not open",
	{opRegDMABuf, syscall.EINVAL}:          "the descriptor is not a dma-buf, or the range lies outside it",
	{opRegDMABuf, syscall.EOPNOTSUPP}:      causeNoDMABuf,
	{opRegDMABuf, syscall.EPROTONOSUPPORT}: causeNoDMABuf,
	{opPoll, syscall.EINVAL}:               "the CQ held a completion of a QP that is gone, and dropped it; poll again",

	{"", syscall.EOPNOTSUPP}:      causeOldDriver,
	{"", syscall.EPROTONOSUPPORT}: causeOldDriver,
	{"", syscall.EIO}:             causeDeviceGone,
	{"", syscall.ENODEV}:          causeDeviceGone,
	{"", syscall.ETIME}:           causeDeviceGone,
	{"", syscall.EMFILE}:          "the process is out of file descriptors; raise ulimit -n",
}

// atLimit explains the ENOMEM of a device that has limit objects of a kind. It passes
// other errors on.
func atLimit(op string, err error, limit int, kind string) error {
	if !errors.Is(err, syscall.ENOMEM) {
		return err
	}
	return &Error{Op: op, Errno: syscall.ENOMEM, Cause: fmt.Sprintf(
		"the device is at its %s limit (%d %ss), which all processes share; close some, or use another device", kind, limit, kind)}
}

// explain gives the likely cause of a refusal and what to do about it, or nothing.
func explain(op string, errno syscall.Errno) string {
	if cause, ok := causes[refusal{op, errno}]; ok {
		return cause
	}
	return causes[refusal{"", errno}]
}

var completionCauses = map[uint32]string{
	work.VendorFlushed: "the QP went to the error state, or the address handle was closed, before the request was done; " +
		"post it again with working ones",
	work.VendorInternal: "the device failed inside; replace the QP, and see the kernel's log",
	work.VendorBadOp:    "the device does not have this operation; check its capabilities",
	work.VendorBadAH:    "the address handle was closed while the request was in flight; keep it open until the completion",
	work.VendorBadLKey: "a local buffer is not inside an open region of the QP's PD, or the device must write to it " +
		"and the region lacks AccessLocalWrite; take SGEs from an MR that stays open until the completion",
	work.VendorTooLong: "the message is longer than the receive buffer or than the device's limit; post larger receives, " +
		"with 40 more bytes on UD",
	work.VendorBadRKey: "the remote range is not inside an open region of the target QP's PD, or that region lacks " +
		"AccessRemoteRead; get a fresh Remote from the target",
	work.VendorPeerReset: "the peer reset the connection; exchange endpoints again",
	work.VendorNoSuchQP: "the peer has no working QP with that number and qkey: it is closed, failed or not yet prepared, " +
		"or its process is gone; exchange endpoints again",
	work.VendorNoReceive:       "the peer had no receive posted; post receives before the sends, or raise PrepareConfig.RNRRetry",
	work.VendorReceiveTooShort: "the peer's receive buffer is shorter than the message; post larger receives there",
	work.VendorBadResponse:     "the peer's device gave an unexpected answer; see the kernel's log on both hosts",
	work.VendorPeerSilent:      "the peer stopped answering; check that its instance and its link are up",
	work.VendorUnknownPeer: "the target has no address handle for this device; " +
		"create a Peer on both sides before an RDMA read or write",
	work.VendorUnreachable: "the peer never answered; the security group must allow all traffic to and from itself, " +
		"as a rule for 0.0.0.0/0 does not cover EFA (and " + causeP4dAlone + ")",
	work.VendorFeatureMismatch: "the two QPs disagree on a feature; set UnsolicitedWriteRecv on both or on neither",
}

// A target that has no RDMA write refuses AccessRemoteWrite, so the advice covers that case too.
const causeBadRKeyOfWrite = "the remote range is not inside an open region of the target QP's PD, or that region does not " +
	"allow writes; get a fresh Remote from the target, registered with AccessRemoteWrite if its device has RDMA write " +
	"(a p4d's has none: have that side read, or send to it)"

func explainCompletion(wc *WC) string {
	if wc.VendorErr == work.VendorBadRKey && wc.Opcode == WCRDMAWrite {
		return causeBadRKeyOfWrite
	}
	if cause, ok := completionCauses[wc.VendorErr]; ok {
		return cause
	}
	return "this library does not know the code; see the kernel's log"
}

package ring

import (
	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/internal/work"
)

// statuses gives the status that libefa reports for each of the device's errors.
var statuses = func() (table [256]verbs.WCStatus) {
	for code := range table {
		table[code] = verbs.WCGeneralErr
	}
	for code, status := range map[uint8]verbs.WCStatus{
		work.VendorFlushed:         verbs.WCWRFlushErr,
		work.VendorInternal:        verbs.WCLocQPOpErr,
		work.VendorBadOp:           verbs.WCLocQPOpErr,
		work.VendorBadAH:           verbs.WCLocQPOpErr,
		work.VendorBadLKey:         verbs.WCLocProtErr,
		work.VendorTooLong:         verbs.WCLocLenErr,
		work.VendorBadRKey:         verbs.WCRemAccessErr,
		work.VendorPeerReset:       verbs.WCRemAbortErr,
		work.VendorNoSuchQP:        verbs.WCRemInvRdReqErr,
		work.VendorNoReceive:       verbs.WCRNRRetryExcErr,
		work.VendorReceiveTooShort: verbs.WCRemInvReqErr,
		work.VendorBadResponse:     verbs.WCBadRespErr,
		work.VendorPeerSilent:      verbs.WCRespTimeoutErr,
		work.VendorUnknownPeer:     verbs.WCRemOpErr,
		work.VendorUnreachable:     verbs.WCRespTimeoutErr,
		work.VendorFeatureMismatch: verbs.WCRemInvReqErr,
	} {
		table[code] = status
	}
	return table
}()

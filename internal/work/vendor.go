package work

import "github.com/efa-go/verbs"

// The device's own codes for a failed request, which verbs passes on as the
// vendor error.
const (
	VendorFlushed         = 1
	VendorInternal        = 2
	VendorBadOp           = 3
	VendorBadAH           = 4
	VendorBadLKey         = 5
	VendorTooLong         = 6
	VendorBadRKey         = 7
	VendorPeerReset       = 8
	VendorNoSuchQP        = 9
	VendorNoReceive       = 10
	VendorReceiveTooShort = 11
	VendorBadResponse     = 12
	VendorPeerSilent      = 13
	VendorUnknownPeer     = 14
	VendorUnreachable     = 15
	VendorFeatureMismatch = 18
)

// Statuses gives the status that the newest libefa reports for each of the device's errors.
var Statuses = func() (table [256]verbs.WCStatus) {
	for code := range table {
		table[code] = verbs.WCGeneralErr
	}
	for code, status := range map[uint8]verbs.WCStatus{
		VendorFlushed:         verbs.WCWRFlushErr,
		VendorInternal:        verbs.WCLocQPOpErr,
		VendorBadOp:           verbs.WCLocQPOpErr,
		VendorBadAH:           verbs.WCLocQPOpErr,
		VendorBadLKey:         verbs.WCLocProtErr,
		VendorTooLong:         verbs.WCLocLenErr,
		VendorBadRKey:         verbs.WCRemAccessErr,
		VendorPeerReset:       verbs.WCRemAbortErr,
		VendorNoSuchQP:        verbs.WCRemInvRdReqErr,
		VendorNoReceive:       verbs.WCRNRRetryExcErr,
		VendorReceiveTooShort: verbs.WCRemInvReqErr,
		VendorBadResponse:     verbs.WCBadRespErr,
		VendorPeerSilent:      verbs.WCRespTimeoutErr,
		VendorUnknownPeer:     verbs.WCRemOpErr,
		VendorUnreachable:     verbs.WCRespTimeoutErr,
		VendorFeatureMismatch: verbs.WCRemInvReqErr,
	} {
		table[code] = status
	}
	return table
}()

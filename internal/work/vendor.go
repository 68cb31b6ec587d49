package work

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

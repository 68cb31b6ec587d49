package efa

import "github.com/efa-go/verbs"

// feature is something that a device, or an old rdma-core, may lack.
type feature struct {
	name    string
	release int    // the first major release of rdma-core that has it
	caps    Caps   // the capability that it needs, if any
	devices string // where that capability is found
}

var (
	featureRead        = feature{"RDMA read", 27, CapRDMARead, "p4d, p5 and later instance types"}
	featureWrite       = feature{"RDMA write", 46, CapRDMAWrite, "p5, c6i, trn1 and later instance types"}
	featureRNRRetry    = feature{"an RNR retry count", 32, CapRNRRetry, "newer devices and drivers"}
	featureSGID        = feature{"the sender's GID", 43, CapCQWithSGID, "newer devices and drivers"}
	featureUnsolicited = feature{"unsolicited write receive", 52, CapUnsolicitedWriteRecv, "p5en and later instance types"}
	featureDMABufCQ    = feature{"a CQ in dma-buf memory", 59, CapCQWithExtMemDMABuf, "newer devices and drivers"}
	featureCounters    = feature{"completion counters", 65, CapCompCntr, "the newest devices and drivers"}

	featureDMABuf         = feature{name: "a dma-buf region", release: 38}
	featureChannels       = feature{name: "a completion channel", release: 38}
	featureDataOrder      = feature{name: "a query of data order", release: 46}
	featureDestroyRetry   = feature{name: "a second try to destroy a QP or a CQ", release: 48}
	featureServiceLevel   = feature{name: "a service level", release: 55}
	featureDoorbellUnmap  = feature{name: "unmapping a CQ's doorbell", release: 56}
	featureIdleSubCQs     = feature{name: "polling of idle sub-CQs", release: 59}
	featureDirect         = feature{name: "the direct path", release: 60}
	featureSingleThreaded = feature{name: "a CQ without libefa's lock", release: 60}
	featureWideRequests   = feature{name: "a 128-byte request", release: 63}
	featureHints          = feature{name: "a processing hint", release: 64}
)

// inLibrary reports whether the loaded rdma-core is known to have f.
func (f *feature) inLibrary() bool {
	loaded, err := verbs.LoadedRelease()
	return err == nil && loaded.Major >= f.release
}

// require returns an error that says whether the library or the device lacks f.
//
// A library of unknown release passes, so that it is not refused what it has. That is safe
// only if an older library answers the call with an error. Where it would hang or crash, the
// caller also probes for the feature (see CQ.open), or asks inLibrary.
func (c *Context) require(op string, f *feature) error {
	if c.efa.Caps&f.caps != 0 {
		return nil
	}
	switch loaded, err := verbs.LoadedRelease(); {
	case err == nil && loaded.Major < f.release:
		return unsupported(op, "%s needs rdma-core %d or later, and the loaded library is %v; upgrade it", f.name, f.release, loaded)
	case f.caps == 0:
		return nil
	case err != nil: // an old library hides the capability too
		return unsupported(op, "%s needs %s, and rdma-core %d or later; either device %s or the loaded library, "+
			"whose release is unknown, lacks it", f.name, f.devices, f.release, c.Name())
	}
	return c.deviceLacks(op, f)
}

func (c *Context) deviceLacks(op string, f *feature) error {
	return unsupported(op, "device %s lacks %s, which needs %s; its capabilities are %v", c.Name(), f.name, f.devices, c.efa.Caps)
}

// need is a feature, and whether a config asks for it.
type need struct {
	asked   bool
	feature *feature
}

// requireAll is require for each feature that is asked for.
func (c *Context) requireAll(op string, needs ...need) error {
	if !c.isEFA {
		return unsupported(op, "device %s is not an EFA device; Devices lists those that are", c.Name())
	}
	for _, n := range needs {
		if !n.asked {
			continue
		}
		if err := c.require(op, n.feature); err != nil {
			return err
		}
	}
	return nil
}

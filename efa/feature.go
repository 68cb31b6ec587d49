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
	featureServiceLevel   = feature{name: "a service level", release: 55}
	featureSubCQSweep     = feature{name: "polling of idle sub-CQs", release: 59}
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
// A library of unknown release gets the benefit of the doubt.
func (c *Context) require(op string, f *feature) error {
	if c.efa.Caps&f.caps != 0 {
		return nil
	}
	if loaded, err := verbs.LoadedRelease(); err == nil && loaded.Major < f.release {
		return unsupported(op, "%s needs rdma-core %d or later, and the loaded library is %v; upgrade it", f.name, f.release, loaded)
	}
	if f.caps != 0 {
		return c.deviceLacks(op, f)
	}
	return nil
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

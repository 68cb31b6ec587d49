package efasim

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"strings"

	"github.com/efa-go/verbs/efasim/internal/spec"
)

// Profile describes one emulated device. Get one from [ProfileNamed], and change
// what a test needs. The struct may gain fields.
type Profile struct {
	Name   string // the instance type
	Zone   string // devices with different zones cannot make address handles for each other
	PartID uint16 // the PCI device id, such as 0xefa1

	RDMARead             bool // can read, and be read
	RDMAWrite            bool // can write, and be written
	UnsolicitedWriteRecv bool // can take a write with immediate without a posted receive
	Notifications        bool // has completion channels, and a doorbell on each CQ
	WideRequests         bool // takes 128-byte requests: 80 inline bytes, and inline RDMA write
	RequestID64          bool // carries 64-bit request ids, for libraries that ask
	Counters             bool // has completion counters
	DataInOrder          bool // reports that aligned 128-byte blocks land in order

	LinkGbps int // the speed that the port reports, rounded down as the driver does; it limits nothing
	SubCQs   int // rings in each CQ

	MaxQP  int // QPs, for all processes together
	MaxCQ  int // CQs, likewise
	MaxPD  int // PDs, likewise
	MaxAH  int // AHs, likewise; those of one PD for one GID count once
	MaxMR  int // MRs, likewise
	MaxCQE int // entries in a CQ

	MinSQDepth int // libefa grants at least this depth; 0 for no minimum
	MaxSQDepth int // in 64-byte requests; a power of two
	MaxRQDepth int // in SGEs; a power of two
	MaxBatch   int // 64-byte requests between two doorbells; 0 for no limit

	MaxMsgSize  int // bytes in a send
	MaxRDMASize int // bytes in a read or a write
	MaxMRSize   int // bytes in an MR
	MaxPages    int // the page budget: registered pages of any size, for all processes together

	Place PCIPlace // where sysfs shows it

	// NotEFA makes the device an RDMA device of another kind, named rxe_N in place of efa_N.
	// It can be opened and queried, and makes only PDs.
	NotEFA bool

	// Inaccessible shows the device in sysfs but gives it no device file, like a card
	// that was not passed into a container. libibverbs does not list it.
	Inaccessible bool

	// NoDriver leaves the card on the PCI bus and nowhere else, as when its driver failed to
	// start it. The other devices keep their names.
	NoDriver bool

	// OpenFails makes opening the device fail with ENODEV, as when its firmware has stopped
	// answering. libibverbs lists it.
	OpenFails bool
}

// ProfileNames lists the names that [ProfileNamed] knows, oldest first.
func ProfileNames() []string {
	var names []string
	for _, p := range profiles() {
		names = append(names, p.Name)
	}
	return names
}

// ProfileNamed returns the profile "c5n", "p4d", "p5", "p5en" or "p6". It also takes
// the instance types that docs/aws.md lists, with or without a size: "trn1", or
// "p6-b200.48xlarge". Letter case and surrounding spaces do not matter.
func ProfileNamed(name string) (Profile, error) {
	family, _, _ := strings.Cut(strings.ToLower(strings.TrimSpace(name)), ".")
	for _, p := range profiles() {
		if p.Name != family && !slices.Contains(sameCard[p.Name], family) {
			continue
		}
		switch family {
		case "p6-b300":
			p.MaxSQDepth = 2048
		case "c7gn", "hpc7g":
			p.Name = family
			p.RDMAWrite = false
			p.UnsolicitedWriteRecv = false
		}
		return p, nil
	}
	return Profile{}, fmt.Errorf("efasim: no profile %.40q: choose one of %s, or an instance type that has the same card",
		name, strings.Join(ProfileNames(), ", "))
}

// sameCard gives each profile's other instance families.
var sameCard = map[string][]string{
	"c5n":  {"g4dn", "g5", "p3dn"},
	"p4d":  {"p4de"},
	"p5":   {"p5e", "trn1", "c6i", "c7i", "hpc7a"},
	"p5en": {"trn2", "c8g", "c7gn", "hpc7g"},
	"p6":   {"p6-b200", "p6-b300", "c8gn"},
}

// profiles builds each generation on the one before.
func profiles() []Profile {
	c5n := Profile{
		Name: "c5n", PartID: 0xefa0, Notifications: true, LinkGbps: 100, SubCQs: 2,
		MaxQP: 256, MaxCQ: 512, MaxPD: 256, MaxAH: 1024, MaxMR: 1 << 18, MaxCQE: 1 << 15,
		MaxSQDepth: 4096, MaxRQDepth: 1 << 15,
		MaxMsgSize: 8928, MaxRDMASize: 1 << 30, MaxMRSize: min(96<<30, math.MaxInt), MaxPages: 24 << 20,
	}
	p4d := c5n
	p4d.Name = "p4d"
	p4d.RDMARead = true
	p5 := p4d
	p5.Name = "p5"
	p5.PartID = 0xefa1
	p5.RDMAWrite = true
	p5.UnsolicitedWriteRecv = true
	p5.DataInOrder = true
	p5.SubCQs = 1
	p5.MinSQDepth = 16
	p5.MaxBatch = 16
	p5en := p5
	p5en.Name = "p5en"
	p5en.PartID = 0xefa2
	p5en.LinkGbps = 200
	p5en.MaxMRSize = min(192<<30, math.MaxInt)
	p5en.WideRequests = true
	p5en.Counters = true
	p5en.DataInOrder = false
	p6 := p5en
	p6.Name = "p6"
	p6.PartID = 0xefa3
	p6.LinkGbps = 400
	p6.RequestID64 = true
	p6.DataInOrder = true
	return []Profile{c5n, p4d, p5, p5en, p6}
}

// spec is the profile as the device process takes it, but for its place.
func (p *Profile) spec() spec.Profile {
	return spec.Profile{
		Name: p.Name, Zone: p.Zone, PartID: p.PartID,
		RDMARead: p.RDMARead, RDMAWrite: p.RDMAWrite, UnsolicitedWriteRecv: p.UnsolicitedWriteRecv,
		Notifications: p.Notifications, WideRequests: p.WideRequests, RequestID64: p.RequestID64,
		Counters: p.Counters, DataInOrder: p.DataInOrder, LinkGbps: p.LinkGbps, SubCQs: p.SubCQs,
		MaxQP: p.MaxQP, MaxCQ: p.MaxCQ, MaxPD: p.MaxPD, MaxAH: p.MaxAH, MaxMR: p.MaxMR, MaxCQE: p.MaxCQE,
		MinSQDepth: p.MinSQDepth, MaxSQDepth: p.MaxSQDepth, MaxRQDepth: p.MaxRQDepth, MaxBatch: p.MaxBatch,
		MaxMsgSize: p.MaxMsgSize, MaxRDMASize: p.MaxRDMASize, MaxMRSize: p.MaxMRSize, MaxPages: p.MaxPages,
		NotEFA: p.NotEFA, Inaccessible: p.Inaccessible, NoDriver: p.NoDriver, OpenFails: p.OpenFails,
	}
}

// check holds each limit to what the descriptors' fields can express.
func (p *Profile) check() error {
	const max15, max16 = 1 << 15, math.MaxUint16
	for _, limit := range []struct {
		name             string
		value, low, high int
	}{
		{"SubCQs", p.SubCQs, 1, 16}, {"LinkGbps", p.LinkGbps, 0, max16},
		{"MaxQP", p.MaxQP, 1, max16}, {"MaxCQ", p.MaxCQ, 1, max16}, {"MaxPD", p.MaxPD, 1, max16},
		{"MaxAH", p.MaxAH, 1, max16}, {"MaxMR", p.MaxMR, 1, 1 << 19}, {"MaxCQE", p.MaxCQE, 1, max15},
		{"MaxSQDepth", p.MaxSQDepth, 2, max15}, {"MaxRQDepth", p.MaxRQDepth, 1, max15},
		{"MinSQDepth", p.MinSQDepth, 0, p.MaxSQDepth}, {"MaxBatch", p.MaxBatch, 0, max16},
		{"MaxMsgSize", p.MaxMsgSize, 1, max15}, {"MaxRDMASize", p.MaxRDMASize, 1, math.MaxInt32},
		{"MaxMRSize", p.MaxMRSize, 1, math.MaxInt}, {"MaxPages", p.MaxPages, 1, math.MaxInt},
	} {
		if limit.value < limit.low || limit.value > limit.high {
			return fmt.Errorf("%s is %d, and must be from %d to %d (start from ProfileNamed)", limit.name, limit.value, limit.low, limit.high)
		}
	}
	if bits.OnesCount(uint(p.MaxSQDepth)) != 1 || bits.OnesCount(uint(p.MaxRQDepth)) != 1 {
		return errors.New("MaxSQDepth and MaxRQDepth must be powers of two")
	}
	if p.MinSQDepth == 1 || p.MaxBatch == 1 {
		return errors.New("MinSQDepth and MaxBatch may not be 1, on which libefa loops for ever")
	}
	return nil
}

package efa_test

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// ability is something that a device or its driver may lack. It follows the firmware and the
// driver, so it is read from the profile or from the device, and never from the part id.
type ability uint

const (
	reads ability = 1 << iota
	writes
	limitsRNRRetries
	reportsSGID
	takesUnsolicited
	takesDMABufCQ
	counts
	notifies
	takesWide
	takesServiceLevel
	hasOneRingPerCQ
)

// platform is two devices of one kind.
type platform struct {
	name      string
	abilities ability
	devices   [2]string
	profile   efasim.Profile // zero on hardware
}

func (p platform) can(f feature) bool { return p.abilities&f.needs == f.needs }

func abilitiesOf(present map[ability]bool) (all ability) {
	for one, has := range present {
		if has {
			all |= one
		}
	}
	return all
}

var emulatedPlatforms = func() (all []platform) {
	for i, p := range efatest.Profiles("p6", "p5en", "p5", "p4d", "c5n") {
		all = append(all, platform{p.Name, abilitiesOf(map[ability]bool{
			reads: p.RDMARead, writes: p.RDMAWrite, takesUnsolicited: p.UnsolicitedWriteRecv, counts: p.Counters,
			notifies: p.Notifications, takesWide: p.WideRequests, hasOneRingPerCQ: p.SubCQs == 1,
			limitsRNRRetries | reportsSGID | takesDMABufCQ | takesServiceLevel: true,
		}), [2]string{fmt.Sprint("efa_", 2*i), fmt.Sprint("efa_", 2*i+1)}, p})
	}
	return all
}()

// platformProfiles lists the devices of emulatedPlatforms.
func platformProfiles() (devices []efasim.Profile) {
	for _, p := range emulatedPlatforms {
		devices = append(devices, p.profile, p.profile)
	}
	return devices
}

// hardwarePlatform describes this machine's first and last devices, which may be one.
var hardwarePlatform = sync.OnceValues(func() (platform, error) {
	devices, err := efa.Devices()
	dev, openErr := efa.Open("")
	attr, attrErr := dev.QueryDevice()
	efaAttr, efaErr := dev.QueryEFADevice()
	pd, pdErr := dev.AllocPD()
	cq, cqErr := dev.CreateCQ(efa.CQConfig{})
	channel, channelErr := dev.CreateCompChannel()
	defer func() { _ = errors.Join(channel.Close(), cq.Close(), pd.Close(), dev.Close()) }() // the tests check Close
	err = errors.Join(err, openErr, attrErr, efaErr, pdErr, cqErr, channelErr)
	if err != nil {
		return platform{}, err
	}
	// Where no capability tells, or an old library hides it, an attempt does.
	works := func(object interface{ Close() error }, err error) bool {
		return errors.Join(err, object.Close()) == nil
	}
	has := func(caps efa.Caps) bool { return efaAttr.Caps&caps != 0 }
	return platform{name: "hardware", devices: [2]string{devices[0].Name, devices[len(devices)-1].Name}, abilities: abilitiesOf(map[ability]bool{
		reads:             has(efa.CapRDMARead),
		writes:            has(efa.CapRDMAWrite) || works(pd.RegMR(make([]byte, 1), efa.AccessLocalWrite|efa.AccessRemoteWrite)),
		limitsRNRRetries:  has(efa.CapRNRRetry),
		reportsSGID:       has(efa.CapCQWithSGID),
		takesUnsolicited:  has(efa.CapUnsolicitedWriteRecv),
		takesDMABufCQ:     has(efa.CapCQWithExtMemDMABuf),
		counts:            has(efa.CapCompCntr),
		notifies:          works(dev.CreateCQ(efa.CQConfig{Channel: channel})),
		takesWide:         efaAttr.InlineBufSizeEx > efaAttr.InlineBufSize,
		takesServiceLevel: works(pd.CreateQP(efa.QPConfig{SendCQ: cq, RecvCQ: cq, SL: lowLatencySL})),
		hasOneRingPerCQ:   attr.VendorPartID != 0xefa0, // the one thing that only the part id tells
	})}, nil
})

const lowLatencySL = 8

func firstPlatform() (platform, error) {
	if efasim.Current() != nil {
		return emulatedPlatforms[0], nil
	}
	return hardwarePlatform()
}

func platforms(t testing.TB) []platform {
	switch {
	case efasim.Current() == nil:
		return []platform{efatest.Must(hardwarePlatform())(t)}
	case testing.Short():
		return []platform{emulatedPlatforms[0], emulatedPlatforms[len(emulatedPlatforms)-1]}
	}
	return emulatedPlatforms
}

// sized chooses the size of a long test. The flag -short is for the race detector, and for a
// machine under software emulation.
func sized[T any](full, short T) T {
	if testing.Short() {
		return short
	}
	return full
}

// feature is the first release of rdma-core that has something, and what it needs of the
// device. The table comes from the history of rdma-core's providers/efa, and shares nothing
// with the package's own.
type feature struct {
	release int
	needs   ability
}

var (
	anywhere     = feature{}
	rdmaRead     = feature{27, reads}
	rnrRetry     = feature{32, limitsRNRRetries}
	channels     = feature{38, notifies}
	dmaBufMR     = feature{38, 0}
	extendedCQ   = feature{43, 0}
	senderGID    = feature{43, reportsSGID}
	rdmaWrite    = feature{46, writes}
	dataOrder    = feature{46, 0}
	mrQuery      = feature{50, 0}
	unsolicited  = feature{52, takesUnsolicited}
	serviceLevel = feature{55, takesServiceLevel}
	ringLayouts  = feature{59, 0}
	dmaBufCQ     = feature{59, takesDMABufCQ}
	directPath   = feature{60, hasOneRingPerCQ}
	depthQueries = feature{63, 0}
	wideRequests = feature{63, takesWide}
	hints        = feature{64, 0}
	counters     = feature{65, counts}
)

var flushAtErr struct {
	sync.Once
	found bool
}

// flushesAtErr reports whether the device completes a QP's requests when it moves to ERR.
// Amazon's sources disagree, and the other choice is when it is destroyed.
func flushesAtErr(t *testing.T) bool {
	flushAtErr.Do(func() {
		s := &scope{T: t}
		defer s.end()
		n := efatest.NewNode(s, efatest.Config{})
		require.NoError(t, n.QP.PostRecv(efa.Recv(1, n.MR.All())))
		require.NoError(t, n.QP.Modify(efa.QPAttr{State: efa.QPStateErr}, efa.QPAttrState))
		if efasim.Current() == nil { // the emulator flushes before the call returns
			time.Sleep(time.Second)
		}
		flushAtErr.found = efatest.Must(n.CQ.Poll(make([]efa.WC, 1)))(t) == 1
	})
	return flushAtErr.found
}

func needFlushAtErr(t *testing.T) {
	if !flushesAtErr(t) {
		t.Skip("needs a device that flushes at ERR")
	}
}

// A card's abilities follow its firmware and its driver, so a p6's part id may come with a p4d's.
func TestTheTestsReadWhatHardwareCanDo(t *testing.T) {
	devices := efatest.Profiles("p4d")
	devices[0].PartID = efatest.Profiles("p6")[0].PartID
	devices[0].Notifications = false
	if !efatest.OwnFabric(t, efasim.Config{Devices: devices}) {
		return
	}
	hardware := efatest.Must(hardwarePlatform())(t)
	require.True(t, hardware.can(rdmaRead))
	for i, f := range []feature{rdmaWrite, channels, unsolicited, wideRequests, counters} {
		require.False(t, hardware.can(f), i)
	}
}

func TestASubtestThatOnlyChecksARefusalSaysSo(t *testing.T) {
	efatest.Fabric(t)
	if efatest.IsChild(t) {
		rig{platform: emulatedPlatforms[len(emulatedPlatforms)-1], t: t}.eachPath(func(*testing.T, rig) {})
		return
	}
	out, err := efatest.Child(t).CombinedOutput()
	efatest.RequirePassed(t, out, err)
	require.Contains(t, string(out), "/classic (")
	require.Contains(t, string(out), "/direct_is_refused (", "a c5n has no direct path")
}

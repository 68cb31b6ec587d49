package efa_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// The fabric's other devices, each a p6 but for one thing.
const (
	quietDevice   = "efa_10" // sends no notifications
	distantDevice = "efa_11" // lies in another zone
	tinyDevice    = "efa_12" // has tinyLimit of each object

	deviceCount = 13
	tinyLimit   = 3
)

func TestMain(m *testing.M) {
	devices := append(platformProfiles(), efatest.Profiles("p6", "p6", "p6")...)
	devices[10].Notifications = false
	devices[11].Zone = "elsewhere"
	tiny := &devices[12]
	tiny.MaxQP = tinyLimit
	tiny.MaxCQ = tinyLimit
	tiny.MaxPD = tinyLimit
	tiny.MaxAH = tinyLimit
	tiny.MaxCQE = 64
	tiny.MaxSQDepth = 32
	tiny.MaxRQDepth = 32
	efasim.Main(withoutUnsupportedExamples{m}, efasim.Config{Devices: devices})
}

// withoutUnsupportedExamples leaves out the examples that the first device or the loaded
// rdma-core cannot run, since an example cannot skip itself.
type withoutUnsupportedExamples struct{ *testing.M }

func (m withoutUnsupportedExamples) Run() int {
	if os.Getenv(efatest.EnvChild) != "" { // it runs no example, and may not list devices yet
		return m.M.Run()
	}
	flag.Parse()
	if release, err := verbs.LoadedRelease(); err == nil {
		first, _ := firstPlatform() // the tests report the error
		skip := flag.Lookup("test.skip").Value
		for name, f := range exampleNeeds {
			if release.Major < f.release || !first.can(f) {
				// It goes first, as a pattern for subtests would hide it. A string flag takes anything.
				_ = skip.Set(strings.TrimSuffix("^"+name+"$|"+skip.String(), "|"))
			}
		}
	}
	return m.M.Run()
}

// path is a way to post and poll.
type path struct {
	name  string
	needs []feature
	cq    *efa.CQExConfig // nil for a classic CQ
}

var paths = []path{
	{"classic", nil, nil},
	{"extended", []feature{extendedCQ}, &efa.CQExConfig{}},
	{"direct", []feature{extendedCQ, directPath}, &efa.CQExConfig{Direct: true}},
}

// rig is one test's platform and path.
type rig struct {
	platform
	path path
	t    *testing.T
	// skips is set by orSkip.
	skips bool
}

// eachPlatform runs test on each kind of device, with classic CQs.
func eachPlatform(t *testing.T, test func(*testing.T, rig)) {
	for _, p := range platforms(t) {
		t.Run(p.name, func(t *testing.T) { test(t, rig{platform: p, path: paths[0], t: t}) })
	}
}

// eachPath runs test on each path of each kind of device. Where a path does not exist,
// it checks the refusal instead, and the name of the subtest says so.
func eachPath(t *testing.T, test func(*testing.T, rig)) {
	eachPlatform(t, func(_ *testing.T, r rig) { r.eachPath(test) })
}

func (r rig) eachPath(test func(*testing.T, rig)) {
	for _, path := range paths {
		name := path.name
		if !r.has(path.needs...) {
			name += " is refused"
		}
		r.t.Run(name, func(t *testing.T) {
			r := rig{platform: r.platform, path: path, t: t}
			if r.has(path.needs...) {
				test(t, r)
				return
			}
			_, err := r.open(0).CreateCQEx(*path.cq)
			r.supports(err, path.needs...)
		})
	}
}

// newest is the rig for a test that does not depend on the kind of device.
func newest(t *testing.T) rig { return rig{platform: platforms(t)[0], path: paths[0], t: t} }

// special is the rig of one of the fabric's odd devices.
func special(t *testing.T, device string) rig {
	efatest.Fabric(t)
	r := newest(t)
	r.devices = [2]string{device, device}
	return r
}

func (r rig) has(features ...feature) bool {
	return !slices.ContainsFunc(features, func(f feature) bool {
		return efatest.Release(r.t) < f.release || !r.can(f)
	})
}

// supports checks the error of a call that needs features, and reports whether it worked.
// A refusal must blame something that is lacking: the library, by its release, or the device.
func (r rig) supports(err error, features ...feature) bool {
	r.t.Helper()
	if r.has(features...) {
		require.NoError(r.t, err)
		return true
	}
	require.ErrorIs(r.t, err, errors.ErrUnsupported)
	loaded := efatest.Must(verbs.LoadedRelease())(r.t)
	var blames []string
	for _, f := range features {
		if loaded.Major < f.release {
			blames = append(blames, fmt.Sprintf(`needs rdma-core %d or later, and the loaded \w+ is %v`, f.release, loaded))
		}
		if !r.can(f) {
			blames = append(blames, fmt.Sprintf(`device (newer than )?(%s|%s)\b`, r.devices[0], r.devices[1]))
		}
	}
	require.Regexp(r.t, strings.Join(blames, "|"), err.Error())
	for _, f := range features {
		if r.skips && loaded.Major < f.release {
			r.t.Skipf("needs rdma-core %d", f.release)
		}
	}
	return false
}

// orSkip is for a test that has nothing more to check after a refusal. With the rig that it
// returns, supports then skips the test if the release is at fault.
func (r rig) orSkip() rig {
	r.skips = true
	return r
}

// takesQP is supports for a QP as cfg describes.
func (r rig) takesQP(cfg efa.QPConfig, features ...feature) bool {
	r.t.Helper()
	n := r.node(0, efatest.Config{})
	cfg.SendCQ = n.CQ
	cfg.RecvCQ = n.CQ
	qp, err := n.PD.CreateQP(cfg)
	require.NoError(r.t, qp.Close())
	return r.supports(err, features...)
}

func (r rig) open(side int) *efa.Context {
	r.t.Helper()
	return efatest.Own(efa.Open(r.devices[side]))(r.t)
}

// node makes a node on the rig's path, on the first or the second device.
func (r rig) node(side int, cfg efatest.Config) *efatest.Node {
	r.t.Helper()
	cfg.Device = r.devices[side]
	if r.path.cq != nil {
		ex := efa.CQExConfig{Entries: cfg.CQ.Entries}
		if cfg.CQEx != nil {
			ex = *cfg.CQEx
		}
		ex.Direct = r.path.cq.Direct
		cfg.CQEx = &ex
	}
	return efatest.NewNode(r.t, cfg)
}

// pair makes a node on each device, and an address handle each way.
func (r rig) pair(cfg efatest.Config) (a, b *efatest.Node, toB efa.Dest) {
	r.t.Helper()
	a = r.node(0, cfg)
	b = r.node(1, cfg)
	b.Resolve(a)
	return a, b, a.Resolve(b)
}

// createCQ makes a CQ on the rig's path, which the caller closes.
func (r rig) createCQ(dev *efa.Context, cfg efa.CQConfig) (*efa.CQ, error) {
	if r.path.cq == nil {
		return dev.CreateCQ(cfg)
	}
	return dev.CreateCQEx(efa.CQExConfig{Entries: cfg.Entries, Channel: cfg.Channel, Vector: cfg.Vector, Direct: r.path.cq.Direct})
}

// ownFabricInParallel is efatest.OwnFabric for a slow test. The children run side by side, so
// that one works while another waits.
func ownFabricInParallel(t *testing.T, cfg efasim.Config) bool {
	t.Helper()
	if efasim.Current() != nil {
		t.Parallel()
	}
	return efatest.OwnFabric(t, cfg)
}

// refused requires that err matches target and says each of words.
func refused(t testing.TB, err, target error, words ...string) {
	t.Helper()
	require.ErrorIs(t, err, target)
	for _, word := range words {
		require.ErrorContains(t, err, word)
	}
}

// second returns the error of a call that must fail.
func second[T any](_ T, err error) error { return err }

// exchangeOne sends a message from a QP of a to one of b, and checks that it arrives.
func exchangeOne(t testing.TB, a *efatest.Node, from *efa.QP, b *efatest.Node, at *efa.QP, ah *efa.AH) {
	t.Helper()
	const id, size = 77, 100
	copy(a.Buf, efatest.Pattern(id, size))
	clear(b.Buf[size : 2*size])
	require.NoError(t, at.PostRecv(efa.Recv(id, b.SGE(size, size))))
	require.NoError(t, from.PostSend(efa.Send(id, efa.Dest{AH: ah, QPN: at.Num(), QKey: efatest.QKey}, a.SGE(0, size))))
	for _, wc := range append(efatest.Collect(t, from.SendCQ(), 1), efatest.Collect(t, at.RecvCQ(), 1)...) {
		require.NoError(t, wc.Err())
		require.EqualValues(t, id, wc.ID)
	}
	require.Equal(t, a.Buf[:size], b.Buf[size:2*size])
}

func requireEmpty(t testing.TB, cq *efa.CQ) {
	t.Helper()
	wcs := make([]efa.WC, 4)
	require.Empty(t, wcs[:efatest.Must(cq.Poll(wcs))(t)])
}

// sortedIDs lists the ids of wcs.
func sortedIDs(wcs []efa.WC) []uint64 {
	ids := make([]uint64, len(wcs))
	for i := range wcs {
		ids[i] = wcs[i].ID
	}
	slices.Sort(ids)
	return ids
}

// numbered makes count things with ids from first on.
func numbered[T any](first uint64, count int, build func(id uint64) T) []T {
	list := make([]T, count)
	for i := range list {
		list[i] = build(first + uint64(i))
	}
	return list
}

func idRange(first uint64, count int) []uint64 {
	return numbered(first, count, func(id uint64) uint64 { return id })
}

func sendsTo(to efa.Dest, first uint64, count int, src ...efa.SGE) []efa.SendWR {
	return numbered(first, count, func(id uint64) efa.SendWR { return efa.Send(id, to, src...) })
}

func recvsInto(dst efa.SGE, first uint64, count int) []efa.RecvWR {
	return numbered(first, count, func(id uint64) efa.RecvWR { return efa.Recv(id, dst) })
}

var exampleNeeds = map[string]feature{
	"ExampleWrite":             rdmaWrite,
	"ExampleQP_PostWrites":     rdmaWrite,
	"ExampleRead":              rdmaRead,
	"ExampleCompChannel":       channels,
	"Example_unknownSender":    senderGID,
	"Example_unsolicitedWrite": unsolicited,
	"ExampleWC_Err":            rnrRetry,
	"Example_direct":           directPath,
}

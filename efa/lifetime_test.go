package efa_test

import (
	"errors"
	"io"
	"reflect"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// misuseObject calls the methods of a nil, a zero, an open and a closed object.
func misuseObject[T any](t *testing.T, open *T) {
	t.Helper()
	efatest.CallEveryMethod(t, open)
	for _, dead := range []*T{nil, new(T), open} {
		for method, err := range efatest.CallEveryMethod(t, dead) {
			switch method {
			case "Close":
				require.NoError(t, err)
			case "Control", "CreateQP", "Next", "NextAsyncEvent", "Wait": // their nil argument comes first
				refused(t, err, syscall.EINVAL, "nil")
			default:
				require.ErrorIs(t, err, efa.ErrClosed, "%T.%s", dead, method)
			}
		}
	}
}

func TestNoMethodPanicsOnANilZeroOrClosedObject(t *testing.T) {
	r := newest(t)
	n := r.node(0, efatest.Config{})
	ah, channel := n.Resolve(n).AH, efatest.Own(n.Dev.CreateCompChannel())(t)
	counter, err := n.Dev.CreateCompCounter()
	r.supports(err, counters)
	misuseObject(t, counter)
	misuseObject(t, channel)
	misuseObject(t, ah)
	misuseObject(t, n.QP)
	misuseObject(t, n.MR)
	misuseObject(t, n.CQ)
	misuseObject(t, n.PD)

	// With zero arguments a Context makes children, which only a dead one can be spared.
	require.NoError(t, n.Dev.Close())
	misuseObject(t, n.Dev)
	ctx, wcs := t.Context(), make([]efa.WC, 1)
	for _, err := range []error{
		second(n.Dev.NextAsyncEvent(ctx)), second(channel.Next(ctx)), second(n.CQ.Wait(ctx, wcs)),
		second(new(efa.Context).NextAsyncEvent(ctx)), second((*efa.CompChannel)(nil).Next(ctx)), second((*efa.CQ)(nil).Wait(ctx, wcs)),
		second(n.PD.CreateQP(efa.QPConfig{SendCQ: n.CQ, RecvCQ: n.CQ})), n.PD.Control(func(*verbs.PD) error { return nil }),
	} {
		require.ErrorIs(t, err, efa.ErrClosed)
	}
}

// copyOf is *object in a form that go vet does not see.
func copyOf[T any](object *T) *T {
	duplicate := new(T)
	reflect.ValueOf(duplicate).Elem().Set(reflect.ValueOf(object).Elem())
	return duplicate
}

func TestACopyOfAHandleIsRefused(t *testing.T) {
	newest(t).eachPath(func(t *testing.T, r rig) {
		s := &scope{T: t}
		n := efatest.NewNode(s, efatest.Config{CQEx: r.path.cq})
		to, channel, wcs := n.Resolve(n), efatest.Own(n.Dev.CreateCompChannel())(s), make([]efa.WC, 1)
		dev, pd, cq, qp, mr, ah, ch := copyOf(n.Dev), copyOf(n.PD), copyOf(n.CQ), copyOf(n.QP), copyOf(n.MR), copyOf(to.AH), copyOf(channel)
		counter := new(efa.CompCounter)
		if r.has(counters) {
			counter = copyOf(efatest.Own(n.Dev.CreateCompCounter())(s))
			refused(t, counter.Close(), efa.ErrClosed, "a copy of the completion counter")
		}
		misuse := func() {
			for i, err := range []error{
				dev.Close(), pd.Close(), cq.Close(), qp.Close(), mr.Close(), ah.Close(), ch.Close(),
				second(dev.AllocPD()), second(pd.CreateAH(n.GID)), second(mr.Query()), second(mr.SGE(0, 1)), qp.Prepare(efa.PrepareConfig{}),
				qp.PostSend(efa.Send(1, to)), qp.PostRecv(efa.Recv(1, efa.SGE{})), qp.PostReads(1, to, efa.Remote{}, n.MR, nil),
				second(cq.Poll(wcs)), second(cq.Wait(t.Context(), wcs)), cq.Notify(),
				second(ch.Next(t.Context())), second(dev.NextAsyncEvent(t.Context())),
			} {
				require.ErrorIs(t, err, efa.ErrClosed, i)
				require.ErrorContains(t, err, "this is a copy", i)
			}
			require.Nil(t, mr.Bytes())
			efatest.CallEveryMethod(t, dev)
			efatest.CallEveryMethod(t, pd)
			efatest.CallEveryMethod(t, cq)
			efatest.CallEveryMethod(t, qp)
			efatest.CallEveryMethod(t, mr)
			efatest.CallEveryMethod(t, ah)
			efatest.CallEveryMethod(t, ch)
			efatest.CallEveryMethod(t, counter)
		}
		misuse()
		refused(t, n.QP.PostSend(efa.Send(1, efa.Dest{AH: ah})), efa.ErrClosed, "a copy of the AH")
		refused(t, second(n.PD.CreateQP(efa.QPConfig{SendCQ: n.CQ, RecvCQ: cq})), efa.ErrClosed, "a copy of the CQ")
		refused(t, second(n.Dev.CreateCQ(efa.CQConfig{Channel: ch})), efa.ErrClosed, "a copy of the completion channel")
		if r.has(rdmaRead) {
			refused(t, n.QP.PostReads(1, to, n.MR.Remote(), mr, []efa.Segment{{}}), efa.ErrClosed, "a copy of the MR")
		}
		exchangeOne(t, n, n.QP, n, n.QP, to.AH)
		s.end()
		misuse() // the raw objects are freed now
	})
}

func TestDeadObjectsAsArguments(t *testing.T) {
	n := newest(t).node(0, efatest.Config{})
	closedCQ, closedChannel := n.NewCQ(), efatest.Own(n.Dev.CreateCompChannel())(t)
	require.NoError(t, errors.Join(closedCQ.Close(), closedChannel.Close()))
	for _, err := range []error{
		second(n.PD.CreateQP(efa.QPConfig{SendCQ: n.CQ, RecvCQ: closedCQ})),
		second(n.PD.CreateQP(efa.QPConfig{SendCQ: new(efa.CQ), RecvCQ: n.CQ})),
		second(new(efa.PD).CreateQP(efa.QPConfig{SendCQ: n.CQ, RecvCQ: n.CQ})),
		second(n.Dev.CreateCQ(efa.CQConfig{Channel: closedChannel})),
		second(n.Dev.CreateCQEx(efa.CQExConfig{Channel: new(efa.CompChannel)})),
	} {
		require.ErrorIs(t, err, efa.ErrClosed)
	}
}

func misuseValue[T any](t *testing.T) {
	efatest.CallEveryMethod(t, new(T))
	efatest.CallEveryMethod[T](t, nil)
}

func TestNoMethodPanicsOnANilOrZeroValue(t *testing.T) {
	for _, misuse := range []func(*testing.T){
		misuseValue[efa.Error], misuseValue[efa.PostError], misuseValue[efa.CompletionError], misuseValue[efa.WC],
		misuseValue[efa.SendWR], misuseValue[efa.RecvWR], misuseValue[efa.Remote], misuseValue[efa.GID],
		misuseValue[efa.RNRRetry], misuseValue[efa.Op], misuseValue[efa.Device], misuseValue[efa.AsyncEvent],
	} {
		misuse(t)
	}
	for _, err := range []error{
		(*efa.WC)(nil).Err(), (*efa.GID)(nil).UnmarshalText([]byte("::1")),
		(*efa.Remote)(nil).UnmarshalBinary(make([]byte, 20)), (*efa.RNRRetry)(nil).UnmarshalText([]byte("1")),
	} {
		refused(t, err, syscall.EINVAL, "is nil")
	}
}

func TestAParentRefusesToCloseAndStaysUsable(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{})
		extra := a.NewQP(efa.QPConfig{})
		refused(t, a.Dev.Close(), syscall.EBUSY, "close device", "in use by 1 CQ, 1 PD;")
		refused(t, a.PD.Close(), syscall.EBUSY, "close PD", "in use by 1 AH, 1 MR, 2 QPs;")
		refused(t, a.CQ.Close(), syscall.EBUSY, "close CQ", "in use by 2 QPs;")
		exchangeOne(t, a, a.QP, b, b.QP, toB.AH)

		for _, object := range []io.Closer{extra, a.QP, a.CQ, a.MR, toB.AH, a.PD, a.Dev} {
			require.NoError(t, object.Close())
			require.NoError(t, object.Close())
		}
	})
}

func TestControlLendsTheRawObject(t *testing.T) {
	r := newest(t)
	n := r.node(0, efatest.Config{})
	mine := errors.New("the function's own")
	var dev *verbs.Context
	require.Equal(t, mine, n.Dev.Control(func(raw *verbs.Context) error { dev = raw; return mine }))
	same := func(owner *verbs.Context) error {
		require.Same(t, dev, owner)
		return mine
	}
	require.Equal(t, mine, n.PD.Control(func(raw *verbs.PD) error { return same(raw.Context) }))
	require.Equal(t, mine, n.MR.Control(func(raw *verbs.MR) error { return same(raw.Context) }))
	require.Equal(t, mine, n.CQ.Control(func(raw *verbs.CQ) error { return same(raw.Context) }))
	require.Equal(t, mine, n.QP.Control(func(raw *verbs.QP) error { return same(raw.Context) }))
	require.Equal(t, mine, n.Resolve(n).AH.Control(func(raw *verbs.AH) error { return same(raw.Context) }))
	if counter, err := n.Dev.CreateCompCounter(); r.supports(err, counters) {
		require.Equal(t, mine, efatest.Own(counter, err)(t).Control(func(raw *verbs.CompCntr) error { return same(raw.Context) }))
	}
	// The node's Close would hang if a panic left the QP lent.
	require.Panics(t, func() { _ = n.QP.Control(func(*verbs.QP) error { panic(mine) }) })
}

func TestCloseWaitsForControl(t *testing.T) {
	n := newest(t).node(0, efatest.Config{})
	closed := make(chan error, 2)
	require.NoError(t, n.QP.Control(func(raw *verbs.QP) error {
		for range 2 {
			go func() { closed <- n.QP.Close() }()
		}
		for second(n.QP.State()) == nil {
			runtime.Gosched()
		}
		require.Empty(t, closed)
		return verbs.QueryQP(raw, new(verbs.QPAttr), efa.QPAttrState, new(verbs.QPInitAttr))
	}))
	require.NoError(t, errors.Join(<-closed, <-closed))
}

func TestAFailedCloseCanBeTriedAgain(t *testing.T) {
	pd := efatest.Own(newest(t).open(0).AllocPD())(t)
	var hidden *verbs.MR
	mem := mapMemory(t, -1, pageSize, syscall.PROT_READ)
	require.NoError(t, pd.Control(func(raw *verbs.PD) (err error) {
		hidden, err = verbs.RegMR(raw, addressOf(mem), 8, 0)
		return err
	}))
	refused(t, pd.Close(), syscall.EBUSY, "close PD")
	refused(t, pd.Context().Close(), syscall.EBUSY, "1 PD")
	require.NoError(t, verbs.DeregMR(hidden))
	require.NoError(t, pd.Close())
}

func TestCloseRacesWithPostsAndPolls(t *testing.T) {
	eachPath(t, func(t *testing.T, r rig) {
		a, b, toB := r.pair(efatest.Config{})
		toB.QPN = 0xfff0 // no QP has it, so every send completes at once
		wr, wcs := efa.Send(1, toB), make([]efa.WC, 8)
		var started, stopped sync.WaitGroup
		errs := make([]error, 4)
		for i, call := range []func() error{
			func() error { return a.QP.PostSend(wr, wr) },
			func() error { return a.QP.PostRecv(efa.Recv(1, efa.SGE{})) },
			func() error { return second(a.CQ.Poll(wcs)) },
			func() error { return second(a.QP.Query()) },
		} {
			started.Add(1)
			stopped.Go(func() {
				for lap := 0; errs[i] == nil || errors.Is(errs[i], efa.ErrQueueFull); lap++ {
					errs[i] = call()
					if lap == 20 {
						started.Done()
					}
					runtime.Gosched()
				}
			})
		}
		started.Wait()
		require.NoError(t, errors.Join(toB.AH.Close(), a.QP.Close(), a.CQ.Close()))
		stopped.Wait()
		for _, err := range errs {
			require.ErrorIs(t, err, efa.ErrClosed)
		}
		requireEmpty(t, b.CQ)
	})
}

func TestDroppedObjectsLeakAndKeepWorking(t *testing.T) {
	b := newest(t).node(1, efatest.Config{})
	// All that is left of the first side is weak pointers, by which the test cleans up.
	drop := func() (efa.Dest, weak.Pointer[[64]byte], []func() io.Closer) {
		dev := efatest.Must(efa.Open(""))(t)
		pd, cq := efatest.Must(dev.AllocPD())(t), efatest.Must(dev.CreateCQ(efa.CQConfig{}))(t)
		qp, buf := efatest.Must(pd.CreateQP(efa.QPConfig{SendCQ: cq, RecvCQ: cq}))(t), new([64]byte)
		mr := efatest.Must(pd.RegMR(buf[:], efa.AccessLocalWrite))(t)
		require.NoError(t, errors.Join(qp.Prepare(efa.PrepareConfig{ZeroQKey: true}), qp.PostRecv(efa.Recv(1, mr.All()))))
		require.Error(t, second(pd.RegMR(make([]byte, 64), efa.AccessRemoteWrite))) // it was pinned for a moment
		to := efa.Dest{AH: efatest.Own(b.PD.CreateAH(efatest.Must(dev.QueryGID(1, 0))(t)))(t), QPN: qp.Num()}
		return to, weak.Make(buf), []func() io.Closer{weakly(qp), weakly(mr), weakly(cq), weakly(pd), weakly(dev)}
	}
	to, buf, objects := drop()
	for range 3 { // finalizers run between collections
		runtime.GC()
		time.Sleep(time.Millisecond)
	}

	require.NoError(t, b.QP.PostSend(efa.Send(2, to, b.SGE(0, copy(b.Buf, "still there")))))
	b.Complete(1)
	require.Equal(t, "still there", string(buf.Value()[:11]))
	for _, object := range objects {
		require.NotNil(t, object())
		require.NoError(t, object().Close())
	}
}

func weakly[T any, P interface {
	*T
	io.Closer
}](object P) func() io.Closer {
	pointer := weak.Make((*T)(object))
	return func() io.Closer { return P(pointer.Value()) }
}

func TestEverythingClosesAfterTheDeviceIsLost(t *testing.T) {
	if !efatest.IsChild(t) {
		efatest.Run(t, efatest.Child(t, "EFASIM=off"))
		return
	}
	fabric := efatest.Own(efasim.Start(efasim.Config{Devices: efatest.Profiles("p6", "p6")}))(t)
	r := newest(t)
	require.NoError(t, r.open(0).Close()) // the first use opens descriptors that stay
	before := countEntries(t, "/proc/self/fd")

	s := &scope{T: t}
	for _, path := range r.usablePaths() {
		n := efatest.NewNode(s, efatest.Config{CQEx: path.cq})
		require.NoError(t, errors.Join(n.QP.PostRecv(efa.Recv(1, n.MR.All())), n.QP.PostSend(efa.Send(2, n.Resolve(n)))))
		require.NoError(t, n.QP.PostRecv(efa.Recv(3, n.MR.All())))
		if r.has(channels) {
			channel := efatest.Own(n.Dev.CreateCompChannel())(s)
			efatest.Own(n.Dev.CreateCQ(efa.CQConfig{Channel: channel}))(s)
			efatest.Own(n.Dev.CreateCQ(efa.CQConfig{Channel: channel}))(s)
		}
		if r.has(counters) {
			efatest.Own(n.Dev.CreateCompCounter())(s)
		}
	}
	dev := efatest.Own(efa.Open(""))(s)
	added := countEntries(t, "/proc/self/fd") - before
	require.NoError(t, fabric.Close())
	refused(t, second(dev.AllocPD()), syscall.EIO, "has been removed")

	open := countEntries(t, "/proc/self/fd")
	s.end() // requires that each Close succeeds
	require.Equal(t, added, open-countEntries(t, "/proc/self/fd"))
}

// The driver refuses to destroy an object whose handle it does not know.
func TestCloseIsTriedAgainOnlyWhereLibefaCan(t *testing.T) {
	if !efatest.IsChild(t) { // an old release keeps the objects
		efatest.Run(t, efatest.Child(t, "EFASIM=off"))
		return
	}
	efatest.Own(efasim.Start(efasim.Config{}))(t)
	dev := efatest.Must(efa.Open(""))(t)
	pd, cq, qpCQ := efatest.Must(dev.AllocPD())(t), efatest.Must(dev.CreateCQ(efa.CQConfig{}))(t), efatest.Must(dev.CreateCQ(efa.CQConfig{}))(t)
	qp := efatest.Must(pd.CreateQP(efa.QPConfig{SendCQ: qpCQ, RecvCQ: qpCQ}))(t)
	handles := map[io.Closer]*uint32{}
	require.NoError(t, errors.Join(
		cq.Control(func(raw *verbs.CQ) error { handles[cq] = &raw.Handle; return nil }),
		qp.Control(func(raw *verbs.QP) error { handles[qp] = &raw.Handle; return nil })))

	for object, handle := range handles {
		*handle = ^*handle
		refusal := object.Close()
		require.ErrorIs(t, refusal, syscall.ENOENT)
		*handle = ^*handle

		if efatest.Release(t) >= 48 {
			require.NoError(t, object.Close())
		} else {
			require.ErrorContains(t, refusal, "needs rdma-core 48")
			require.Equal(t, refusal, object.Close())
		}
	}
}

// A real driver keeps what it could not destroy, so the parent's destroy is then refused.
func TestEBUSYIsPassedOverOnlyOnceTheDeviceIsLost(t *testing.T) {
	for _, errno := range []syscall.Errno{syscall.ETIME, syscall.ENODEV} {
		dev := newest(t).open(0)
		require.Equal(t, syscall.EBUSY, efa.UnlessLost(dev, syscall.EBUSY))
		require.NoError(t, errors.Join(efa.UnlessLost(dev, errno), efa.UnlessLost(dev, syscall.EBUSY)))
		require.Equal(t, syscall.EINVAL, efa.UnlessLost(dev, syscall.EINVAL))
	}
}

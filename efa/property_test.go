package efa_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// pool holds every object of one kind that was ever made: open, closed, and nil for a refusal.
type pool[T io.Closer] struct {
	mu      sync.Mutex
	objects []T
}

func (p *pool[T]) add(object T, err error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.objects = append(p.objects, object)
	return err
}

// pick favours the first objects, which work together, so that most requests move data.
func (p *pool[T]) pick(n int) T {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n%3 != 0 {
		return p.objects[n%2]
	}
	return p.objects[n/3%len(p.objects)]
}

// closeOne mostly spares the first objects.
func (p *pool[T]) closeOne(n int) error {
	p.mu.Lock()
	var object T // closing nil is a misuse too
	if later := p.objects[2:]; n%16 == 15 {
		object = p.objects[n/16%2]
	} else if len(later) > 0 {
		object = later[n%len(later)]
	}
	p.mu.Unlock()
	return object.Close()
}

func (p *pool[T]) closeAll() (err error) {
	for _, object := range p.objects {
		err = errors.Join(err, object.Close())
	}
	return err
}

// world is two devices, and all that random steps have made on them.
type world struct {
	r    rig
	gids [2]efa.GID
	devs pool[*efa.Context]
	pds  pool[*efa.PD]
	cqs  pool[*efa.CQ]
	mrs  pool[*efa.MR]
	ahs  pool[*efa.AH]
	qps  pool[*efa.QP]

	mu        sync.Mutex
	posted    map[uint64]bool // the ids that a completion may still have
	lastID    uint64
	successes int
}

// step is one call. Object chooses what it is made on, and Other and Size its arguments.
type step struct {
	Action              string
	Object, Other, Size int
}

// arg is the choice of an argument: usually the one that belongs with the object.
func (s step) arg() int {
	if s.Other%4 == 3 {
		return s.Other
	}
	return s.Object
}

var actions = map[string]func(*world, step) error{
	"alloc PD": func(w *world, s step) error { return w.pds.add(w.devs.pick(s.Object).AllocPD()) },
	"create CQ": func(w *world, s step) error {
		return w.cqs.add(w.r.createCQ(w.devs.pick(s.Object), efa.CQConfig{Entries: min(s.Size, 0)}))
	},
	"register":  (*world).register,
	"create AH": func(w *world, s step) error { return w.ahs.add(w.pds.pick(s.Object).CreateAH(w.gids[s.Other%2])) },
	"create QP": (*world).createQP,
	"send":      (*world).send,
	"segments":  (*world).postSegments,
	"receive":   (*world).receive,
	"poll":      func(w *world, s step) error { return w.reap(w.cqs.pick(s.Object).Poll, s.Other%20) },
	"wait": func(w *world, s step) error {
		ctx, cancel := context.WithTimeout(context.Background(), 200*time.Microsecond)
		defer cancel()
		return w.reap(func(wcs []efa.WC) (int, error) { return w.cqs.pick(s.Object).Wait(ctx, wcs) }, s.Other%20)
	},
	"modify": func(w *world, s step) error {
		qp := w.qps.pick(s.Object)
		return errors.Join(qp.Modify(efa.QPAttr{State: efa.QPState(s.Other % 8)}, efa.QPAttrState), resetQP(qp), qp.Prepare(efa.PrepareConfig{ZeroQKey: true}))
	},
	"close device": func(w *world, s step) error { return w.devs.closeOne(s.Object) },
	"close PD":     func(w *world, s step) error { return w.pds.closeOne(s.Object) },
	"close CQ":     func(w *world, s step) error { return w.cqs.closeOne(s.Object) },
	"close MR":     func(w *world, s step) error { return w.mrs.closeOne(s.Object) },
	"close AH":     func(w *world, s step) error { return w.ahs.closeOne(s.Object) },
	"close QP":     func(w *world, s step) error { return w.qps.closeOne(s.Object) },
}

func (w *world) register(s step) error {
	access := efa.AccessLocalWrite | when(w.r, rdmaRead, efa.AccessRemoteRead) | when(w.r, rdmaWrite, efa.AccessRemoteWrite)
	return w.mrs.add(w.pds.pick(s.Object).RegMR(make([]byte, max(s.Size, 0)), access))
}

func (w *world) createQP(s step) error {
	qp, err := w.pds.pick(s.Object).CreateQP(efa.QPConfig{
		SendCQ: w.cqs.pick(s.Object), RecvCQ: w.cqs.pick(s.arg()), MaxSendWR: s.Size % 17, MaxRecvWR: 8, MaxInlineData: 16,
	})
	return errors.Join(w.qps.add(qp, err), qp.Prepare(efa.PrepareConfig{ZeroQKey: true}))
}

func (w *world) send(s step) error {
	to := efa.Dest{AH: w.ahs.pick(s.arg()), QPN: w.qps.pick(s.Object + 1).Num()}
	local, remote := w.mrs.pick(s.arg()).All(), w.mrs.pick(s.Object+1).Remote()
	local.Length = min(local.Length, uint32(s.Size))
	return w.post(1+s.Other%3, func(ids []uint64) error {
		var wrs []efa.SendWR
		for i, id := range ids {
			wrs = append(wrs, operations[(s.Other+i)%len(operations)].request(id, to, remote, local))
		}
		return w.qps.pick(s.Object).PostSend(wrs...)
	})
}

func (w *world) postSegments(s step) error {
	post := []func(*efa.QP, uint64, efa.Dest, efa.Remote, *efa.MR, []efa.Segment) error{(*efa.QP).PostWrites, (*efa.QP).PostReads}[s.Other%2]
	to := efa.Dest{AH: w.ahs.pick(s.arg()), QPN: w.qps.pick(s.Object + 1).Num()}
	return w.post(1+s.Other%3, func(ids []uint64) error {
		segments := numbered(0, len(ids), func(i uint64) efa.Segment {
			return efa.Segment{Local: s.Size * int(i), Remote: s.Other, Len: s.Size / 4}
		})
		return post(w.qps.pick(s.Object), ids[0], to, w.mrs.pick(s.Object+1).Remote(), w.mrs.pick(s.arg()), segments)
	})
}

func (w *world) receive(s step) error {
	return w.post(s.Other%5, func(ids []uint64) error {
		var wrs []efa.RecvWR
		for _, id := range ids {
			wrs = append(wrs, efa.Recv(id, w.mrs.pick(s.arg()).All()))
		}
		return w.qps.pick(s.Object).PostRecv(wrs...)
	})
}

var errPhantom = errors.New("a completion of a request that was refused, never posted or already completed")

// post lends count new ids to a batch, and takes them back if it is refused.
func (w *world) post(count int, post func(ids []uint64) error) error {
	w.mu.Lock()
	ids := idRange(w.lastID+1, count)
	w.lastID += uint64(count)
	for _, id := range ids {
		w.posted[id] = true
	}
	w.mu.Unlock()
	err := post(ids)
	if err != nil && !w.retire(ids...) {
		return errPhantom
	}
	return err
}

func (w *world) retire(ids ...uint64) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, id := range ids {
		if !w.posted[id] {
			return false
		}
		delete(w.posted, id)
	}
	return true
}

func (w *world) reap(poll func([]efa.WC) (int, error), most int) error {
	wcs := make([]efa.WC, most)
	n, err := poll(wcs)
	if refusal, ok := errors.AsType[*efa.Error](err); ok && refusal.Op == "poll CQ" || !w.retire(sortedIDs(wcs[:n])...) {
		return errors.Join(errPhantom, err)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.successes += len(slices.DeleteFunc(wcs[:n], func(wc efa.WC) bool { return wc.Err() != nil }))
	return err
}

// newWorld starts with a working set of objects on each device.
func newWorld(r rig) (*world, error) {
	w := &world{r: r, posted: map[uint64]bool{}}
	var errs []error
	for side, name := range r.devices {
		dev, err := efa.Open(name)
		errs = append(errs, w.devs.add(dev, err))
		w.gids[side], err = dev.QueryGID(1, 0)
		errs = append(errs, err)
	}
	for _, action := range []string{"alloc PD", "create CQ", "register", "create AH", "create QP"} {
		for side, object := range []int{2, 1} {
			errs = append(errs, actions[action](w, step{Object: object, Other: 1 - side, Size: 256 * 16}))
		}
	}
	return w, errors.Join(errs...)
}

// run takes the steps, and returns the errors that no misuse explains.
func (w *world) run(steps []step) (unexplained error) {
	explained := []error{efa.ErrClosed, efa.ErrQueueFull, errors.ErrUnsupported, syscall.EINVAL, syscall.EBUSY, context.DeadlineExceeded}
	for _, s := range steps {
		err := actions[s.Action](w, s)
		if errors.Is(err, errPhantom) || err != nil && !slices.ContainsFunc(explained, func(e error) bool { return errors.Is(err, e) }) {
			unexplained = errors.Join(unexplained, fmt.Errorf("%+v: %w", s, err))
		}
	}
	return unexplained
}

// finish completes all that the surviving QPs have posted, and checks that none of it was lost.
func (w *world) finish() (err error) {
	efasim.Current().Drain()
	for _, qp := range w.qps.objects {
		_ = qp.Modify(efa.QPAttr{State: efa.QPStateErr}, efa.QPAttrState) // it may be closed
	}
	for _, cq := range w.cqs.objects {
		if reapErr := w.reap(cq.Poll, 1024); !errors.Is(reapErr, efa.ErrClosed) {
			err = errors.Join(err, reapErr)
		}
	}
	for _, qp := range w.qps.objects {
		if second(qp.State()) == nil && (qp.SendRoom() != qp.Cap().MaxSendWR || qp.RecvRoom() != qp.Cap().MaxRecvWR) {
			err = errors.Join(err, fmt.Errorf("QP %d has lost completions", qp.Num()))
		}
	}
	return err
}

func (w *world) close() error {
	return errors.Join(w.qps.closeAll(), w.ahs.closeAll(), w.mrs.closeAll(), w.cqs.closeAll(), w.pds.closeAll(), w.devs.closeAll())
}

func steps() *rapid.Generator[[]step] {
	names := slices.Concat(slices.Repeat([]string{"send", "receive", "poll", "wait"}, 4), slices.Sorted(maps.Keys(actions)))
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) step {
		// rapid favours small numbers, and the product spreads them.
		spread := func(label string, limit int) int { return int(rapid.Uint32().Draw(t, label)*2654435761>>8) % limit }
		return step{names[spread("action", len(names))], spread("object", 1000), spread("other", 1000), spread("size", 5000) - 200}
	}), 20, 60)
}

// openObjects lists what this process has on the emulated devices.
func openObjects(t testing.TB) []efasim.Object {
	return slices.DeleteFunc(efatest.Must(efasim.Current().Objects())(t), func(o efasim.Object) bool { return o.PID != os.Getpid() })
}

// A crash or a hang fails by itself. -rapid.seed and -rapid.checks try other sequences.
func TestRandomUseFromSeveralGoroutines(t *testing.T) {
	efatest.Fabric(t)
	if flushesAtErr(t) {
		useAtRandom(t, propertyChecks, (*world).finish)
	} else {
		useWithoutFlushes(t, 5)
	}
}

// useWithoutFlushes is slow, since each Close waits for a flush that does not come.
func useWithoutFlushes(t *testing.T, checks int) {
	delete(actions, "modify") // a reset would wait far longer
	useAtRandom(t, checks, func(*world) error { return nil })
}

func useAtRandom(t *testing.T, checks int, finish func(*world) error) {
	fabric := efatest.Fabric(t)
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": fmt.Sprint(checks), "rapid.nofailfile": "true"} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			require.NoError(t, f.Value.Set(value))
			t.Cleanup(func() { require.NoError(t, f.Value.Set(f.DefValue)) })
		}
	}
	eachPath(t, func(t *testing.T, r rig) {
		successes := 0
		rapid.Check(t, func(rt *rapid.T) {
			programs := rapid.SliceOfN(steps(), 3, 4).Draw(rt, "programs")
			w, err := newWorld(r)
			errs := append(make([]error, len(programs)), err)
			var running sync.WaitGroup
			for i, program := range programs {
				running.Go(func() { errs[i] = w.run(program) })
			}
			running.Wait()
			require.NoError(rt, errors.Join(append(errs, finish(w), w.close())...))
			require.Empty(rt, openObjects(t))
			successes += w.successes
		})
		t.Log(successes, "requests succeeded")
		require.Positive(t, successes, "the sequences moved no data")
		efatest.Must(fabric.ChangedSources())(t) // random requests overlap
	})
}

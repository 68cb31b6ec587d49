package helpers

import (
	"bytes"
	"container/list"
	"context"
	"crypto/tls"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"time"
)

// maxStrangers is how many connections, beyond one for each rank, may wait to be admitted. One
// more closes the oldest, so that connections which say nothing cannot keep a rank out.
const maxStrangers = 1024

// groupHello is a rank's first message.
type groupHello struct {
	Version int    `json:"version"`
	Job     string `json:"job"`
	Rank    int    `json:"rank"`
	Size    int    `json:"size"`
}

// groupHost is rank 0's listener. It admits ranks, and passes their requests to the table.
type groupHost struct {
	groupSettings
	table    *groupTable
	config   *tls.Config
	listener net.Listener
	// closing is done once rank 0 leaves, and its cause is what the other ranks are told.
	closing context.Context
	tasks   sync.WaitGroup

	mu sync.Mutex
	// waiting has the *groupConn that are not yet admitted, oldest first.
	waiting list.List
	// trouble is the last reason why a connection was not admitted.
	trouble string
}

// hostGroup returns rank 0's store.
func hostGroup(ctx context.Context, s groupSettings) (*groupStore, error) {
	closing, beginClosing := context.WithCancelCause(context.Background())
	h := &groupHost{groupSettings: s, table: newGroupTable(), closing: closing}
	store := newGroupStore(s)
	self := h.table.admit(0, func(f frame) {
		f.value = bytes.Clone(f.value) // the table keeps the original
		store.deliver(f)
	})
	store.send = func(f frame) { _ = h.table.handle(self, f) } // its own frames are well formed
	store.hint = h.hint
	store.leave = sync.OnceFunc(func() {
		beginClosing(h.farewell())
		if h.listener != nil {
			_ = h.listener.Close() // nothing is written to a listener
		}
		h.tasks.Wait()
	})
	if s.size == 1 {
		return store, nil
	}
	if err := h.listen(ctx); err != nil {
		return nil, err
	}
	store.addr = h.listener.Addr()
	h.tasks.Go(h.accept)
	return store, nil
}

// listen takes every address of this host when it is given a name. A host's own name often
// resolves to loopback there, or in a new pod to nothing yet.
func (h *groupHost) listen(ctx context.Context) (err error) {
	h.config, err = groupTLS(h.key)
	if err != nil {
		return err
	}
	address := h.address
	if _, err := netip.ParseAddr(address.Host); err != nil && !strings.EqualFold(address.Host, "localhost") {
		address.Host = ""
	}
	h.listener, err = address.Listen(ctx)
	if err != nil {
		return fmt.Errorf("%w; rank 0 needs an address of its own host, and a free port", err)
	}
	return nil
}

func (h *groupHost) accept() {
	for {
		raw, err := h.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // most likely for lack of descriptors
			h.noteTrouble(err.Error())
			h.closeOldest(0)
			time.Sleep(10 * time.Millisecond)
			continue
		}
		h.closeOldest(h.size + maxStrangers - 1)
		conn := newGroupConn(tls.Server(raw, h.config))
		h.mu.Lock()
		place := h.waiting.PushBack(conn)
		h.mu.Unlock()
		h.tasks.Go(func() { h.serve(conn, place) })
	}
}

// closeOldest closes a waiting connection if there are more than limit.
func (h *groupHost) closeOldest(limit int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.waiting.Len() > limit {
		h.waiting.Remove(h.waiting.Front()).(*groupConn).close()
	}
}

func (h *groupHost) serve(conn *groupConn, place *list.Element) {
	defer conn.close()
	member := h.admit(conn)
	h.mu.Lock()
	h.waiting.Remove(place)
	h.mu.Unlock()
	if member == nil {
		return
	}
	conn.send(frame{kind: frameWelcome, value: binary.LittleEndian.AppendUint64(nil, uint64(h.timeout))})
	defer context.AfterFunc(h.closing, func() {
		why, _ := errors.AsType[leftError](context.Cause(h.closing))
		conn.sayBye(why, h.timeout)
	})()
	conn.serve(member.rank, h.timeout, func(f frame) error { return h.table.handle(member, f) }, func(why leftError) {
		if h.closing.Err() == nil { // else the rank only followed rank 0
			h.table.remove(member, why)
		}
	})
}

// admit returns nil unless conn is a rank of this job.
func (h *groupHost) admit(conn *groupConn) *groupMember {
	ctx, cancel := context.WithTimeout(h.closing, admissionTime)
	defer cancel()
	defer context.AfterFunc(ctx, conn.close)()
	from := conn.conn.RemoteAddr()
	first, err := readFrame(conn)
	if err != nil {
		// A rank checks the key first, and answers a wrong one with an alert.
		if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" {
			h.noteTrouble(fmt.Sprintf("%v was refused: %v", from, errWrongKey))
		}
		return nil
	}
	refusal := frame{kind: frameRefusal}
	hello, err := h.checkHello(first)
	if h.table.hasFinished(hello.Rank) {
		refusal.status = statusLater
		err = fmt.Errorf("rank %d has closed this Group, and waits for the next", hello.Rank)
	}
	if err == nil {
		if member := h.takePlace(ctx, hello.Rank, conn); member != nil {
			return member
		}
		refusal.status = statusExists
		err = fmt.Errorf("another process has rank %d already; give each process its own rank", hello.Rank)
	}
	h.noteTrouble(fmt.Sprintf("%v was refused: %v", from, err))
	refusal.value = []byte(err.Error())
	_ = refusal.writeTo(conn.conn) // if it is lost, the rank asks again
	return nil
}

// takePlace waits a moment for a rank that is taken: a process that has restarted may come
// before rank 0 has seen its predecessor's connection end.
func (h *groupHost) takePlace(ctx context.Context, rank int, conn *groupConn) *groupMember {
	for range 50 {
		if member := h.table.admit(rank, conn.send); member != nil || ctx.Err() != nil {
			return member
		}
		time.Sleep(10 * time.Millisecond)
	}
	return nil
}

func (h *groupHost) checkHello(f frame) (groupHello, error) {
	var hello groupHello
	err := json.Unmarshal(f.value, &hello)
	switch {
	case err != nil || f.kind != frameHello || hello.Version != groupVersion:
		return hello, fmt.Errorf("rank 0 speaks version %d, and this rank %d; run one version of efa on all hosts", groupVersion, hello.Version)
	case hello.Job != h.job:
		return hello, fmt.Errorf("rank 0 belongs to another job, %q and not %.256q; give all ranks the same job name, "+
			"and each job its own rendezvous", h.job, hello.Job)
	case hello.Size != h.size || hello.Rank < 0 || hello.Rank >= h.size:
		return hello, fmt.Errorf("rank 0's job has %d ranks%s, and that of rank %d has %d; give all ranks the same size",
			h.size, h.sizeHint(), hello.Rank, hello.Size)
	}
	return hello, nil
}

func (h *groupHost) noteTrouble(text string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.trouble = text
}

func (h *groupHost) hint() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.trouble == "" {
		return h.sizeHint()
	}
	return fmt.Sprintf("%s (%s)", h.sizeHint(), h.trouble)
}

// farewell names the ranks that are not there, as they may be why rank 0 leaves.
func (h *groupHost) farewell() leftError {
	why := leftf("rank 0 has closed its Group")
	left, missing := h.table.absent(h.size)
	if len(left) > 0 {
		why.text += fmt.Sprintf(", after rank %s had left", formatRanks(left))
	}
	if len(missing) > 0 {
		why.text += fmt.Sprintf(", and rank %s never came", formatRanks(missing))
	}
	return why
}

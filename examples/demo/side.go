package main

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
)

const size = 64 << 20

// side is one of the two processes. What it opens is freed when the process ends.
type side struct {
	pd            *efa.PD
	cq            *efa.CQ
	qp            *efa.QP
	peer          *helpers.Peer
	inbox, outbox *efa.MR
	// The completions so far that nobody has waited for: arrivals, and all others.
	arrived []efa.WC
	done    int
}

// note is a message between the two.
type note struct {
	Buffer efa.Remote
	Sum    [sha256.Size]byte
}

// play connects on one of the devices, counted from the end if negative, and runs role.
func play(ctx context.Context, conn net.Conn, device int, role func(*side, context.Context) error) error {
	defer conn.Close()
	devices, err := efa.Devices()
	if err != nil {
		return err
	}
	name := "" // with no device, Open says why
	if len(devices) > 0 {
		name = devices[(device+len(devices))%len(devices)].Name
	}
	s, err := open(name)
	if err != nil {
		return err
	}
	if s.peer, err = helpers.Connect(ctx, conn, s.qp); err != nil {
		return err
	}
	fmt.Printf("Process %d on %s reaches QP %d at %v.\n", os.Getpid(), name, s.peer.QPN, s.peer.AH.GID())
	return role(s, ctx)
}

func open(name string) (*side, error) {
	dev, err := efa.Open(name)
	if err != nil {
		return nil, err
	}
	s := new(side)
	if s.pd, err = dev.AllocPD(); err != nil {
		return nil, err
	}
	if s.cq, err = dev.CreateCQ(efa.CQConfig{}); err != nil {
		return nil, err
	}
	if s.qp, err = s.pd.CreateQP(efa.QPConfig{SendCQ: s.cq, RecvCQ: s.cq}); err != nil {
		return nil, err
	}
	if s.inbox, err = s.pd.RegMR(make([]byte, 1024), efa.AccessLocalWrite); err != nil {
		return nil, err
	}
	if s.outbox, err = s.pd.RegMR(make([]byte, 1024), 0); err != nil {
		return nil, err
	}
	return s, s.qp.Prepare(efa.PrepareConfig{})
}

func (s *side) can(op efa.SendOps) bool { return s.qp.SendOps()&op != 0 }

// buffer returns the 64 MiB, open to the operation that will move them.
func (s *side) buffer() (*helpers.Buffer, error) {
	access := efa.AccessLocalWrite
	if s.can(efa.SendOpRDMAWrite) {
		access |= efa.AccessRemoteWrite
	} else if s.can(efa.SendOpRDMARead) {
		access |= efa.AccessRemoteRead
	}
	return helpers.Alloc(s.pd, size, access)
}

// source has the bytes. It writes them if it can, and otherwise lets the sink read them.
func (s *side) source(ctx context.Context) error {
	buf, err := s.buffer()
	if err != nil {
		return err
	}
	rand.Read(buf.Bytes())
	offer := note{Buffer: buf.MR().Remote(), Sum: sha256.Sum256(buf.Bytes())}
	sink, err := s.swap(ctx, offer)
	if err != nil {
		return err
	}
	if s.can(efa.SendOpRDMAWrite) {
		wrs, err := helpers.WriteWRs(buf.MR(), s.peer.Dest, sink.Buffer, helpers.ChunkConfig{Size: 1 << 20})
		if err = errors.Join(err, s.complete(ctx, wrs...)); err != nil {
			return err
		}
		fmt.Printf("Wrote %d MiB in %d RDMA writes.\n", size>>20, len(wrs))
	}
	// Each side sends its second note only when its own requests have all completed.
	_, err = s.swap(ctx, offer)
	return err
}

// sink gets the bytes, and checks them.
func (s *side) sink(ctx context.Context) error {
	buf, err := s.buffer()
	if err != nil {
		return err
	}
	source, err := s.swap(ctx, note{Buffer: buf.MR().Remote()})
	if err != nil {
		return err
	}
	fmt.Println("Sent a message each way over SRD.")
	if !s.can(efa.SendOpRDMAWrite) {
		// Posting one is the way to learn whether the device or the library lacks it.
		fmt.Println("No RDMA write here:", errors.Unwrap(s.qp.PostSend(efa.Write(0, s.peer.Dest, source.Buffer, buf.MR().All()))))
		wrs, err := helpers.ReadWRs(buf.MR(), s.peer.Dest, source.Buffer, helpers.ChunkConfig{Size: 1 << 20})
		if err = errors.Join(err, s.complete(ctx, wrs...)); err != nil {
			return err
		}
		fmt.Printf("Read %d MiB in %d RDMA reads instead.\n", size>>20, len(wrs))
	}
	if _, err := s.swap(ctx, note{}); err != nil {
		return err
	}
	if sum := sha256.Sum256(buf.Bytes()); sum != source.Sum {
		return fmt.Errorf("the checksums differ: %x was sent, and %x arrived", source.Sum, sum)
	}
	fmt.Printf("The checksums match: %x\n", source.Sum)
	return nil
}

// swap sends out, and returns the other side's note.
func (s *side) swap(ctx context.Context, out note) (in note, err error) {
	text, err := json.Marshal(out)
	if err != nil {
		return in, err
	}
	message, err := s.outbox.SGE(0, copy(s.outbox.Bytes(), text))
	if err != nil {
		return in, err
	}
	if err := s.qp.PostRecv(efa.Recv(0, s.inbox.All())); err != nil {
		return in, err
	}
	if err := s.complete(ctx, efa.Send(0, s.peer.Dest, message)); err != nil {
		return in, err
	}
	if err := s.await(ctx, func() bool { return len(s.arrived) > 0 }); err != nil {
		return in, err
	}
	length := s.arrived[0].ByteLen
	s.arrived = nil
	err = json.Unmarshal(s.inbox.Bytes()[:length], &in)
	return in, err
}

// complete posts wrs and counts their completions, which come in no order.
func (s *side) complete(ctx context.Context, wrs ...efa.SendWR) error {
	s.done = 0
	if err := s.qp.PostSend(wrs...); err != nil {
		return err
	}
	return s.await(ctx, func() bool { return s.done == len(wrs) })
}

func (s *side) await(ctx context.Context, enough func() bool) error {
	wcs := make([]efa.WC, 16)
	for !enough() {
		n, err := s.cq.Wait(ctx, wcs)
		if err != nil {
			return err
		}
		for _, wc := range wcs[:n] {
			switch {
			case wc.Err() != nil:
				return wc.Err()
			case wc.IsRecv():
				s.arrived = append(s.arrived, wc)
			default:
				s.done++
			}
		}
	}
	return nil
}

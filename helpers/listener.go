package helpers

import (
	"context"
	"errors"
	"sync"

	"github.com/efa-go/verbs/efa"
)

// listener is the QP that peers address on one device: the target of their reads and
// writes, and the receiver of their notices. A goroutine keeps its receives posted, so
// that a sender never waits for the program.
type listener struct {
	queues
	endpoint EndpointInfo
	slots    *efa.MR // a notice's room for each receive
	serving  sync.WaitGroup
}

func (ls *listener) open(pd *efa.PD, deliver func(notice)) (err error) {
	if err = ls.queues.open(pd, efa.QPConfig{MaxSendWR: 1}); err != nil {
		return err
	}
	if ls.endpoint, err = LocalEndpointInfo(ls.qp); err != nil {
		return err
	}
	count := ls.qp.Cap().MaxRecvWR
	memory := make([]byte, count*noticeSize)
	if ls.slots, err = pd.RegMR(memory, efa.AccessLocalWrite); err != nil {
		return err
	}
	for slot := range count {
		if err := ls.post(slot); err != nil {
			return err
		}
	}
	ls.serving.Go(func() { ls.serve(memory, deliver) })
	return nil
}

func (ls *listener) post(slot int) error {
	sge, err := ls.slots.SGE(slot*noticeSize, noticeSize)
	if err != nil {
		return err
	}
	return ls.qp.PostRecv(efa.Recv(uint64(slot), sge))
}

// serve runs until the CQ is closed. Should the QP fail before that, senders are told
// so by their devices, and turn to another path.
func (ls *listener) serve(memory []byte, deliver func(notice)) {
	var wcs [batchSize]efa.WC
	for {
		n, err := ls.cq.Wait(context.Background(), wcs[:])
		if err != nil {
			return
		}
		for _, wc := range wcs[:n] {
			if wc.Status == efa.WCSuccess && wc.Opcode == efa.WCRecv {
				if got, ok := decodeNotice(memory[wc.ID*noticeSize:][:wc.ByteLen]); ok {
					deliver(got)
				}
			}
			if wc.Status != efa.WCWRFlushErr {
				_ = ls.post(int(wc.ID)) // it fails only once the QP is closed or has failed
			}
		}
	}
}

func (ls *listener) Close() error {
	err := ls.queues.Close()
	if err == nil {
		ls.serving.Wait()
	}
	return errors.Join(err, ls.slots.Close())
}

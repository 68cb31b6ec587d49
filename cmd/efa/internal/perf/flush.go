package perf

import (
	"context"

	"github.com/efa-go/verbs/cuda"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
)

// flushCard pushes to the GPU the writes that the card has acknowledged. A plain write leaves no
// completion at this end, and the peer's word that it is done comes over TCP, which can overtake it.
func (e *endpoint) flushCard(ctx context.Context) error {
	buf, onGPU := e.mem.(gpuMemory)
	if !onGPU {
		return nil
	}
	if e.flushed == nil {
		transport, err := helpers.OpenTransport(helpers.TransportConfig{Devices: []string{e.qp.PD().Context().Name()}})
		if err != nil {
			return MarkBusy(err)
		}
		e.opened = append(e.opened, transport)
		e.flushed, err = transport.RegisterFunc(func(pd *efa.PD) (*efa.MR, error) {
			return cuda.Register(pd, buf, efa.AccessRemoteRead)
		})
		if err != nil {
			return err
		}
		e.opened = append(e.opened, e.flushed)
	}
	return e.flushed.Flush(ctx)
}

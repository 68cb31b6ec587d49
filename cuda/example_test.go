package cuda_test

import (
	"context"
	"fmt"
	"log"

	"github.com/efa-go/verbs/cuda"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
)

// This moves a message from one GPU buffer to another with an RDMA read. A QP may talk
// to itself, so one process plays both sides.
func Example() {
	dev := must(efa.Open(""))
	defer dev.Close()
	pd := must(dev.AllocPD())
	defer pd.Close()
	cq := must(dev.CreateCQ(efa.CQConfig{}))
	defer cq.Close()
	qp := must(pd.CreateQP(efa.QPConfig{SendCQ: cq, RecvCQ: cq}))
	defer qp.Close()
	check(qp.Prepare(efa.PrepareConfig{}))
	peer := must(must(helpers.LocalEndpointInfo(qp)).Peer(pd)) // between hosts: helpers.Connect
	defer peer.Close()

	// The source fills its buffer, and only then gives out srcMR.Remote().
	message := []byte("hello, GPU")
	src := must(cuda.Alloc(0, len(message)))
	defer src.Close()
	srcMR := must(cuda.Register(pd, src, efa.AccessRemoteRead))
	defer srcMR.Close()
	check(cuda.CopyToGPU(src, message))

	// The destination reads it, waits for the completion, and flushes.
	dst := must(cuda.Alloc(0, len(message)))
	defer dst.Close()
	dstMR := must(cuda.Register(pd, dst, efa.AccessLocalWrite))
	defer dstMR.Close()
	check(qp.PostSend(efa.Read(1, peer.Dest, srcMR.Remote(), dstMR.All())))
	wcs := make([]efa.WC, 1)
	must(cq.Wait(context.Background(), wcs))
	check(wcs[0].Err())
	check(cuda.FlushWrites(dst, cuda.FlushOwner)) // for kernels; CopyFromGPU does so itself

	arrived := make([]byte, dst.Len())
	check(cuda.CopyFromGPU(arrived, dst))
	fmt.Printf("%s\n", arrived)
}

// This gives each GPU a Transport of its own, over the devices that are near it.
func Example_transportForEachGPU() {
	for _, gpu := range must(cuda.GPUs()) {
		var names []string
		for _, device := range must(efa.DevicesForGPU(gpu.PCIAddress)) {
			names = append(names, device.Name)
		}
		transport := must(helpers.OpenTransport(helpers.TransportConfig{Devices: names}))
		defer transport.Close()

		buf := must(cuda.Alloc(gpu.Index, 1<<20))
		defer buf.Close()
		region := must(transport.RegisterFunc(func(pd *efa.PD) (*efa.MR, error) {
			return cuda.Register(pd, buf, efa.AccessLocalWrite|efa.AccessRemoteRead)
		}))
		defer region.Close()
		fmt.Println("GPU", gpu.Index, "uses", names)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

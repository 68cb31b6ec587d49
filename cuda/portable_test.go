//go:build !linux || !cgo

package cuda_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/efa-go/verbs/cuda"
)

func TestEveryCallIsUnsupported(t *testing.T) {
	buf := cuda.Wrap(1<<30, 1<<16, nil)
	_, listErr := cuda.GPUs()
	_, allocErr := cuda.Alloc(0, 1)
	_, exportErr := cuda.DMABufFD(buf.DevicePointer(), buf.Len())
	_, registerErr := cuda.Register(nil, buf, 0)
	for _, err := range []error{
		listErr, allocErr, exportErr, registerErr,
		cuda.FlushWrites(buf, cuda.FlushOwner), cuda.CopyToGPU(buf, []byte{1}), cuda.CopyFromGPU([]byte{1}, buf),
	} {
		assert.ErrorIs(t, err, errors.ErrUnsupported)
		assert.ErrorContains(t, err, "CGO_ENABLED=1")
	}
}

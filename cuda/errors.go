package cuda

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
)

var (
	// ErrNoDriver matches the error of every call when libcuda.so.1 cannot be loaded,
	// or is only the CUDA toolkit's stub. It also matches errors.ErrUnsupported.
	ErrNoDriver = refuse(errors.ErrUnsupported, "cuda: no NVIDIA driver")

	// ErrNoGPU matches the error of every call when the driver finds no GPU. It also
	// matches errors.ErrUnsupported.
	ErrNoGPU = refuse(errors.ErrUnsupported, "cuda: no GPU")
)

// Error is a failed call into the driver. Find it with [errors.As].
type Error struct {
	// Call is the driver's function, such as cuMemAlloc.
	Call string
	// Code is the CUresult.
	Code int
	// Name and Text are the driver's for Code, such as CUDA_ERROR_OUT_OF_MEMORY and
	// "out of memory". The toolkit's stub gives neither.
	Name, Text string
}

var diagnoses = map[result]refusal{
	outOfMemory: {syscall.ENOMEM, "free some of the GPU's memory, or use another GPU"},
	stubLibrary: {ErrNoDriver, "no NVIDIA driver: the libcuda.so.1 that was found is the CUDA toolkit's stub; " +
		"install the driver, and take the stubs folder out of LD_LIBRARY_PATH"},
	needsNewerDriver: {errors.ErrUnsupported, "the NVIDIA driver is too old for this call; install a newer one"},
	noDevice: {ErrNoGPU, "the NVIDIA driver finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES, " +
		"and in a container pass the GPU in"},
	notSupported:   {errors.ErrUnsupported, "this GPU, its driver or this kind of allocation lacks the feature"},
	systemNotReady: {nil, "an instance with NVSwitch needs nvidia-fabricmanager; start that service"},
	driverMismatch: {errors.ErrUnsupported, "libcuda and NVIDIA's kernel module are of different releases; " +
		"install one release of both, and reboot"},
}

func (e *Error) Error() string {
	text := fmt.Sprintf("%s: %s (%s)", e.Call, e.Name, e.Text)
	if e.Name == "" {
		text = fmt.Sprintf("%s: CUDA error %d", e.Call, e.Code)
	}
	if known, ok := diagnoses[result(e.Code)]; ok {
		text += ": " + known.text
	}
	return text
}

// Unwrap returns what Code means, if it is one of [ErrNoDriver], [ErrNoGPU],
// [errors.ErrUnsupported] and syscall.ENOMEM.
func (e *Error) Unwrap() error { return diagnoses[result(e.Code)].kind }

// isResult reports whether err is the driver's, with one of the codes.
func isResult(err error, codes ...result) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && slices.Contains(codes, result(e.Code))
}

// refusal is an error with its own text, which matches kind.
type refusal struct {
	kind error
	text string
}

func (e *refusal) Error() string { return e.text }
func (e *refusal) Unwrap() error { return e.kind }

func refuse(kind error, format string, args ...any) error {
	return &refusal{kind, fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error { return refuse(syscall.EINVAL, format, args...) }

// failed names the package and the operation in err, unless that is nil.
func failed(op string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cuda: %s: %w", op, err)
}

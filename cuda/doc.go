// Package cuda lets an EFA device read and write the memory of an NVIDIA GPU
// (GPUDirect RDMA). It loads the driver's libcuda.so.1 on first use, so building
// needs no CUDA.
//
// Get a [Buffer] from [Alloc], or from [Wrap] for memory that another library owns.
// [Register] turns it into an [efa.MR] like any other. The GPU's work and the
// device's are not ordered: let CUDA finish with a buffer before a request uses it,
// and call [FlushWrites] between the arrival of data and the kernel that uses it. A
// helpers.Link does that by itself.
//
// Every call is safe from any goroutine. It finds the CUDA context from the buffer's
// address, and leaves the thread's current context as it was.
//
// A missing driver, a driver too old for the call and a missing GPU each match
// [errors.ErrUnsupported], and so does every call that needs the driver on systems
// other than Linux on amd64 and arm64, or without cgo. A bad argument matches
// syscall.EINVAL, and a nil or closed one [efa.ErrClosed].
//
// None of this has run on a real GPU. docs/gpu.md says what it has run on.
package cuda

// Package efa programs AWS's Elastic Fabric Adapter through rdma-core's
// libibverbs and libefa, which it loads on first use.
//
// [Open] a device, make a protection domain ([PD]), a completion queue ([CQ]) and
// a queue pair ([QP]), register memory ([MR]), and post requests. Package helpers
// finds the peer, and package efasim runs all of it with no hardware.
//
// These rules hold for every type:
//
//   - A zero field in a config means the default, and defaults depend on the device.
//   - Every method is safe for concurrent use, Close included. A second Close
//     returns nil. Use after Close gives [ErrClosed], and a nil argument or an
//     object of another device gives an error too.
//   - A parent with open children refuses to close, with EBUSY, and stays usable. An MR
//     that the device will not deregister stays usable too.
//   - Objects are handled by pointer. A copy of one is refused as closed, and go vet
//     flags it.
//   - After a device is lost, Close still succeeds. If the driver refuses it for another
//     reason, any object but an MR is unusable. Close may be tried again, which for a QP
//     or a CQ needs rdma-core 48.
//   - The garbage collector frees nothing, as a peer may still be writing. An object
//     that is never closed is leaked, with the memory that it holds.
//   - Whatever blocks takes a context, holds no thread, and is woken by Close.
//   - What the device or the loaded rdma-core lacks matches [errors.ErrUnsupported].
//     Other refusals match their [syscall.Errno].
//   - Integers are in host order, and structs may gain fields.
//
// The Control methods pass the raw object of package verbs to a function, for a call that this
// package lacks. Close waits for the function to return, so the function must not
// close the object. It must not keep the object either, nor post, poll or change a
// QP's state: only this package may do those.
//
// On systems other than Linux on amd64 and arm64, and without cgo, the package
// compiles and [Open] returns [errors.ErrUnsupported].
package efa

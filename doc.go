// Package verbs is rdma-core's verbs.h and efadv.h in Go, one to one with C.
// Most programs want package efa, which is built on this one and guards against
// misuse. Here a wrong argument does what it does in C.
//
// # Names
//
// A Go name is the C name without ibv_, and with EFA for efadv_: ibv_alloc_pd is
// [AllocPD], and struct efadv_device_attr is [EFADeviceAttr]. Each doc comment
// gives the C name. Arguments come in C's order. A union has one method for each
// member, which returns a pointer into it. Fields and arguments marked
// big-endian are not converted: use methods such as [WC.HostImmData], or
// [BigEndian]. An array of characters has a method such as [Device.NameString].
//
// # Errors
//
// A call that fails in C returns a bare [syscall.Errno], whether C reported it as
// a positive result, a negative one, or through errno. If C gave no reason, it is
// EIO. A function that the loaded rdma-core release or the object at hand lacks
// returns an error that matches [errors.ErrUnsupported]. So does every call into
// C on a system other than Linux on amd64 or arm64, or without cgo.
//
// # Memory
//
// Objects such as [Context] and [QP] belong to C: use them through the pointers
// that the calls return, and never copy them. An argument may point to Go memory,
// and so may its fields. The garbage collector does not see a pointer stored in a
// union, or an address stored as a number.
//
// Memory that C or the device uses after the call returns must be pinned or lie
// outside the Go heap, and each function that keeps a pointer says so. Register a
// slice with [RegMRSlice], which pins it. With [RegMR], convert the pointer to
// uintptr in the call itself, and keep the buffer alive until [DeregMR]. An address
// that was converted earlier, or passed through a function value, may be of a stack
// that then moves, and the data is lost with no error.
//
// Posts, polls and the readers of completions do not allocate, and their arguments
// may be on the stack. The exception is a chain of requests, as for [PostSend],
// which lives on the heap because C stores its address in badWR: reuse it.
//
// # JSON
//
// A struct marshals whole or fails, as it does if it points at an array. Only
// reserved fields and the library's locks are left out. The storage of a union, such
// as WC.ImmDataUnion, is exported for encoders alone. Enums marshal by name, and a
// [GID] as an IPv6 address. In a struct of your own, give a field of these types a
// name: an embedded one's marshalling method would stand for your whole struct.
//
// # Loading
//
// Nothing is linked: see [Load]. Building needs a C compiler, and neither
// rdma-core nor its headers.
package verbs

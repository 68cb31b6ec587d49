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
// big-endian are not converted.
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
// and so may its fields. Memory that C or the device uses after the call returns,
// such as a registered buffer, must be pinned or lie outside the Go heap. The
// garbage collector does not see a pointer stored in a union.
//
// # Loading
//
// Nothing is linked: see [Load]. Building needs a C compiler, and neither
// rdma-core nor its headers.
package verbs

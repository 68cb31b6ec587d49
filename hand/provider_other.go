//go:build !linux || !cgo || !(amd64 || arm64)

package hand

import (
	"syscall"

	"github.com/efa-go/verbs/internal/work"
)

// Package verbs opens no device here, so nothing reaches these.

type (
	providerQP struct{}
	providerCQ struct{}
)

func newProviderQP(*work.QP) providerQP                   { return providerQP{} }
func newProviderCQ(*work.CQ) providerCQ                   { return providerCQ{} }
func (*providerQP) postRecords([]work.Send) syscall.Errno { return syscall.ENOSYS }
func (*providerQP) postRecvs([]work.Recv) syscall.Errno   { return syscall.ENOSYS }
func (*providerCQ) poll([]work.Completion) int            { return -int(syscall.ENOSYS) }

func (*providerQP) postRequests(*work.Header, []work.Request) syscall.Errno { return syscall.ENOSYS }

func (*providerQP) postSegments(*work.Header, *work.Origins, uint64, []work.Segment) syscall.Errno {
	return syscall.ENOSYS
}

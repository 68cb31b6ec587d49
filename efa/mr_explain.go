package efa

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/internal/memlock"
)

const (
	causeHugeTLB = "if the memory is a hugetlb mapping, libibverbs' fork protection (RDMAV_FORK_SAFE) cannot cover it; " +
		"set RDMAV_HUGEPAGES_SAFE=1 too, or unset RDMAV_FORK_SAFE"
	causeNotHostMemory = "the range is not all mapped and readable, or is GPU memory and the driver has no peer-memory support; " +
		"check the address and the length, and register GPU memory as a dma-buf"
	causeSharedReadOnly = "before Linux 6.2 the kernel pins every region for writing, which a read-only shared mapping forbids; " +
		"map the file with MAP_PRIVATE"
	causeSharedFile = "the range is a shared mapping of a file, which from Linux 6.5 on a device may not write to if the file is on a disk; " +
		"use anonymous memory and copy from it, or put the file on tmpfs or hugetlbfs"
)

// explain adds the likely cause to the error of a registration. locked is how many bytes it
// would have charged to the locked-memory limit.
func (mr *MR) explain(op string, err error, locked int64) error {
	errno, ok := err.(syscall.Errno) //nolint:errorlint // an error that wraps another has its own words
	var cause string
	switch {
	case !ok:
	case errno == syscall.EOPNOTSUPP:
		return mr.explainAccess(op, err)
	case errno == syscall.ENOMEM:
		cause = mr.explainNoMemory(op, locked)
	case op == opRegMR && errno == syscall.EFAULT:
		cause = explainEFAULT(mr.addr, mr.addr+uint64(mr.length), mr.access&AccessLocalWrite != 0)
	case op == opRegMR && errno == syscall.EINVAL && forkProtectionRefusesHugeTLB():
		cause = causeHugeTLB
	}
	if cause == "" {
		return err
	}
	return &Error{Op: op, Errno: errno, Cause: cause}
}

// forkProtectionRefusesHugeTLB reports whether libibverbs' fork protection is on, by the
// environment or by a call of ibv_fork_init, and takes every page to be a small one.
func forkProtectionRefusesHugeTLB() bool {
	isSet := func(name string) bool {
		_, set := os.LookupEnv(name)
		return set
	}
	status, err := verbs.IsForkInitialized()
	on := isSet("RDMAV_FORK_SAFE") || isSet("IBV_FORK_SAFE") || err == nil && status == verbs.ForkEnabled
	return on && os.Getenv("RDMAV_HUGEPAGES_SAFE") == ""
}

// explainAccess names the access flag that the driver refused, if that was the cause. The flags
// are not checked beforehand: an old library hides the device's RDMA capabilities, and its
// regions can be the target of RDMA all the same.
func (mr *MR) explainAccess(op string, err error) error {
	const known = allAccessFlags &^ AccessHugeTLB
	switch c := mr.pd.ctx; {
	case mr.access&^known != 0:
		return unsupported(op, "EFA takes only AccessLocalWrite, AccessRemoteRead and AccessRemoteWrite; drop %v", mr.access&^known)
	case mr.access&AccessRemoteRead != 0 && c.efa.Caps&CapRDMARead == 0:
		return c.deviceLacks(op, &featureRead)
	case mr.access&AccessRemoteWrite != 0 && c.efa.Caps&CapRDMAWrite == 0:
		return c.deviceLacks(op, &featureWrite)
	}
	return err
}

// explainNoMemory tells the limits on registered memory apart. The kernel gives one errno
// for them all, and another library's regions can mislead, so it names the likelier first.
func (mr *MR) explainNoMemory(op string, locked int64) string {
	budget := fmt.Sprintf("the device's budget of pages or its limit of %d regions, which all processes share, is spent; "+
		"close some regions", mr.pd.ctx.attr.MaxMR)
	if op == opRegDMABuf { // it locks no memory, and its exporter chooses the pages
		return budget
	}
	budget += ", or back those in small pages with huge pages"
	if cause := memlock.Explain(locked); cause != "" {
		return cause + "; if that is not it, " + budget
	}
	if _, binds := memlock.Limit(); binds {
		return budget + "; if that is not it, " + memlock.Advice
	}
	return budget
}

// explainEFAULT says why the kernel would not pin the addresses from start to end, going by
// how they are mapped.
func explainEFAULT(start, end uint64, write bool) string {
	maps, err := os.Open("/proc/self/maps")
	if err != nil {
		return causeNotHostMemory
	}
	defer maps.Close()
	for lines := bufio.NewScanner(maps); start < end && lines.Scan(); {
		var from, to uint64
		var mode string
		_, err := fmt.Sscanf(lines.Text(), "%x-%x %4s", &from, &to, &mode)
		if err == nil && to <= start {
			continue
		}
		if err != nil || from > start || !strings.HasPrefix(mode, "r") {
			break
		}
		writable := strings.Contains(mode, "w")
		shared := strings.HasSuffix(mode, "s")
		switch {
		case write && !writable && shared:
			return "the range is read-only, and write access was asked for; drop the write flags, and note that " + causeSharedReadOnly
		case write && !writable:
			return "the range is read-only, and write access was asked for; map it writable, or drop the write flags"
		case shared && !writable:
			return causeSharedReadOnly
		case shared && write && onDisk(lines.Text()):
			return causeSharedFile
		}
		start = to
	}
	return causeNotHostMemory
}

// onDisk reports whether a line of /proc/self/maps may name a file on a disk: it is not a
// device's memory, shared anonymous memory or a memfd.
func onDisk(line string) bool {
	return !strings.Contains(line, " /dev/") && !strings.Contains(line, " /memfd:")
}

// explainDereg explains why a working device keeps a region. Drivers differ in the errno.
func explainDereg(err error) error {
	errno, _ := errors.AsType[syscall.Errno](err)
	if errno != syscall.EINVAL && errno != syscall.EBUSY {
		return err
	}
	return &Error{Op: "close MR", Errno: errno, Cause: "the device keeps a region that a posted receive names, " +
		"so this one is still open; close that receive's QP, or wait for its completion, and close the MR again"}
}

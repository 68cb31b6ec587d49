package efa_test

// The kernel's answers depend on its version, so these tests give the errno and check the words.

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/sys"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestAFaultIsExplainedByHowTheRangeIsMapped(t *testing.T) {
	pd := newest(t).node(0, efatest.Config{}).PD
	file := efatest.Own(os.Create(filepath.Join(t.TempDir(), "weights")))(t)
	require.NoError(t, file.Truncate(int64(pageSize)))
	const readWrite = unix.PROT_READ | unix.PROT_WRITE
	sharedReadOnly, sharedWritable := mapMemory(t, int(file.Fd()), pageSize, unix.PROT_READ), mapMemory(t, int(file.Fd()), pageSize, readWrite)
	halfReadOnly := mapMemory(t, -1, 2*pageSize, readWrite)
	require.NoError(t, unix.Mprotect(halfReadOnly[pageSize:], unix.PROT_READ))

	for _, c := range []struct {
		mem       []byte
		access    efa.AccessFlags
		want, not string
	}{
		{sharedReadOnly, 0, "before Linux 6.2", "drop the write flags"},
		{sharedReadOnly, efa.AccessLocalWrite, "MAP_PRIVATE", "GPU"},
		{sharedWritable, efa.AccessLocalWrite, "from Linux 6.5 on", "read-only"},
		{sharedWritable, 0, "not all mapped", "6.5"},
		{halfReadOnly, efa.AccessLocalWrite, "map it writable", "Linux"},
		{mapMemory(t, -1, pageSize, unix.PROT_NONE), efa.AccessLocalWrite, "register GPU memory as a dma-buf", "read-only"},
	} {
		err := efa.RefuseRegion(pd, addressOf(c.mem), len(c.mem), c.access, syscall.EFAULT)
		refused(t, err, syscall.EFAULT, c.want)
		require.NotContains(t, err.Error(), c.not)
	}
}

func TestForkProtectionIsBlamedOnlyIfItIsOnAndIgnoresHugePages(t *testing.T) {
	pd := newest(t).node(0, efatest.Config{}).PD
	for _, name := range []string{"RDMAV_FORK_SAFE", "IBV_FORK_SAFE", "RDMAV_HUGEPAGES_SAFE"} {
		t.Setenv(name, "") // which restores it when the test ends
		require.NoError(t, os.Unsetenv(name))
	}
	require.EqualError(t, efa.RefuseRegion(pd, 4096, 8, 0, syscall.EINVAL), "register memory: invalid argument")
	t.Setenv("RDMAV_FORK_SAFE", "1")
	refused(t, efa.RefuseRegion(pd, 4096, 8, 0, syscall.EINVAL), syscall.EINVAL, "hugetlb", "set RDMAV_HUGEPAGES_SAFE=1")
	t.Setenv("RDMAV_HUGEPAGES_SAFE", "1")
	require.EqualError(t, efa.RefuseRegion(pd, 4096, 8, 0, syscall.EINVAL), "register memory: invalid argument")
}

func TestTheLockedMemoryLimitIsBlamedOnlyWhereItBinds(t *testing.T) {
	devices := efatest.Profiles("p6")
	devices[0].MaxPages = 1
	if !efatest.OwnFabric(t, efasim.Config{Devices: devices}) {
		return
	}
	require.NoError(t, syscall.Setrlimit(unix.RLIMIT_MEMLOCK, &syscall.Rlimit{Cur: 1, Max: 1}))
	pd, mem := efatest.Own(newest(t).open(0).AllocPD())(t), mapMemory(t, -1, 2*pageSize, unix.PROT_READ)
	if err := second(pd.RegMR(mem, 0)); sys.MayLockAnyAmount() {
		refused(t, err, syscall.ENOMEM, "limit of 262144 regions")
		require.NotRegexp(t, "ulimit|helpers.Alloc", err.Error())
	}
	dropCapabilities(t)
	refused(t, second(pd.RegMR(mem, 0)), syscall.ENOMEM, "ulimit -l")
}

package efa_test

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/sysfs"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestDevicesAreListedInOrder(t *testing.T) {
	efatest.Fabric(t)
	want := numbered(0, deviceCount, func(i uint64) efa.Device {
		return efa.Device{Name: fmt.Sprint("efa_", i), GUID: 0x02efa0fffe000001 + i, PCIAddress: fmt.Sprintf("0000:%02x:00.0", 0x10+i)}
	})
	require.Equal(t, want, efatest.Must(efa.Devices())(t))
	require.Equal(t, want, efatest.Must(efa.AllDevices())(t))
}

func TestOpenByName(t *testing.T) {
	devices := efatest.Must(efa.Devices())(t)
	first, last := devices[0], devices[len(devices)-1]
	for name, want := range map[string]efa.Device{"": first, " ": first, last.Name: last, " " + strings.ToUpper(last.Name) + "\n": last} {
		dev := efatest.Own(efa.Open(name))(t)
		require.Equal(t, want, dev.Device())
		require.Equal(t, want.Name, dev.Name())
		require.True(t, dev.IsEFA())
	}
	require.Equal(t, last.Name, efatest.Own(last.Open())(t).Name())

	refused(t, second(efa.Open("eth\n0")), efa.ErrNoDevice, `no device is named "eth\n0"`, "use one of", last.Name)
	refused(t, second(efa.Device{}.Open()), efa.ErrNoDevice, "take one from Devices")
	require.Less(t, len(second(efa.Open(strings.Repeat("x", 1<<20))).Error()), 1000)
}

func TestOpenWithNoLibrary(t *testing.T) {
	if !efatest.IsChild(t) {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, "libibverbs.so.1"), nil, 0o600))
		efatest.Run(t, efatest.Child(t, "EFASIM=off", "LD_LIBRARY_PATH="+dir))
		return
	}
	for _, err := range []error{second(efa.Open("")), second(efa.Open("efa_0")), second(efa.Devices()), second(efa.AllDevices())} {
		refused(t, err, efa.ErrNoLibrary, "rdma-core is not installed", "install libibverbs1")
		require.NotErrorIs(t, err, efa.ErrNoDevice)
	}
	wc := efa.WC{Status: efa.WCRemAccessErr}
	require.Equal(t, efa.WCRemAccessErr.String(), wc.StatusText())
	require.Equal(t, efa.EventPortErr.String(), efa.AsyncEvent{Type: efa.EventPortErr}.String())
}

func TestOpenWithNoDevice(t *testing.T) {
	efatest.Fabric(t)
	if !efatest.IsChild(t) {
		noModules, noCards := t.TempDir(), t.TempDir()
		class := filepath.Join(noCards, "class/infiniband_verbs")
		require.NoError(t, os.MkdirAll(class, 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(class, "abi_version"), []byte("6\n"), 0o600))
		efatest.Run(t, efatest.Child(t, "SYSFS_PATH="+noModules))
		efatest.Run(t, efatest.Child(t, "SYSFS_PATH="+noCards))
		return
	}
	require.Empty(t, efatest.Must(efa.Devices())(t))
	require.Empty(t, efatest.Must(efa.AllDevices())(t))
	for _, name := range []string{"", "efa_0"} {
		refused(t, second(efa.Open(name)), efa.ErrNoDevice, "has no EFA device")
	}
}

func TestOpenWithNoPermission(t *testing.T) {
	efatest.Fabric(t)
	if !efatest.IsChild(t) {
		efatest.Run(t, efatest.Child(t, denyOpens(t)))
		return
	}
	*efa.DeviceFiles = t.TempDir()
	refused(t, second(efa.Open("efa_1")), fs.ErrNotExist, "open device efa_1", "missing from /dev/infiniband")

	for i := range deviceCount {
		require.NoError(t, os.WriteFile(filepath.Join(*efa.DeviceFiles, fmt.Sprint("uverbs", i)), nil, 0o400))
	}
	dropCapabilities(t)
	require.Len(t, efatest.Must(efa.AllDevices())(t), deviceCount)
	for _, err := range []error{second(efa.Open("")), second(efa.Open("efa_1")), second(efa.Devices())} {
		refused(t, err, fs.ErrPermission, "may not open its file under /dev/infiniband", "in a container")
		require.NotErrorIs(t, err, efa.ErrNoDevice)
	}
}

// dropCapabilities makes root as any user, for the rest of this goroutine.
func dropCapabilities(t *testing.T) {
	runtime.LockOSThread()
	require.NoError(t, unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &new([2]unix.CapUserData)[0]))
}

func TestWhyNoDeviceNamesTheFirstMissingStep(t *testing.T) {
	root := t.TempDir()
	defer func(old string) { *efa.DeviceFiles = old }(*efa.DeviceFiles)
	*efa.DeviceFiles = filepath.Join(root, "dev")
	write := func(path, text string) {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, path)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(root, path), []byte(text), 0o600))
	}
	const ena, card = "bus/pci/devices/0000:00:05.0/", "bus/pci/devices/0000:55:00.0/"
	write(ena+"vendor", "0x1d0f")
	write(ena+"device", "0xec20")
	require.Contains(t, efa.WhyNoDevice(sysfs.Dir(root)), "has no EFA device")
	write(card+"vendor", "0x1d0f")
	write(card+"device", "0xefa2")
	require.Contains(t, efa.WhyNoDevice(sysfs.Dir(root)), "modprobe efa")
	write("class/infiniband/rdmap85s0/node_guid", "")
	require.NoError(t, os.Symlink(filepath.Join(root, card), filepath.Join(root, "class/infiniband/rdmap85s0/device")))
	require.Contains(t, efa.WhyNoDevice(sysfs.Dir(root)), "no uverbs file")
	write("dev/uverbs0", "")
	require.Contains(t, efa.WhyNoDevice(sysfs.Dir(root)), "install its efa provider")
	write("class/infiniband_verbs/uverbs1/ibdev", "rdmap85s0\n") // so uverbs0 is another kind of device's
	require.Contains(t, efa.WhyNoDevice(sysfs.Dir(root)), "no uverbs file")
	write("dev/uverbs1", "")
	require.Contains(t, efa.WhyNoDevice(sysfs.Dir(root)), "install its efa provider")
}

func TestAnotherMakersCardThatCannotBeOpenedIsNoReason(t *testing.T) {
	if !efatest.IsChild(t) {
		efatest.Fabric(t)
		efatest.Run(t, efatest.Child(t, "EFASIM=off", denyOpens(t)))
		return
	}
	other := efatest.Profiles("p6")
	other[0].NotEFA = true
	efatest.Own(efasim.Start(efasim.Config{Devices: other}))(t)
	require.Len(t, efatest.Must(efa.AllDevices())(t), 1)
	require.Error(t, second(efa.Open("rxe_0")))
	require.Empty(t, efatest.Must(efa.Devices())(t))
	refused(t, second(efa.Open("")), efa.ErrNoDevice, "has no EFA device")
}

// denyOpens returns the environment variable under which no device can be opened.
func denyOpens(t *testing.T) string {
	if exec.Command("cc", "--version").Run() != nil {
		t.Skip("needs a C compiler")
	}
	deny := filepath.Join(t.TempDir(), "deny.so")
	out, err := exec.Command("cc", "-shared", "-fPIC", "-o", deny, "testdata/deny.c").CombinedOutput()
	require.NoError(t, err, "%s", out)
	return "LD_PRELOAD=" + deny
}

func TestOutOfDescriptors(t *testing.T) {
	if !efatest.IsChild(t) {
		efatest.Run(t, efatest.Child(t))
		return
	}
	dev := newest(t).open(0)
	require.NoError(t, efatest.Must(dev.CreateCompChannel())(t).Close())
	var limit syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	defer func() { require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }()

	// A channel takes two descriptors, so one of these limits fails each.
	for _, most := range []uint64{40, 41} {
		require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: most, Max: limit.Max}))
		var made []*efa.CompChannel
		ch, err := dev.CreateCompChannel()
		for ; err == nil; ch, err = dev.CreateCompChannel() {
			made = append(made, ch)
		}
		for _, ch := range made {
			require.NoError(t, ch.Close())
		}
		refused(t, err, syscall.EMFILE, "ulimit -n")
	}
}

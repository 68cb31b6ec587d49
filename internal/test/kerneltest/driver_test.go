//go:build kernel

package kerneltest

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/test/cardctl"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// doctor runs efa doctor as a user, and returns what it says of its failures.
func doctor(t *testing.T, uid uint32) (failures string) {
	// Root's copy may lie in a folder that is closed to others.
	program := "/dev/shm/efa"
	run(t, "cp", efatest.Must(exec.LookPath("efa"))(t), program)
	defer os.Remove(program)
	cmd := exec.Command(program, "doctor", "--json")
	cmd.Dir = "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
	out, err := cmd.Output()
	var report struct {
		OK     bool
		Checks []struct{ Status, Detail string }
	}
	require.NoError(t, json.Unmarshal(out, &report), "%v: %s", err, out)
	require.False(t, report.OK)
	require.Equal(t, 1, cmd.ProcessState.ExitCode())
	for _, check := range report.Checks {
		if check.Status == "fail" {
			failures += check.Detail + "\n"
		}
	}
	return failures
}

func TestDoctorWithNoDriver(t *testing.T) {
	t.Cleanup(func() { run(t, "modprobe", "efa") })
	run(t, "rmmod", "efa")
	require.Contains(t, doctor(t, 0), "modprobe efa")
}

func TestDoctorWithNoDeviceFile(t *testing.T) {
	require.NoError(t, os.Rename("/dev/infiniband", "/dev/hidden"))
	t.Cleanup(func() { require.NoError(t, os.Rename("/dev/hidden", "/dev/infiniband")) })
	require.Contains(t, doctor(t, 0), "in a container pass the device in")
}

func TestDoctorWithNoPermission(t *testing.T) {
	for _, file := range efatest.Must(filepath.Glob("/dev/infiniband/uverbs*"))(t) {
		require.NoError(t, os.Chmod(file, 0o600))
		t.Cleanup(func() { require.NoError(t, os.Chmod(file, 0o666)) })
	}
	require.Contains(t, doctor(t, nobody), "may not open its file under /dev/infiniband")
}

// rebind unbinds the driver from a card and binds it again, which resets the card. It waits until no process has the card open.
func rebind(t *testing.T, d efa.Device) {
	for _, file := range []string{"unbind", "bind"} {
		require.NoError(t, os.WriteFile("/sys/bus/pci/drivers/efa/"+file, []byte(d.PCIAddress), 0))
	}
}

func TestACardThatStopsAnswering(t *testing.T) {
	const failing = "efa_2"
	card := openCard(t, failing)
	if !efatest.IsChild(t) {
		d := efatest.Must(efa.Devices())(t)[2]
		require.NoError(t, card.SetCommandTimeout(cardctl.MaxTimeout))
		rebind(t, d)
		t.Cleanup(func() {
			require.NoError(t, card.SetCommandTimeout(0))
			rebind(t, d)
			efatest.NewNode(t, efatest.Config{Device: failing})
		})
		efatest.Run(t, efatest.Child(t))
		return
	}
	healthy := newPair(t)
	n := efatest.NewNode(t, efatest.Config{Device: failing}) // whose objects must all close, at the end
	n.Resolve(n)
	require.NoError(t, n.QP.PostRecv(efa.Recv(0, n.MR.All())))

	require.NoError(t, card.IgnoreCommands(true))

	first, later := failure(n.Dev.AllocPD()), failure(n.Dev.AllocPD())
	require.ErrorIs(t, first, syscall.ETIME)
	require.ErrorIs(t, later, syscall.ENODEV)
	for _, err := range []error{first, later, failure(efa.Open(failing))} {
		require.ErrorContains(t, err, "kernel's log")
		require.NotErrorIs(t, err, errors.ErrUnsupported)
	}
	healthy.requireShared(healthy.b.MR, healthy.b.Buf)
	require.NotEmpty(t, efatest.Must(efa.Devices())(t))
}

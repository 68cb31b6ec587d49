package main

import (
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/cmd/efa/internal/doctor"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/sys"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// examine runs the doctor, and requires that its status and its report agree.
func examine(t *testing.T, env []string, flags ...string) (doctor.Report, outcome) {
	o := start(t, env, append([]string{"doctor", "--json", "--timeout", "50s"}, flags...)...).wait()
	report := decode[doctor.Report](t, o.stdout)
	require.Equal(t, report.OK, o.status == 0, o)
	return report, o
}

// having names the checks of a device, or of the host, that have a status. It leaves out
// those of fences, which have tests of their own.
func having(r doctor.Report, device string, status doctor.Status) (names []string) {
	for _, c := range r.Checks {
		if c.Device == device && c.Status == status && !slices.Contains(fenceChecks, c.Name) {
			names = append(names, c.Name)
		}
	}
	return names
}

func TestDoctorPassesOnEveryProfile(t *testing.T) {
	for _, profile := range efatest.Profiles(efasim.ProfileNames()...) {
		t.Run(profile.Name, func(t *testing.T) {
			report, o := examine(t, nil, "--sim", "--profile", profile.Name)
			o.succeeded(t)
			require.Subset(t, having(report, "", doctor.OK), []string{"library", "access", "driver"})
			require.Len(t, report.Devices, 2)
			for _, d := range report.Devices {
				require.Equal(t, opsOf(t, profile), having(report, d.Name, doctor.OK))
				require.Len(t, having(report, d.Name, doctor.Skip), 5-len(opsOf(t, profile)))
			}
		})
	}
}

func TestDoctorChecksTheDirectPath(t *testing.T) {
	report, o := examine(t, nil, "--sim", "--direct", "--device", " EFA_1")
	if efatest.Release(t) < releaseDirect {
		o.failedWith(t, "efa_1 send (direct)", "needs rdma-core 60")
		return
	}
	require.Len(t, having(report, "efa_1", doctor.OK), 10)
	require.True(t, report.Checks[len(report.Checks)-1-len(fenceChecks)].Direct)
}

func TestDoctorFailsWithNoLibrary(t *testing.T) {
	_, o := examine(t, withoutLibrary(t))
	o.failedWith(t, "library: rdma-core is not installed", "install libibverbs1")
}

func TestDoctorFailsWithNoDevice(t *testing.T) {
	report, o := examine(t, withoutDevices(t))
	o.failedWith(t, "access: open device: ", "EFA")
	require.Empty(t, report.Devices)
}

func TestDoctorFailsWithLittleLockedMemory(t *testing.T) {
	_, env := newFabric(t, efasim.Config{LockedMemory: 8 << 20})
	report, o := examine(t, env)
	o.failedWith(t, "locked-memory: cannot register 16 MiB")
	if report.Host.LockedMemory != nil && !sys.MayLockAnyAmount() {
		require.Contains(t, o.stderr, "ulimit -l unlimited")
	}
}

func TestDoctorBlamesOnlyTheDeviceWithACutLink(t *testing.T) {
	fabric, env := newFabric(t, efasim.Config{})
	require.NoError(t, fabric.CutLink("efa_1"))
	report, o := examine(t, env)
	o.failedWith(t, "efa_1 send: ", "the security group must allow")
	require.Empty(t, having(report, "efa_0", doctor.Fail))
	require.Equal(t, having(report, "efa_0", doctor.OK), having(report, "efa_1", doctor.Fail))
}

func TestDoctorDoesNotCallABusyDeviceBroken(t *testing.T) {
	devices := efatest.Profiles("p5", "p5")
	devices[0].MaxQP = 1
	_, env := newFabric(t, efasim.Config{Devices: devices})
	report, o := examine(t, env)
	require.Contains(t, o.succeeded(t), "the device is at its QP limit")
	require.Equal(t, having(report, "efa_1", doctor.OK), having(report, "efa_0", doctor.Warn))
}

func TestDoctorBlamesNoDeviceWhenShortOfTime(t *testing.T) {
	fabric, env := newFabric(t, efasim.Config{})
	fabric.Pause()
	report, o := examine(t, env, "--timeout", "300ms")
	o.failedWith(t, "no check failed", "not finished within 300ms; raise --timeout")
	require.NotContains(t, o.stdout, "security group")
	require.False(t, slices.ContainsFunc(report.Checks, func(c doctor.Check) bool { return c.Status == doctor.Fail }))
}

func TestDoctorFailsASilentDevice(t *testing.T) {
	t.Parallel()
	fabric, env := newFabric(t, efasim.Config{})
	require.NoError(t, fabric.SilenceLink("efa_1", time.Hour))
	report, o := examine(t, env, "--timeout", "10s")
	o.failedWith(t, "efa_1 send: no answer within 5s", "security group")
	require.Len(t, having(report, "efa_1", doctor.Skip), 4)
	require.Empty(t, having(report, "efa_0", doctor.Fail))
}

func TestDoctorSummarizes(t *testing.T) {
	fabric, env := newFabric(t, efasim.Config{Devices: efatest.Profiles("p5", "p5", "p5", "p5", "p5")})
	text := start(t, env, "doctor", "--timeout", "50s").wait().succeeded(t)
	require.Regexp(t, `\nok +access +opened 5 devices, from efa_0 to efa_4\n`, text)
	require.Regexp(t, `\nok +send +all 5 devices: moved`, text)

	require.NoError(t, fabric.CutLink("efa_3"))
	text = start(t, env, "doctor", "--timeout", "50s").wait().stdout
	require.Regexp(t, `\nok +send +4 of 5 devices: moved`, text)
	require.Regexp(t, `\nfail +send +efa_3: a request failed`, text)
	require.Regexp(t, `\nfail +read +efa_3: as for send\n`, text)
}

func TestDoctorRefersOnlyToARowOfTheSameDevicesAndStatus(t *testing.T) {
	rows := summarizeChecks(doctor.Report{Checks: []doctor.Check{
		{Name: "send", Device: "efa_0", Status: doctor.Fail, Detail: "device efa_0 is odd"},
		{Name: "write", Device: "efa_0", Status: doctor.Skip, Detail: "device efa_0 is odd"},
		{Name: "write-imm", Device: "efa_0", Status: doctor.Skip, Detail: "device efa_0 is odd"},
		{Name: "read", Device: "efa_1", Status: doctor.Fail, Detail: "efa_1 is odd"},
	}})
	require.Equal(t, [][]string{
		{"fail", "send", "efa_0: the device is odd"},
		{"skip", "write", "efa_0: the device is odd"},
		{"skip", "write-imm", "efa_0: as for write"},
		{"fail", "read", "efa_1: the device is odd"},
	}, rows)
}

func TestDoctorWarnsOnlyOfEFACardsThatDoNotOpen(t *testing.T) {
	devices := efatest.Profiles("p5", "p5", "p5")
	devices[1].Inaccessible = true
	devices[2].Inaccessible = true
	devices[2].NotEFA = true
	_, env := newFabric(t, efasim.Config{Devices: devices})
	report, o := examine(t, env)
	require.Contains(t, having(report, "", doctor.Warn), "access")
	require.Contains(t, o.succeeded(t), "efa_1 not checked")
	require.NotContains(t, o.stdout, "rxe_2")

	_, env = newFabric(t, efasim.Config{Devices: devices[2:]})
	_, o = examine(t, env)
	o.failedWith(t, "access: ")
	require.NotContains(t, o.stderr, "rxe_0")
}

func TestDoctorEndsWhenACallNeverReturns(t *testing.T) {
	sysfs := t.TempDir()
	device := filepath.Join(sysfs, "class", "infiniband_verbs", "uverbs0")
	require.NoError(t, os.MkdirAll(device, 0o700))
	require.NoError(t, syscall.Mkfifo(filepath.Join(device, "ibdev"), 0o600)) // libibverbs blocks in open
	_, env := newFabric(t, efasim.Config{})
	_, o := examine(t, append(env, "SYSFS_PATH="+sysfs), "--timeout", "100ms")
	o.failedWith(t, "not finished within 100ms", "a call into the driver hangs")
}

func TestDoctorStopsAtASignal(t *testing.T) {
	fabric, env := newFabric(t, efasim.Config{})
	fabric.Pause()
	p := start(t, env, "doctor", "--timeout", "1h")
	require.Eventually(t, func() bool { return len(efatest.Must(fabric.Objects())(t)) > 0 }, efatest.Patience, time.Millisecond)
	p.signal(syscall.SIGTERM)
	require.Equal(t, 143, p.wait().status)
}

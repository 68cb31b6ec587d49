package main

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/cmd/efa/internal/doctor"
	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/cudatest"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// thirdCard is the address of the card that threeCards changes.
const thirdCard = "0000:12:00.0"

func threeCards(t *testing.T, change func(third *efasim.Profile)) []string {
	devices := efatest.Profiles("p5", "p5", "p5")
	change(&devices[2])
	_, env := newFabric(t, efasim.Config{Devices: devices})
	return env
}

func TestACardWithNoDriverIsNamedByEachSubcommand(t *testing.T) {
	env := threeCards(t, func(p *efasim.Profile) { p.NoDriver = true })
	start(t, env, "doctor", "--timeout", "50s").wait().failedWith(t, thirdCard, "no driver serves it")
	start(t, env, "stats").wait().failedWith(t, thirdCard, "no driver serves it")
	require.Contains(t, start(t, env, "stats", "--prometheus").wait().succeeded(t), `efa_device_up{device="`+thirdCard+`"} 0`)
	require.Contains(t, start(t, env, "devices").wait().succeeded(t), "Cannot use "+thirdCard)

	start(t, env, "doctor", "-d", "efa_2").wait().failedWith(t, thirdCard)
	start(t, env, "doctor", "-d", "efa_1", "--timeout", "50s").wait().succeeded(t)
}

func TestACardThatDoesNotOpenFailsTheDoctor(t *testing.T) {
	env := threeCards(t, func(p *efasim.Profile) { p.OpenFails = true })
	_, o := examine(t, env)
	o.failedWith(t, "access: open device efa_2")
	listed := decode[struct{ Unusable []unusableCard }](t, start(t, env, "devices", "--json").wait().succeeded(t))
	require.Len(t, listed.Unusable, 1)
	require.Equal(t, inventory.DoesNotOpen, listed.Unusable[0].Problem)
}

func TestACardWithNoDeviceFileIsNotDenied(t *testing.T) {
	if len(efatest.Must(filepath.Glob("/dev/infiniband/uverbs*"))(t)) > 0 {
		t.Skip("this host's own device files may have the emulated card's name")
	}
	env := threeCards(t, func(p *efasim.Profile) { p.Inaccessible = true })
	for _, subcommand := range []string{"doctor", "devices", "bw"} {
		start(t, env, subcommand, "-d", "EFA_2").wait().failedWith(t, "the kernel has efa_2", "pass the device in")
	}
}

func TestLinkRatesAreShown(t *testing.T) {
	fastest := map[bool]string{true: "1600", false: "800"}[efatest.Release(t) >= 49]
	env := threeCards(t, func(p *efasim.Profile) { p.LinkGbps = 1600 })
	require.Regexp(t, `\nefa_1 .* 100 Gbit/s\nefa_2 .* `+fastest+` Gbit/s\n`, start(t, env, "devices").wait().succeeded(t))
	report, o := examine(t, env)
	require.Contains(t, o.stdout, "100 Gbit/s on efa_0, efa_1; "+fastest+" Gbit/s on efa_2")
	require.EqualValues(t, 100, report.Devices[0].LinkGbps)
}

func TestDoctorMovesBytesThroughEachGPUsMemory(t *testing.T) {
	_, env := newFabric(t, cudatest.Topology())
	passed := func(r doctor.Report) (devices []string) {
		for _, c := range r.Checks {
			if c.Name == "gpu" {
				require.Equal(t, doctor.OK, c.Status, c.Detail)
				devices = append(devices, c.Device)
			}
		}
		return devices
	}
	report, _ := examine(t, env)
	require.Equal(t, []string{"efa_0", "efa_1", "efa_2", "efa_3"}, passed(report), "efa_4 is no GPU's")
	report, _ = examine(t, env, "--no-gpu")
	require.Empty(t, passed(report))
}

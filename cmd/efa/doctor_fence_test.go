package main

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/cmd/efa/internal/doctor"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/internal/test/efatest"
)

var fenceChecks = []string{"fence", "qkey"}

func TestDoctorTriesAFenceOnEachCardThatCanWrite(t *testing.T) {
	fabric, env := newFabric(t, efasim.Config{Devices: efatest.Profiles("p5", "p4d", "p5"), RDMAIgnoresQKey: true})
	require.NoError(t, fabric.CutLink("efa_2"))
	report, _ := examine(t, env)

	got := map[string][]doctor.Status{}
	for _, c := range report.Checks {
		if slices.Contains(fenceChecks, c.Name) {
			got[c.Device] = append(got[c.Device], c.Status)
		}
	}
	skipped := []doctor.Status{doctor.Skip, doctor.Skip}
	want := map[string][]doctor.Status{"efa_0": {doctor.OK, doctor.Warn}, "efa_1": skipped, "efa_2": skipped}
	if efatest.Release(t) < releaseWrite {
		want["efa_0"] = skipped
	}
	require.Equal(t, want, got)
}

func TestDoctorWithNoFenceCausesNoErrors(t *testing.T) {
	_, env := newFabric(t, efasim.Config{})
	const noErrors = `efa_rdma_write_wr_err_total{device="efa_0"} 0`
	metrics := func() string { return start(t, env, "stats", "--prometheus").wait().succeeded(t) }

	examine(t, env, "--no-fence")
	require.Contains(t, metrics(), noErrors)
	if efatest.Release(t) >= releaseWrite {
		examine(t, env)
		require.NotContains(t, metrics(), noErrors)
	}
}

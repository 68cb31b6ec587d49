package launcher

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	slurm    = "SLURM_PROCID=1 SLURM_NTASKS=2 SLURM_JOB_ID=77 SLURM_STEP_ID=0 "
	mpi      = "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 PMIX_NAMESPACE=mpi "
	torchrun = "RANK=5 WORLD_SIZE=6 TORCHELASTIC_RUN_ID=torch MASTER_ADDR=head "
	pod      = "JOB_COMPLETION_INDEX=7 "
)

func environment(text string) Getenv {
	values := map[string]string{}
	for entry := range strings.FieldsSeq(text) {
		name, value, _ := strings.Cut(entry, "=")
		values[name] = value
	}
	return func(name string) string { return values[name] }
}

func TestThePlaceComesFromFlagsOrTheInnermostLauncher(t *testing.T) {
	for _, c := range []struct {
		rank, size, env string
		want            Place
	}{
		{" 1", "3 ", "", Place{1, 3, "", "", ""}},
		{"", "8", pod, Place{7, 8, Kubernetes, "", ""}},
		{"", "", pod + "WORLD_SIZE=9 MASTER_ADDR=job-0.job", Place{7, 9, Kubernetes, "", "job-0.job"}},
		{"", "", pod + slurm, Place{1, 2, Slurm, "77.0", ""}},
		{"", "", slurm + "RANK=9", Place{1, 2, Slurm, "77.0", ""}},
		{"", "", slurm + mpi + "OMPI_COMM_WORLD_LOCAL_SIZE=1", Place{3, 4, OpenMPI, "mpi", ""}},
		{"", "", mpi + "OMPI_COMM_WORLD_LOCAL_SIZE=4", Place{3, 4, OpenMPI, "mpi", "127.0.0.1"}},
		{"", "", slurm + mpi + torchrun, Place{5, 6, Torchrun, "torch", "head"}},
		{"010", "12", torchrun + "TORCHELASTIC_RUN_ID=none", Place{10, 12, Torchrun, "", "head"}},
	} {
		got, err := Find(c.rank, c.size, environment(c.env))
		require.NoError(t, err, c.env)
		assert.Equal(t, c.want, got, c.env)
		assert.Equal(t, c.want.Launcher != "", Present(environment(c.env)), c.env)
	}
}

func TestRankZeroIsOnSlurmsFirstNode(t *testing.T) {
	for nodes, want := range map[string]string{
		"a,b":                          "a",
		"gpu-st-p5-[03-07,12],login":   "gpu-st-p5-03",
		"ip-10-0-[4,9]-[17-20],b[1-2]": "ip-10-0-4-17",
		"a SLURM_STEP_NUM_NODES=1":     "127.0.0.1",
	} {
		got, err := Find("", "", environment(slurm+"SLURM_STEP_NODELIST="+nodes))
		require.NoError(t, err)
		assert.Equal(t, want, got.Host)
	}
}

func TestRefusals(t *testing.T) {
	for _, c := range []struct{ rank, size, env, want string }{
		{"", "", "", "give --rank from 0"},
		{"2", "2", "", `the rank is "2" and the size "2"`},
		{"-1", "", slurm, `the rank is "-1" and the size "2"`},
		{"", "", pod, "give its completions as --size"},
	} {
		_, err := Find(c.rank, c.size, environment(c.env))
		assert.ErrorContains(t, err, c.want)
	}
}

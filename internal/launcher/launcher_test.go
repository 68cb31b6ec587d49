package launcher

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	slurm      = "SLURM_PROCID=1 SLURM_NTASKS=2 SLURM_JOB_ID=77 SLURM_STEP_ID=0 "
	mpi        = "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 PMIX_NAMESPACE=mpi "
	torchrun   = "RANK=5 WORLD_SIZE=6 TORCHELASTIC_RUN_ID=torch MASTER_ADDR=head "
	pmi        = "PMI_RANK=2 PMI_SIZE=3 "
	pytorchJob = "RANK=1 WORLD_SIZE=16 PET_NODE_RANK=1 PET_NNODES=2 PET_NPROC_PER_NODE=8 MASTER_ADDR=master "
	pod        = "JOB_COMPLETION_INDEX=7 "
	batch      = "AWS_BATCH_JOB_NUM_NODES=2 AWS_BATCH_JOB_MAIN_NODE_INDEX=0 "
	batchChild = "AWS_BATCH_JOB_NODE_INDEX=1 AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS=10.0.0.5 "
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
		{" 1", "3 ", "", Place{1, 3, "--size", "", "", ""}},
		{"", "8", pod, Place{7, 8, "--size", Kubernetes, "", ""}},
		{"", "", pod + "WORLD_SIZE=9 MASTER_ADDR=job-0.job", Place{7, 9, "WORLD_SIZE", Kubernetes, "", "job-0.job"}},
		{"", "", pod + slurm, Place{1, 2, "SLURM_NTASKS", Slurm, "77.0", ""}},
		{"", "02", slurm + "RANK=9", Place{1, 2, "--size", Slurm, "77.0", ""}},
		{"", "", slurm + "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1", Place{0, 1, "SLURM_STEP_NUM_TASKS", Slurm, "77.0", ""}},
		{"", "", slurm + mpi + "OMPI_COMM_WORLD_LOCAL_SIZE=1", Place{3, 4, "OMPI_COMM_WORLD_SIZE", OpenMPI, "mpi", ""}},
		{"", "", mpi + "OMPI_COMM_WORLD_LOCAL_SIZE=4", Place{3, 4, "OMPI_COMM_WORLD_SIZE", OpenMPI, "mpi", "127.0.0.1"}},
		{"", "", slurm + pmi + "MPI_LOCALNRANKS=1", Place{2, 3, "PMI_SIZE", Hydra, "", ""}},
		{"", "", pmi + "MPI_LOCALNRANKS=3", Place{2, 3, "PMI_SIZE", Hydra, "", "127.0.0.1"}},
		{"", "", slurm + "PMI_RANK=1 PMI_SIZE=2 SLURM_STEP_NODELIST=a", Place{1, 2, "SLURM_NTASKS", Slurm, "77.0", "a"}},
		{"", "", pmi, Place{2, 3, "PMI_SIZE", PMI, "", ""}},
		{"", "", slurm + mpi + torchrun, Place{5, 6, "WORLD_SIZE", Torchrun, "torch", "head"}},
		{"010", "12", torchrun + "TORCHELASTIC_RUN_ID=none", Place{10, 12, "--size", Torchrun, "", "head"}},
		{"", "", pytorchJob, Place{1, 2, "PET_NNODES", PyTorchJob, "", "master"}},
		{"", "", pytorchJob + "RANK=9 LOCAL_RANK=1", Place{9, 16, "WORLD_SIZE", Torchrun, "", "master"}},
		{"", "", "LWS_WORKER_INDEX=1 LWS_GROUP_SIZE=2 LWS_LEADER_ADDRESS=leader", Place{1, 2, "LWS_GROUP_SIZE", LeaderWorkerSet, "", "leader"}},
		{"", "", "AWS_BATCH_JOB_NODE_INDEX=1 AWS_BATCH_JOB_NUM_NODES=2", Place{1, 2, "AWS_BATCH_JOB_NUM_NODES", Batch, "", ""}},
		{"", "", batch + "AWS_BATCH_JOB_NODE_INDEX=0", Place{0, 2, "AWS_BATCH_JOB_NUM_NODES", Batch, "", "0.0.0.0"}},
		{"", "", batch + batchChild, Place{1, 2, "AWS_BATCH_JOB_NUM_NODES", Batch, "", "10.0.0.5"}},
		{"", "", batch + batchChild + "AWS_BATCH_JOB_MAIN_NODE_INDEX=2", Place{1, 2, "AWS_BATCH_JOB_NUM_NODES", Batch, "", ""}},

		// Two jobs on one host often differ in nothing but torchrun's port.
		{"", "", torchrun + "TORCHELASTIC_RUN_ID=none MASTER_PORT=29501", Place{5, 6, "WORLD_SIZE", Torchrun, "29501", "head"}},
		{"", "", torchrun + "MASTER_PORT=29501", Place{5, 6, "WORLD_SIZE", Torchrun, "torch.29501", "head"}},

		// A job with more ranks than the launcher's has some elsewhere.
		{"0", "3", slurm + "SLURM_STEP_NUM_NODES=1", Place{0, 3, "--size", Slurm, "77.0", ""}},
		{"0", "2", slurm + "SLURM_STEP_NUM_NODES=1", Place{0, 2, "--size", Slurm, "77.0", "127.0.0.1"}},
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
		{"2", "2", "", `the rank is "2" and the size "2", from --rank and --size`},
		{"-1", "", slurm, `from --rank and SLURM_NTASKS`},
		{"", "3", slurm, `--size is "3", but under Slurm the size is "2", from SLURM_NTASKS; drop --size, or give --rank too`},
		{"", "", "PMIX_RANK=0", "from PMIX_RANK and nowhere"},
		{"", "", pod, "give its completions as --size"},
	} {
		_, err := Find(c.rank, c.size, environment(c.env))
		assert.ErrorContains(t, err, c.want)
	}
}

func TestAddresses(t *testing.T) {
	for text, want := range map[string]Address{
		"node-1.a": {"node-1.a", ""}, "7000": {"", "7000"}, ":7000": {"", "7000"}, "a:": {"a", ""}, "10.0.0.1:0": {"10.0.0.1", "0"},
		"fd00::1": {"fd00::1", ""}, "[fd00::1]": {"fd00::1", ""}, "[fe80::1%eth0]:1": {"fe80::1%eth0", "1"},
	} {
		got, err := ParseAddress(" " + text + "\n")
		assert.NoError(t, err, text)
		assert.Equal(t, want, got)
	}
	for _, text := range []string{"", ":", "-1", "65536", "a:http", "a b", "tcp://a:1", "10.0.0", "1.5", strings.Repeat("a", 254)} {
		_, err := ParseAddress(text)
		assert.ErrorContains(t, err, "give a host", text)
	}
}

func TestTheRendezvousTakesEachPartFromTheFirstThatHasIt(t *testing.T) {
	for _, c := range []struct {
		place     Place
		given     Address
		env, want string
	}{
		{Place{Host: "a"}, Address{}, "", "a:7472"},
		{Place{Host: "a"}, Address{}, "EFA_RENDEZVOUS=1", "a:1"},
		{Place{Host: "a"}, Address{Port: "2"}, "EFA_RENDEZVOUS=b:1", "b:2"},
		{Place{}, Address{Port: "2"}, "", ":2"},
		{Place{Rank: 1, Size: 2, SizeFrom: "PMI_SIZE"}, Address{Port: "2"}, "", "2 ranks, by PMI_SIZE, need a place to meet"},
		{Place{Launcher: Slurm}, Address{}, "", "start it with srun"},
		{Place{}, Address{}, "EFA_RENDEZVOUS=a:b", `EFA_RENDEZVOUS is "a:b"`},
	} {
		got, err := c.place.Rendezvous(c.given, environment(c.env))
		if err != nil {
			assert.ErrorContains(t, err, c.want)
		} else {
			assert.Equal(t, c.want, got.String())
		}
	}
}

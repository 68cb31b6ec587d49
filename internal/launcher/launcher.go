// Package launcher reads a process's rank, the size of its job and where its ranks meet from
// the variables that launchers set. docs/groups.md lists them.
package launcher

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Name is a launcher's name, as a message would give it.
type Name string

// The launchers.
const (
	Torchrun        Name = "torchrun"
	OpenMPI         Name = "Open MPI"
	Hydra           Name = "MPICH or Intel MPI"
	Slurm           Name = "Slurm"
	PMI             Name = "a PMI launcher"
	PyTorchJob      Name = "a PyTorchJob"
	LeaderWorkerSet Name = "a LeaderWorkerSet"
	Kubernetes      Name = "a Kubernetes job"
	Batch           Name = "AWS Batch"
)

// MergesOutput reports whether the launcher puts the output of all ranks in one place.
func (n Name) MergesOutput() bool {
	return slices.Contains([]Name{Torchrun, OpenMPI, Hydra, Slurm, PMI}, n)
}

// Getenv is os.Getenv, or a test's stand-in.
type Getenv func(name string) string

// first returns the first of the variables that is set, and its value.
func (getenv Getenv) first(names ...string) (name, value string) {
	for _, name := range names {
		if value := strings.TrimSpace(getenv(name)); value != "" {
			return name, value
		}
	}
	return "", ""
}

func (getenv Getenv) value(names ...string) string {
	_, value := getenv.first(names...)
	return value
}

// Place is where a process stands in its job.
type Place struct {
	Rank, Size int
	// SizeFrom is the variable or the flag that gave Size.
	SizeFrom string
	// Launcher is empty if none is present.
	Launcher Name
	// Job is the same for all ranks, and Host is rank 0's. Each is empty unless the
	// launcher gives it.
	Job, Host string
}

// variables names those of one launcher. Of each list, the first that is set counts.
type variables struct {
	launcher   Name
	rank, size []string
	// job and step make up the job's name.
	job, step string
	// sizeOptional is for a launcher that may leave the size to the user.
	sizeOptional bool
	// applies tells launchers apart that set the same variables.
	applies func(Getenv) bool
	host    func(Getenv) string
}

// table has the innermost first: torchrun and mpirun often run inside a Slurm job or a
// Kubernetes pod, whose variables then describe another set of processes.
var table = []variables{
	{
		launcher: Torchrun, rank: []string{"RANK"}, size: []string{"WORLD_SIZE"}, host: from("MASTER_ADDR"),
		job: "TORCHELASTIC_RUN_ID", step: "MASTER_PORT",
		// In a PyTorchJob's pod, RANK counts pods and WORLD_SIZE processes until torchrun sets both.
		applies: func(getenv Getenv) bool {
			return getenv.value("PET_NNODES") == "" || getenv.value("LOCAL_RANK", "TORCHELASTIC_RUN_ID") != ""
		},
	},
	{
		launcher: OpenMPI, rank: []string{"OMPI_COMM_WORLD_RANK"}, size: []string{"OMPI_COMM_WORLD_SIZE"}, job: "PMIX_NAMESPACE",
		host: loopbackIfEqual("OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE"),
	},
	{
		launcher: Hydra, rank: []string{"PMI_RANK"}, size: []string{"PMI_SIZE"}, host: loopbackIfEqual("MPI_LOCALNRANKS", "PMI_SIZE"),
		// srun --mpi=pmi2 sets PMI_RANK too, and its own variables say more.
		applies: func(getenv Getenv) bool { return getenv.value("MPI_LOCALNRANKS") != "" },
	},
	{
		// A step may have fewer tasks than its job, whose SLURM_NTASKS it can inherit.
		launcher: Slurm, rank: []string{"SLURM_PROCID"}, size: []string{"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"},
		job: "SLURM_JOB_ID", step: "SLURM_STEP_ID", host: slurmHost,
	},
	{launcher: PMI, rank: []string{"PMI_RANK", "PMIX_RANK"}, size: []string{"PMI_SIZE"}, sizeOptional: true, job: "PMIX_NAMESPACE"},
	{launcher: PyTorchJob, rank: []string{"PET_NODE_RANK", "RANK"}, size: []string{"PET_NNODES"}, host: from("PET_MASTER_ADDR", "MASTER_ADDR")},
	{launcher: LeaderWorkerSet, rank: []string{"LWS_WORKER_INDEX"}, size: []string{"LWS_GROUP_SIZE"}, host: from("LWS_LEADER_ADDRESS")},
	{launcher: Kubernetes, rank: []string{"JOB_COMPLETION_INDEX"}, size: []string{"WORLD_SIZE"}, sizeOptional: true, host: from("MASTER_ADDR")},
	{launcher: Batch, rank: []string{"AWS_BATCH_JOB_NODE_INDEX"}, size: []string{"AWS_BATCH_JOB_NUM_NODES"}, host: batchHost},
}

func present(getenv Getenv) (variables, bool) {
	for _, v := range table {
		hasPlace := getenv.value(v.rank...) != "" && (v.sizeOptional || getenv.value(v.size...) != "")
		if hasPlace && (v.applies == nil || v.applies(getenv)) {
			return v, true
		}
	}
	return variables{}, false
}

// Present reports whether a launcher started this process.
func Present(getenv Getenv) bool {
	_, ok := present(getenv)
	return ok
}

// StartsRanks is Present, but false in a Slurm batch script, which has a task's variables and runs once.
func StartsRanks(getenv Getenv) bool {
	v, ok := present(getenv)
	return ok && (v.launcher != Slurm || getenv.value(v.step) != "")
}

// number is a rank or a size as it was given, and the flag or variable that gave it.
type number struct{ from, text string }

func (n number) String() string { return fmt.Sprintf("%.40q, from %s", n.text, n.from) }

func (n number) parse() int {
	value, err := strconv.Atoi(n.text)
	if err != nil {
		return -1
	}
	return value
}

// Find takes the text of the flags --rank and --size, and reads those that are empty
// from the innermost launcher.
func Find(rankFlag, sizeFlag string, getenv Getenv) (Place, error) {
	v, _ := present(getenv)
	var rank, size number
	rank.from, rank.text = getenv.first(v.rank...)
	size.from, size.text = getenv.first(v.size...)
	launched := size.parse()
	if given := (number{"--size", strings.TrimSpace(sizeFlag)}); given.text != "" {
		if rankFlag == "" && size.text != "" && given.parse() != size.parse() {
			return Place{}, fmt.Errorf("--size is %.40q, but under %s the size is %v; drop --size, or give --rank too", given.text, v.launcher, size)
		}
		size = given
	}
	if rankFlag != "" {
		rank = number{"--rank", strings.TrimSpace(rankFlag)}
	}

	p := Place{Rank: rank.parse(), Size: size.parse(), SizeFrom: size.from, Launcher: v.launcher}
	switch {
	case v.launcher == Kubernetes && size.text == "":
		return Place{}, fmt.Errorf("the rank is %v, but %s gives no size; give its completions as --size or WORLD_SIZE", rank, v.launcher)
	case p.Rank < 0 || p.Rank >= p.Size:
		return Place{}, fmt.Errorf("the rank is %.40q and the size %.40q, from %s and %s; give --rank from 0 to one less than --size, "+
			"or run under a launcher such as srun, mpirun or torchrun", rank.text, size.text, cmp.Or(rank.from, "nowhere"), cmp.Or(size.from, "nowhere"))
	}
	if v.host != nil {
		p.Host = v.host(getenv)
	}
	if p.Host == loopback && launched > 0 && p.Size > launched {
		p.Host = "" // the launcher's ranks share a host, but the job has others
	}
	p.Job = v.jobName(getenv)
	return p, nil
}

func (v variables) jobName(getenv Getenv) string {
	job := getenv.value(v.job)
	if job == "none" { // as in every torchrun job that was given no --rdzv-id
		job = ""
	}
	return strings.Trim(job+"."+getenv.value(v.step), ".")
}

const loopback = "127.0.0.1"

func from(names ...string) func(Getenv) string {
	return func(getenv Getenv) string { return getenv.value(names...) }
}

// loopbackIfEqual is for MPI, which does not say where rank 0 is unless all ranks share a host.
func loopbackIfEqual(localSize, size string) func(Getenv) string {
	return func(getenv Getenv) string {
		if getenv(localSize) == getenv(size) {
			return loopback
		}
		return ""
	}
}

// batchHost knows rank 0 if that is the main node, whose address only the other nodes are told.
func batchHost(getenv Getenv) string {
	switch {
	case getenv("AWS_BATCH_JOB_MAIN_NODE_INDEX") != "0":
		return ""
	case getenv("AWS_BATCH_JOB_NODE_INDEX") == "0":
		return "0.0.0.0"
	}
	return getenv.value("AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS")
}

// hostRange matches the brackets in a list like gpu-[03-07,12],login, and captures their
// first number.
var hostRange = regexp.MustCompile(`\[(\d+)[^]]*]`)

// slurmHost is the step's first node, where Slurm puts task 0.
func slurmHost(getenv Getenv) string {
	if getenv("SLURM_STEP_NUM_NODES") == "1" {
		return loopback
	}
	first, _, _ := strings.Cut(hostRange.ReplaceAllString(getenv("SLURM_STEP_NODELIST"), "$1"), ",")
	return first
}

// Rendezvous completes the address of rank 0 from $EFA_RENDEZVOUS, the launcher and the default
// port. If rank 0 is given only a port, the host stays empty, for all of its addresses.
func (p Place) Rendezvous(given Address, getenv Getenv) (Address, error) {
	if text := getenv.value("EFA_RENDEZVOUS"); text != "" && (given.Host == "" || given.Port == "") {
		set, err := ParseAddress(text)
		if err != nil {
			return Address{}, fmt.Errorf("EFA_RENDEZVOUS is %.80q; %w", text, err)
		}
		given = given.Or(set)
	}
	a := Address{Host: cmp.Or(given.Host, p.Host), Port: cmp.Or(given.Port, DefaultPort)}
	switch {
	case a.Host != "" || p.Rank == 0 && given.Port != "":
		return a, nil
	case p.Launcher == Slurm:
		return Address{}, fmt.Errorf("this Slurm job has %d tasks, by %s, and this process is in no step; start it with srun, "+
			"or for this host only give --rank 0 --size 1", p.Size, p.SizeFrom)
	}
	return Address{}, fmt.Errorf("%d ranks, by %s, need a place to meet; give all of them rank 0's address, "+
		"as --rendezvous HOST:PORT or in EFA_RENDEZVOUS", p.Size, p.SizeFrom)
}

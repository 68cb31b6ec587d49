// Package launcher reads a process's rank, and the size of its job, from the variables
// that torchrun, Open MPI, Slurm and Kubernetes set.
package launcher

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Name is a launcher's name, as a message would give it.
type Name string

// The launchers.
const (
	Torchrun   Name = "torchrun"
	OpenMPI    Name = "Open MPI"
	Slurm      Name = "Slurm"
	Kubernetes Name = "Kubernetes"
)

// Getenv is os.Getenv, or a test's stand-in.
type Getenv func(name string) string

// Place is where a process stands in its job.
type Place struct {
	Rank, Size int
	// Launcher is empty if none is present.
	Launcher Name
	// Job is the same for all ranks, and Host is rank 0's. Each is empty unless the
	// launcher gives it.
	Job, Host string
}

// variables names those of one launcher.
type variables struct {
	launcher              Name
	rank, size, job, step string
	// sizeOptional is for a launcher that leaves the size to the user.
	sizeOptional bool
	host         func(Getenv) string
}

// table has the innermost first: torchrun and mpirun often run inside a Slurm job or a
// Kubernetes pod, whose variables then describe another set of processes.
var table = []variables{
	{launcher: Torchrun, rank: "RANK", size: "WORLD_SIZE", job: "TORCHELASTIC_RUN_ID", host: masterAddr},
	{launcher: OpenMPI, rank: "OMPI_COMM_WORLD_RANK", size: "OMPI_COMM_WORLD_SIZE", job: "PMIX_NAMESPACE", host: openMPIHost},
	{launcher: Slurm, rank: "SLURM_PROCID", size: "SLURM_NTASKS", job: "SLURM_JOB_ID", step: "SLURM_STEP_ID", host: slurmHost},
	{launcher: Kubernetes, rank: "JOB_COMPLETION_INDEX", size: "WORLD_SIZE", sizeOptional: true, host: masterAddr},
}

func present(getenv Getenv) (variables, bool) {
	for _, v := range table {
		if getenv(v.rank) != "" && (v.sizeOptional || getenv(v.size) != "") {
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

// Find takes the text of the flags --rank and --size, and reads those that are empty
// from the innermost launcher.
func Find(rank, size string, getenv Getenv) (Place, error) {
	var p Place
	if v, ok := present(getenv); ok {
		rank, size = cmp.Or(rank, getenv(v.rank)), cmp.Or(size, getenv(v.size))
		p.Launcher, p.Host = v.launcher, v.host(getenv)
		// Every torchrun job that was given no --rdzv-id has the id "none".
		if job := getenv(v.job); job != "" && job != "none" {
			p.Job = strings.TrimSuffix(job+"."+getenv(v.step), ".")
		}
	}
	if p.Launcher == Kubernetes && size == "" {
		return Place{}, fmt.Errorf("a Kubernetes job gives the rank, %.40q, but no size; give its completions as --size", rank)
	}
	var rankErr, sizeErr error
	p.Rank, rankErr = strconv.Atoi(strings.TrimSpace(rank))
	p.Size, sizeErr = strconv.Atoi(strings.TrimSpace(size))
	if rankErr != nil || sizeErr != nil || p.Rank < 0 || p.Rank >= p.Size {
		return Place{}, fmt.Errorf("the rank is %.40q and the size %.40q; give --rank from 0 to one less than --size, "+
			"or run under torchrun, Open MPI or Slurm", rank, size)
	}
	return p, nil
}

const loopback = "127.0.0.1"

func masterAddr(getenv Getenv) string { return strings.TrimSpace(getenv("MASTER_ADDR")) }

// openMPIHost knows rank 0's host only when all ranks share it. Open MPI names mpirun's
// own host, which may have no rank.
func openMPIHost(getenv Getenv) string {
	if getenv("OMPI_COMM_WORLD_LOCAL_SIZE") == getenv("OMPI_COMM_WORLD_SIZE") {
		return loopback
	}
	return ""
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

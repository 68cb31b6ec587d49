//go:build linux

package main

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/helpers/etcdstore/internal/etcdtest"
	"github.com/efa-go/verbs/internal/test/efatest"
)

const envRunMain = "CHECKPOINT_RUN_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(envRunMain) != "" {
		main()
		return
	}
	efasim.Main(m, efasim.Config{Devices: efatest.Profiles("p5", "p5", "p5", "p5")})
}

// outcome is what a process printed, and how it ended.
type outcome struct {
	text string
	err  error
}

// launch runs the command once for each list of extra arguments, as torchrun would.
func launch(t *testing.T, common []string, extra ...[]string) []outcome {
	outcomes := make([]outcome, len(extra))
	var ranks sync.WaitGroup
	for rank := range extra {
		cmd := exec.CommandContext(efatest.Context(t), efatest.Must(os.Executable())(t), append(extra[rank], common...)...)
		cmd.Env = append(os.Environ(), envRunMain+"=1", "GORACE=atexit_sleep_ms=0",
			fmt.Sprint("RANK=", rank), fmt.Sprint("WORLD_SIZE=", len(extra)), "TORCHELASTIC_RUN_ID=job")
		ranks.Go(func() {
			text, err := cmd.CombinedOutput()
			outcomes[rank] = outcome{string(text), err}
		})
	}
	ranks.Wait()
	return outcomes
}

func writeCheckpoint(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "model.ckpt")
	require.NoError(t, os.WriteFile(path, data, 0o400))
	return path
}

func TestFourRanks(t *testing.T) {
	etcd := etcdtest.Start(t)
	for _, size := range []int{9<<20 + 123, 0} {
		data, dir := efatest.Pattern(1, size), t.TempDir()
		out := filepath.Join(dir, "copy")
		outcomes := launch(t, []string{"--etcd", etcd, "--file", writeCheckpoint(t, data)},
			nil, []string{"--out", out}, []string{"--devices", "efa_1, efa_2"}, []string{"--out", out})

		sum := sha256.Sum256(data)
		require.Equal(t, outcome{text: fmt.Sprintf("rank 0: served %d bytes to 3 ranks, sha256 %x\n", size, sum)}, outcomes[0])
		for rank := 1; rank < 4; rank++ {
			require.Equal(t, outcome{text: fmt.Sprintf("rank %d: pulled %d bytes, sha256 %x\n", rank, size, sum)}, outcomes[rank])
		}
		require.True(t, bytes.Equal(data, efatest.Must(os.ReadFile(out))(t)))
		require.Len(t, efatest.Must(os.ReadDir(dir))(t), 1)
	}
}

func TestEtcdOverTLS(t *testing.T) {
	etcd, certificate := etcdtest.StartTLS(t)
	for _, got := range launch(t, []string{"--etcd", etcd, "--cacert", certificate, "--file", writeCheckpoint(t, []byte("weights"))}, nil, nil) {
		require.NoError(t, got.err, got.text)
		require.Contains(t, got.text, " 7 bytes")
	}
}

func TestRankZeroNamesARankThatFailed(t *testing.T) {
	outcomes := launch(t, []string{"--etcd", etcdtest.Start(t), "--file", writeCheckpoint(t, []byte("weights"))},
		nil, []string{"--out", filepath.Join(t.TempDir(), "no", "folder")}, nil)

	require.Error(t, outcomes[0].err)
	require.Contains(t, outcomes[0].text, "rank 1 did not get the file")
	require.Contains(t, outcomes[1].text, "no such file or directory")
	require.NoError(t, outcomes[2].err, outcomes[2].text)
}

func TestAWrongChecksumSavesNothing(t *testing.T) {
	etcd, out := etcdtest.Start(t), filepath.Join(t.TempDir(), "copy")
	place := func(rank string) options {
		args := []string{"--etcd", etcd, "--job", "job", "--size", "2", "--rank", rank, "--file", "unused", "--out", out}
		return efatest.Must(parseOptions(args, func(string) string { return "" }))(t)
	}
	pulled, puller := make(chan error), place("1")
	go func() { pulled <- run(puller) }()

	transport := efatest.Own(helpers.OpenTransport(helpers.TransportConfig{}))(t)
	_, _, err := meet(efatest.Context(t), transport, place("0"), offer{SHA256: checksum([]byte("other"))})
	require.NoError(t, err)
	require.ErrorContains(t, <-pulled, "did the file change")
	require.NoFileExists(t, out)
}

func TestAnOldKernelGetsAPrivateMapping(t *testing.T) {
	var tried []string
	data, err := registerFile(writeCheckpoint(t, []byte("weights")), func(data []byte) error {
		mapping := regexp.MustCompile(fmt.Sprintf(`(?m)^%x-\S+ (\S+)`, uintptr(unsafe.Pointer(&data[0]))))
		tried = append(tried, string(mapping.FindSubmatch(efatest.Must(os.ReadFile("/proc/self/maps"))(t))[1]))
		if tried[len(tried)-1] == "r--s" {
			return fmt.Errorf("as Linux 6.1 would: %w", syscall.EFAULT)
		}
		return nil
	})
	require.NoError(t, err)
	require.Equal(t, []string{"r--s", "r--p"}, tried)
	require.Equal(t, "weights", string(data))
}

func TestTheCopyLiesWhollyInHugePages(t *testing.T) {
	scarce := efatest.Profiles("p5")
	scarce[0].MaxPages = 5
	if efatest.OwnFabric(t, efasim.Config{Devices: scarce}) {
		pd := efatest.Own(efatest.Own(efa.Open(""))(t).AllocPD())(t)
		efatest.Own(pd.RegMR(efatest.Must(allocate(9<<20+123))(t), efa.AccessLocalWrite))(t)
	}
}

func parse(args, env string) (options, error) {
	vars := map[string]string{}
	for pair := range strings.FieldsSeq(env) {
		name, value, _ := strings.Cut(pair, "=")
		vars[name] = value
	}
	return parseOptions(strings.Fields(args), func(name string) string { return vars[name] })
}

func TestThePlaceComesFromFlagsOrTheInnermostLauncher(t *testing.T) {
	const (
		slurm    = "SLURM_PROCID=1 SLURM_NTASKS=2 SLURM_JOB_ID=77 SLURM_STEP_ID=0 "
		mpi      = "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 PMIX_NAMESPACE=mpi "
		torchrun = "RANK=5 WORLD_SIZE=6 TORCHELASTIC_RUN_ID=torch "
	)
	for _, c := range []struct{ args, env, want string }{
		{"", slurm, "1 of 2 in 77.0"},
		{"", slurm + mpi, "3 of 4 in mpi"},
		{"", slurm + mpi + torchrun, "5 of 6 in torch"},
		{"", slurm + "RANK=9", "1 of 2 in 77.0"},
		{"--rank 010 --size 12 --job mine", torchrun, "10 of 12 in mine"},
	} {
		opts, err := parse("--etcd unused "+c.args, c.env)
		require.NoError(t, err)
		assert.Equal(t, c.want, fmt.Sprintf("%d of %d in %s", opts.rank, opts.size, opts.job))
	}
}

func TestRefusals(t *testing.T) {
	for _, c := range []struct{ args, env, want string }{
		{"--job j --rank 1 --size 2", "", "give its address as --etcd"},
		{"--etcd e --job j", "", "give --rank from 0"},
		{"--etcd e --job j --rank 2 --size 2", "", `the rank is "2" and the size "2"`},
		{"--etcd e", "RANK=1 WORLD_SIZE=2 TORCHELASTIC_RUN_ID=none", "the same --job"},
		{"--etcd e --job j --rank 0 --size 2", "", "give --file"},
		{"--etcd e --job j --rank 1 --size 2 --timeout 0s", "", "a positive time"},
		{"model.ckpt", "", "give the file as --file"},
		{"--ranks 2", "", "see --help"},
	} {
		_, err := parse(c.args, c.env)
		assert.ErrorContains(t, err, c.want, c.args)
	}
	_, err := registerFile(t.TempDir(), nil)
	require.ErrorContains(t, err, "not a regular file")
}

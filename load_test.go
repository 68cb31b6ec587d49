//go:build linux && cgo && (amd64 || arm64)

package verbs

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func release(t *testing.T) Release {
	t.Helper()
	r, err := LoadedRelease()
	require.NoError(t, err)
	return r
}

func TestTheLoadedReleaseIsTheMappedFiles(t *testing.T) {
	r := release(t)
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	assert.Regexp(t, fmt.Sprintf(`libibverbs\.so\.1\.\d+\.%d\.(amzn)?%d\b`, r.Major, r.Minor), string(maps))
}

func TestCallsReachTheLibrary(t *testing.T) {
	text, err := WCStatusStr(WCSuccess)
	require.NoError(t, err)
	assert.Equal(t, "success", text)

	mbps, err := RateToMbps(Rate10Gbps)
	require.NoError(t, err)
	assert.Equal(t, int32(10_000), mbps)
}

// Run on several releases, this holds the table of symbol versions to the libraries.
func TestEachExternIsThereFromTheReleaseThatWeName(t *testing.T) {
	loaded := release(t)
	manifest, err := os.ReadFile("headers/zz_generated_api.tsv")
	require.NoError(t, err)
	externs := regexp.MustCompile(`(?m)^extern\t(\w+)\t.*\t(\S+), from rdma-core (\d+)$`).FindAllStringSubmatch(string(manifest), -1)
	require.NotEmpty(t, externs)
	for _, m := range externs {
		s := symbol{library: libibverbs, name: m[1], version: m[2]}
		s.since, _ = strconv.Atoi(m[3])
		if strings.HasPrefix(s.name, "efadv_") {
			s.library = libefa
		}
		if _, err := s.address(); loaded.Major >= s.since {
			assert.NoError(t, err)
		} else if assert.ErrorIs(t, err, errors.ErrUnsupported, s.name) {
			assert.ErrorContains(t, err, s.name+"@"+s.version+" needs rdma-core "+m[3]+" or later, and the loaded one is "+loaded.String())
		}
	}
}

func TestASlotNewerThanTheLibraryIsNotCalled(t *testing.T) {
	privateData := FuncPtr(0xdead)
	_, err := privateData.addressSince("ibv_wr_next", release(t).Major+1)
	require.ErrorIs(t, err, errors.ErrUnsupported)

	fn, err := privateData.addressSince("ibv_wr_next", release(t).Major)
	require.NoError(t, err)
	assert.EqualValues(t, privateData, fn)
}

// An old library's extended context starts where ours has its newest slots.
func TestNothingIsReadInFrontOfAShortContext(t *testing.T) {
	page := os.Getpagesize()
	memory, err := unix.Mmap(-1, 0, 2*page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	require.NoError(t, err)
	defer func() { require.NoError(t, unix.Munmap(memory)) }()
	require.NoError(t, unix.Mprotect(memory[:page], unix.PROT_NONE))
	old := (*struct {
		size    uintptr
		context Context
	})(unsafe.Pointer(&memory[page]))
	old.size = unsafe.Sizeof(*old)
	old.context.ABICompat = verbsABIIsExtended

	_, err = CreateCQEx(&old.context, &CQInitAttrEx{})
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}

func TestAMissingObjectIsAnError(t *testing.T) {
	_, noContext := AllocPD(nil)
	_, noAttr := CreateQPEx(&Context{}, nil)
	_, notFromTheLibrary := PollCQ(&CQ{}, 1, &WC{})
	for _, err := range []error{noContext, noAttr, notFromTheLibrary, WRStart(nil), QueryPort(&Context{}, 1, nil), BindMW(&QP{}, nil, nil)} {
		assert.ErrorIs(t, err, syscall.EINVAL)
	}
}

// rerun runs the current test in a new process that finds its libraries in dir.
func rerun(t *testing.T, dir string) {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), "VERBS_TEST_CHILD=1", "LD_LIBRARY_PATH="+dir+":"+os.Getenv("LD_LIBRARY_PATH"))
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Contains(t, string(out), "--- PASS: "+t.Name())
}

func TestWithNoLibraryCallsSayWhatToInstall(t *testing.T) {
	if os.Getenv("VERBS_TEST_CHILD") == "" {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, libraryFiles[libibverbs]), nil, 0o666))
		rerun(t, dir)
		return
	}
	_, listErr := GetDeviceList(nil)
	_, releaseErr := LoadedRelease()
	for _, err := range []error{Load(), listErr, releaseErr} {
		assert.ErrorIs(t, err, ErrNoLibrary)
		assert.ErrorContains(t, err, "install libibverbs1")
	}
}

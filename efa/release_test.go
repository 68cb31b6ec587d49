package efa_test

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/internal/test/efatest"
)

// withLibraryNamed moves the rest of a test to a child that loads a copy of libibverbs from a
// file of that name, in which "N" stands for the release. There it returns the true release.
func withLibraryNamed(t *testing.T, name string) (release int, inChild bool) {
	const env = "EFA_TEST_RELEASE"
	if efatest.IsChild(t) {
		return efatest.Must(strconv.Atoi(os.Getenv(env)))(t), true
	}
	major, dir := strconv.Itoa(efatest.Release(t)), t.TempDir()
	loaded := regexp.MustCompile(`/\S*/libibverbs\.so\S*`).FindString(readText(t, "/proc/self/maps"))
	name = strings.Replace(name, "N", major, 1)
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(readText(t, loaded)), 0o600))
	require.NoError(t, os.Symlink(name, filepath.Join(dir, "libibverbs.so.1")))
	efatest.Run(t, efatest.Child(t, env+"="+major, "LD_LIBRARY_PATH="+dir+":"+filepath.Dir(loaded)))
	return 0, false
}

func TestAWSsNameForTheLibraryGivesItsRelease(t *testing.T) {
	if release, inChild := withLibraryNamed(t, "libibverbs.so.1.15.N.amzn0"); inChild {
		require.Equal(t, verbs.Release{Major: release}, efatest.Must(verbs.LoadedRelease())(t))
	}
}

func TestOnAnUnknownReleaseEachPathWakesOrIsRefused(t *testing.T) {
	release, inChild := withLibraryNamed(t, "libibverbs-renamed.so")
	if !inChild {
		return
	}
	require.Error(t, second(verbs.LoadedRelease()))
	for _, path := range paths {
		r := newest(t)
		r.path = path
		cq, err := r.createCQ(r.open(0), efa.CQConfig{})
		require.NoError(t, cq.Close())
		if last := len(path.needs) - 1; last >= 0 && (release < path.needs[last].release || !r.can(path.needs[last])) {
			require.ErrorIs(t, err, errors.ErrUnsupported, path.name)
			continue
		}
		a, b, toB := r.pair(efatest.Config{})
		require.NoError(t, b.QP.PostRecv(efa.Recv(1, b.MR.All())))
		woken := startSleepers(t, 1, waitForOne(efatest.Context(t), b.CQ))
		require.NoError(t, a.QP.PostSend(efa.Send(2, toB)))
		require.NoError(t, <-woken, path.name)
	}
	if r := newest(t); release < rdmaWrite.release {
		n := r.node(0, efatest.Config{})
		refused(t, n.QP.PostSend(efa.Write(1, n.Resolve(n), n.MR.Remote(), n.SGE(0, 1))), errors.ErrUnsupported, "rdma-core 46", "release is unknown")
	}
}

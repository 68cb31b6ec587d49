package bcast

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/efa-go/verbs/internal/test/efatest"
	"github.com/efa-go/verbs/internal/test/treetest"
)

// These tests are about what is in DEST already, and where it lies.

func TestNothingIsWrittenThroughALinkToAFolderInDest(t *testing.T) {
	for _, newer := range []string{"/v2/weights", "/v2/more", "/v2/sub/weights"} {
		src, dest := t.TempDir(), t.TempDir()
		treetest.Write(t, src+"/v1/weights", []byte("one"))
		treetest.Write(t, src+newer, []byte("two"))
		treetest.Write(t, dest+"/v1/weights", []byte("one"))
		require.NoError(t, errors.Join(os.Symlink("v2", src+"/latest"), os.Symlink("v1", dest+"/latest")))
		before := treetest.Describe(t, dest+"/v1")
		require.ErrorContains(t, send(t, src, dest, true), `latest" is a link, where a folder inside DEST must go`)
		require.Equal(t, before, treetest.Describe(t, dest+"/v1"))

		require.NoError(t, os.Remove(dest+"/latest"))
		require.NoError(t, send(t, src, dest, true))
		treetest.RequireCopy(t, src, dest)
	}
}

func TestALinkIsNotEqualOnceItsTargetIsReplaced(t *testing.T) {
	src, dest := t.TempDir(), t.TempDir()
	treetest.Write(t, src+"/previous", []byte("old"))
	treetest.Write(t, src+"/weights", efatest.Pattern(1, 400_000))
	treetest.Write(t, dest+"/weights", []byte("old"))
	require.NoError(t, os.Symlink("weights", dest+"/previous"))
	p := newPipe(t.Context(), t, src, dest, true)
	require.NoError(t, p.move(0, p.half()))
	require.ErrorContains(t, p.finish(p.half()), `previous" leads by a link to a file that has been replaced`)

	require.NoError(t, send(t, src, dest, true))
	treetest.RequireCopy(t, src, dest)
}

func TestADestThatHoldsSrcIsRefused(t *testing.T) {
	top := t.TempDir()
	treetest.Write(t, top+"/models/llama/weights", nil)
	t.Chdir(top + "/models")
	folder := efatest.Must(scan(t.Context(), "llama/"))(t)
	for _, dest := range []string{".", "..", top + "/models/", "/"} {
		_, err := folder.needsCopy(dest)
		require.ErrorContains(t, err, "holds SRC")
	}
	require.True(t, efatest.Must(folder.needsCopy(t.TempDir()))(t))
	file := efatest.Must(scan(t.Context(), "llama/weights"))(t)
	require.True(t, efatest.Must(file.needsCopy("."))(t))
}

func permissions(t *testing.T, path string) fs.FileMode {
	return efatest.Must(os.Stat(path))(t).Mode().Perm()
}

func TestADestWithOtherFilesKeepsItsMode(t *testing.T) {
	src, home := large(t, 1), t.TempDir()
	treetest.Write(t, home+"/mine", nil)
	require.NoError(t, errors.Join(os.Chmod(src, 0o777), os.Chmod(home, 0o710)))
	require.NoError(t, send(t, src, home, false))
	require.Equal(t, fs.FileMode(0o710), permissions(t, home))
}

func TestANewDestIsPrivateUntilItIsWhole(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o022))
	src, parent := large(t, 1), t.TempDir()+"/new"
	p := newPipe(t.Context(), t, src, parent+"/model/", false)
	require.NoError(t, p.move(0, p.half()))
	require.Equal(t, fs.FileMode(0o700), permissions(t, parent+"/model"))
	require.Equal(t, fs.FileMode(0o755), permissions(t, parent))
}

// A file has its mode while it is synced, which is when a run is most likely killed.
func TestARerunRemovesAnAbandonedFileThatIsReadOnly(t *testing.T) {
	if !efatest.IsChild(t) {
		efatest.Run(t, efatest.Child(t))
		return
	}
	dropPrivilege(t)
	src, dest := large(t, 1), t.TempDir()
	killed := newPipe(t.Context(), t, src, dest, false)
	require.NoError(t, killed.move(0, killed.half()))
	for _, f := range killed.decoder.dest.open {
		require.NoError(t, f.hidden.Chmod(0o444))
		f.close()
	}
	require.NoError(t, send(t, src, dest, false))
	require.Equal(t, []string{"weights"}, treetest.Files(t, dest))
}

func TestADestThatIsADanglingLinkIsNamed(t *testing.T) {
	dest := t.TempDir() + "/model"
	require.NoError(t, os.Symlink("unmounted", dest))
	require.ErrorContains(t, send(t, large(t, 1), dest+"/", true), `is a link to "unmounted", which does not exist`)
}

// Nothing else opens the folder above DEST, so an open stands for the sync, which leaves no trace.
func TestTheFolderAboveANewDestIsSynced(t *testing.T) {
	src := large(t, 1)
	for _, below := range []string{"/model", "/new/model"} {
		above := t.TempDir()
		events := efatest.Must(unix.InotifyInit1(unix.IN_NONBLOCK))(t)
		efatest.Must(unix.InotifyAddWatch(events, above, unix.IN_OPEN))(t)

		require.NoError(t, send(t, src, above+below, false))

		withoutName := make([]byte, unix.SizeofInotifyEvent)
		_, err := unix.Read(events, withoutName)
		require.NoError(t, errors.Join(err, unix.Close(events)), "the first event is of the folder itself")
	}
}

func TestWhatIsInTheWayAboveDestIsNamed(t *testing.T) {
	src := large(t, 1)
	t.Chdir(t.TempDir())
	treetest.Write(t, "./file", nil)
	require.NoError(t, os.Symlink("nowhere", "dangling"))
	for _, below := range []string{"/", "/sub", "/sub/model"} {
		for _, what := range []string{src, src + "/weights"} {
			require.ErrorContains(t, send(t, what, "file"+below, false), `"file" is a file, where a folder must go`)
			require.ErrorContains(t, send(t, what, "dangling"+below, false), `"dangling" is a link to "nowhere"`)
		}
	}
}

func TestADestThatEndsInDotsIsAFolder(t *testing.T) {
	src := large(t, 1)
	for _, below := range []string{"/new/.", "/new/sub/.."} {
		above := t.TempDir()
		require.NoError(t, send(t, src+"/weights", above+below, false))
		require.FileExists(t, above+"/new/weights")
	}
}

func TestADestMayGoIntoAFolderThatCannotBeRead(t *testing.T) {
	if !efatest.IsChild(t) {
		efatest.Run(t, efatest.Child(t))
		return
	}
	dropPrivilege(t)
	src, dropBox := large(t, 1), tempDir(t)
	require.NoError(t, os.Chmod(dropBox, 0o300))
	require.NoError(t, send(t, src, dropBox+"/model", false))
	treetest.RequireCopy(t, src, dropBox+"/model")
}

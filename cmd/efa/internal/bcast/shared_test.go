package bcast

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/internal/test/efatest"
	"github.com/efa-go/verbs/internal/test/treetest"
)

func noHardLinks(string, string) error { return syscall.EPERM }

func TestOfTwoFilesThatRaceForANameOneIsRefused(t *testing.T) {
	t.Run("with hard links", func(t *testing.T) { raceForNames(t, func(*dest) {}) })
	t.Run("without", func(t *testing.T) { raceForNames(t, func(d *dest) { d.link = noHardLinks }) })
}

func raceForNames(t *testing.T, change func(*dest)) {
	folder := t.TempDir()
	m := &manifest{}
	m.add(entry{Path: ".", Mode: os.ModeDir | 0o700})
	d := efatest.Must(openDest(t.Context(), destConfig{path: folder}, m))(t)
	defer d.close()
	change(d)
	for round := range 500 {
		var rivals [2]*file
		for i := range rivals {
			f := &file{entry: entry{Path: fmt.Sprint(round), Size: 1}, dest: d}
			efatest.Must(f.write([]byte{byte(i)}, 0))(t)
			rivals[i] = f
		}
		var errs [2]error
		var racing sync.WaitGroup
		for i, f := range rivals {
			racing.Go(func() {
				defer f.close()
				errs[i] = f.takeName()
			})
		}
		racing.Wait()

		winner := efatest.Must(os.ReadFile(fmt.Sprint(folder, "/", round)))(t)[0]
		require.NoError(t, errs[winner])
		require.ErrorContains(t, errs[1-winner], "add --force")
	}
}

func TestAnEqualFileThatAppearsMeanwhileStays(t *testing.T) {
	src, dest := large(t, 1), t.TempDir()
	p := newPipe(t.Context(), t, src, dest, false)
	require.NoError(t, p.move(0, p.half()))
	treetest.Write(t, dest+"/weights", efatest.Pattern(1, 400_000))
	theirs := efatest.Must(os.Stat(dest + "/weights"))(t)

	require.NoError(t, p.finish(p.half()))

	treetest.RequireCopy(t, src, dest)
	require.True(t, os.SameFile(theirs, efatest.Must(os.Stat(dest+"/weights"))(t)))
}

// Lustre with localflock and NFS with nolock show a lock only on the host that holds it.
func TestALateRankSparesTheFilesOfOneWhoseLocksItCannotSee(t *testing.T) {
	src, dest := large(t, 1), t.TempDir()
	early := newPipe(t.Context(), t, src, dest, false)
	require.NoError(t, early.move(0, early.half()))
	for _, f := range early.decoder.dest.open {
		require.NoError(t, syscall.Flock(int(f.hidden.Fd()), syscall.LOCK_UN))
	}
	late := pipeFrom(t.Context(), t, early.encoder, Config{Dest: dest})

	require.NoError(t, errors.Join(late.finish(0), early.finish(early.half())))

	treetest.RequireCopy(t, src, dest)
}

func TestAFileSystemWithoutHardLinks(t *testing.T) {
	src := large(t, 1)
	finish := func(dest string, meanwhile func()) error {
		p := newPipe(t.Context(), t, src, dest, false)
		require.NoError(t, p.move(0, p.half()))
		links := 0
		p.decoder.dest.link = func(string, string) error {
			links++
			return syscall.EPERM
		}
		meanwhile()
		err := p.finish(p.half())
		require.Equal(t, 1, links)
		return err
	}
	dest := t.TempDir()
	require.NoError(t, finish(dest, func() {}))
	treetest.RequireCopy(t, src, dest)

	dest = t.TempDir()
	require.ErrorContains(t, finish(dest, func() { treetest.Write(t, dest+"/weights", []byte("theirs")) }), "add --force")
	require.Equal(t, "theirs", string(efatest.Must(os.ReadFile(dest+"/weights"))(t)))
}

func TestAFileSystemThatCannotGuardANameNeedsForce(t *testing.T) {
	src, dest := large(t, 1), t.TempDir()
	finish := func(force bool) error {
		p := newPipe(t.Context(), t, src, dest, force)
		require.NoError(t, p.move(0, p.half()))
		p.decoder.dest.link = noHardLinks
		p.decoder.dest.renameNoReplace = func(*os.Root, string, string) error { return syscall.EINVAL }
		return p.finish(p.half())
	}
	require.ErrorContains(t, finish(false), "has no safe rename; add --force")
	require.Empty(t, treetest.Files(t, dest))

	require.NoError(t, finish(true))
	treetest.RequireCopy(t, src, dest)
}

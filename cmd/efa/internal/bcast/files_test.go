package bcast

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/internal/broadcast"
	"github.com/efa-go/verbs/internal/test/efatest"
	"github.com/efa-go/verbs/internal/test/treetest"
)

// pipe joins an encoder to a decoder, with no network between them.
type pipe struct {
	*encoder
	decoder *decoder
	ctx     context.Context
}

func newPipe(ctx context.Context, t testing.TB, src, path string, force bool) *pipe {
	t.Helper()
	e := efatest.Must(newEncoder(efatest.Must(scan(ctx, src))(t), 1<<20, 8))(t)
	return pipeFrom(ctx, t, e, Config{Dest: path, Force: force})
}

// pipeFrom is one more rank of e's broadcast.
func pipeFrom(ctx context.Context, t testing.TB, e *encoder, cfg Config) *pipe {
	d := newDecoder(e.format, func(m *manifest) (*dest, error) { return openDest(ctx, cfg.dest(e.format), m) })
	t.Cleanup(d.close)
	return &pipe{encoder: e, decoder: d, ctx: ctx}
}

func (p *pipe) slot(piece int) []byte {
	return make([]byte, min(int64(p.Piece), p.size()-int64(piece*p.Piece)))
}

// move moves some pieces, several at once.
func (p *pipe) move(from, to int) error {
	ctx, stop := context.WithCancelCause(p.ctx)
	defer stop(nil)
	return inParallel(ctx, to-from, 4, func(i int) error {
		slot := p.slot(from + i)
		err := p.fill(ctx, from+i, slot)
		if err == nil {
			err = errors.Join(p.decoder.check(from+i, slot), p.decoder.drain(ctx, from+i, slot))
		}
		if err != nil {
			stop(err)
		}
		return err
	})
}

func (p *pipe) half() int { return int(p.pieces()) / 2 }

func (p *pipe) finish(from int) error {
	defer p.decoder.close()
	if err := p.move(from, int(p.pieces())); err != nil {
		return err
	}
	return p.decoder.dest.commit()
}

func send(t testing.TB, src, dest string, force bool) error {
	t.Helper()
	return newPipe(t.Context(), t, src, dest, force).finish(0)
}

// tempDir can be removed by any user, even if it holds read-only folders.
func tempDir(t testing.TB) string {
	dir := t.TempDir()
	t.Cleanup(func() {
		_ = filepath.WalkDir(dir, func(path string, e fs.DirEntry, _ error) error {
			if e != nil && e.IsDir() {
				return os.Chmod(path, 0o700)
			}
			return nil
		})
	})
	return dir
}

// snapshot makes a folder as Hugging Face's cache has them, and adds the odd things that folders hold.
func snapshot(t testing.TB) string {
	cache := tempDir(t)
	top := cache + "/snapshots/main"
	treetest.Write(t, cache+"/blobs/1f", efatest.Pattern(1, 300_001))
	treetest.Write(t, cache+"/extra/notes", []byte("linked folder"))
	for i, name := range []string{"empty", "a b\n\x1b[2J", "\xff\xfe", "-rf", "sub/deep/er", strings.Repeat("n", 255), "locked/file", `back\slash`} {
		treetest.Write(t, top+"/"+name, efatest.Pattern(byte(i), i*i*997))
	}
	require.NoError(t, errors.Join(
		os.Symlink("../../blobs/1f", top+"/model.safetensors"),
		os.Symlink("../../blobs/1f", top+"/same blob"),
		os.Symlink("../../extra", top+"/extra"),
		os.Mkdir(top+"/nothing", 0o710),
		os.Chmod(top+"/-rf", 0o751),
		os.Chmod(top+"/locked/file", 0o400),
		os.Chmod(top+"/locked", 0o555),
		os.Chtimes(top+"/sub", time.Time{}, time.Unix(1e9, 123)),
		os.Chtimes(top+"/empty", time.Time{}, time.Unix(0, 0)),
	))
	return top
}

// large makes a folder with one file of many pieces.
func large(t testing.TB, seed byte) string {
	top := t.TempDir()
	treetest.Write(t, top+"/weights", efatest.Pattern(seed, 400_000))
	return top
}

func TestAFolderArrivesAsItIs(t *testing.T) {
	src, dest := snapshot(t), tempDir(t)+"/new/model"
	require.NoError(t, send(t, src, dest, false))
	treetest.RequireCopy(t, src, dest)
	require.True(t, efatest.Must(os.Lstat(dest+"/model.safetensors"))(t).Mode().IsRegular())

	local := tempDir(t)
	require.NoError(t, copyLocal(t.Context(), efatest.Must(scan(t.Context(), src+"/"))(t), destConfig{path: local}, 64<<10))
	treetest.RequireCopy(t, src, local)
}

func TestAFileGoesToANameOrIntoAFolder(t *testing.T) {
	src, top := large(t, 1)+"/weights", t.TempDir()
	for dest, result := range map[string]string{"/a/b": "/a/b", "/c/": "/c/weights", "": "/weights"} {
		require.NoError(t, send(t, src, top+dest, false))
		treetest.RequireCopy(t, src, top+result)
	}
}

func TestEmptySources(t *testing.T) {
	src, dest := t.TempDir(), t.TempDir()
	require.NoError(t, send(t, src, dest+"/folder", false))
	treetest.RequireCopy(t, src, dest+"/folder")
	treetest.Write(t, src+"/empty", nil)
	require.NoError(t, send(t, src+"/empty", dest+"/file", false))
	treetest.RequireCopy(t, src+"/empty", dest+"/file")
}

func TestWhatCannotBeSentIsNamed(t *testing.T) {
	for want, create := range map[string]func(path string) error{
		"is a loop of links; ":       func(path string) error { return os.Symlink(filepath.Base(path), path) },
		"is a loop of links, as":     func(path string) error { return os.Symlink("..", path) },
		`is a link to "gone", which`: func(path string) error { return os.Symlink("gone", path) },
		"is a device":                func(path string) error { return os.Symlink(os.DevNull, path) },
		"is a pipe":                  func(path string) error { return syscall.Mkfifo(path, 0o600) },
	} {
		src := t.TempDir()
		require.NoError(t, os.Mkdir(src+"/sub", 0o700))
		require.NoError(t, create(src+"/sub/odd\n"))
		_, err := scan(t.Context(), src)
		require.ErrorContains(t, err, fmt.Sprintf("%q %s", src+"/sub/odd\n", want))
	}
}

func TestRankZeroKnowsItsOwnSource(t *testing.T) {
	src, other := large(t, 1), t.TempDir()
	require.NoError(t, os.Symlink(src, other+"/link"))
	folder, file := efatest.Must(scan(t.Context(), src))(t), efatest.Must(scan(t.Context(), src+"/weights"))(t)
	for _, same := range []string{src, src + "/.", other + "/link"} {
		require.False(t, efatest.Must(folder.needsCopy(same))(t))
		require.False(t, efatest.Must(file.needsCopy(same))(t))
	}
	require.True(t, efatest.Must(folder.needsCopy(other+"/new"))(t))
	require.True(t, efatest.Must(file.needsCopy(src+"/copy"))(t))
	_, err := folder.needsCopy(other + "/link/new/copy")
	require.ErrorContains(t, err, "is inside SRC")
}

func TestARerunTouchesNothing(t *testing.T) {
	src, dest := snapshot(t), tempDir(t)
	require.NoError(t, send(t, src, dest, false))
	before := efatest.Must(scan(t.Context(), dest))(t)
	for _, force := range []bool{false, true} {
		require.NoError(t, send(t, src, dest, force))
		require.NoError(t, before.verify(t.Context()))
	}
}

func TestAReceiverLeavesTheSourceAloneOnASharedFileSystem(t *testing.T) {
	src := snapshot(t)
	before := efatest.Must(scan(t.Context(), src))(t)
	require.NoError(t, send(t, src, src, true))
	require.NoError(t, before.verify(t.Context()))
}

func TestOnlyForceReplacesWhatDiffers(t *testing.T) {
	src := large(t, 1)
	treetest.Write(t, src+"/sub/file", nil)
	lastByteDiffers := efatest.Pattern(1, 400_000)
	lastByteDiffers[len(lastByteDiffers)-1]++
	for name, old := range map[string]struct {
		path string
		data []byte
	}{
		"size":           {"/weights", []byte("old")},
		"all bytes":      {"/weights", efatest.Pattern(2, 400_000)},
		"last byte":      {"/weights", lastByteDiffers},
		"not the folder": {"/sub", []byte("old")},
	} {
		t.Run(name, func(t *testing.T) {
			dest := t.TempDir()
			treetest.Write(t, dest+old.path, old.data)
			err := send(t, src, dest, false)
			require.ErrorContains(t, err, dest+old.path)
			require.ErrorContains(t, err, "add --force")
			require.Equal(t, old.data, efatest.Must(os.ReadFile(dest+old.path))(t))

			require.NoError(t, send(t, src, dest, true))
			treetest.RequireCopy(t, src, dest)
		})
	}
}

func TestNothingButAFileOrALinkIsReplaced(t *testing.T) {
	src, dest := large(t, 1), t.TempDir()
	treetest.Write(t, dest+"/weights/mine", nil)
	require.ErrorContains(t, send(t, src, dest, true), "is a folder, where a file must go")
	require.NoError(t, syscall.Mkfifo(dest+"/pipe", 0o600))
	require.ErrorContains(t, send(t, src+"/weights", dest+"/pipe", true), "is a pipe, where a file must go")
	require.ErrorContains(t, send(t, src, dest+"/pipe", true), "is a pipe, where a folder must go")
}

func TestAFileThatAppearsMeanwhileIsKept(t *testing.T) {
	src, dest := large(t, 1), t.TempDir()
	p := newPipe(t.Context(), t, src, dest, false)
	require.NoError(t, p.move(0, p.half()))
	theirs := efatest.Pattern(2, 400_000)
	treetest.Write(t, dest+"/weights", theirs)
	require.ErrorContains(t, p.finish(p.half()), "add --force")
	require.Equal(t, []string{"weights"}, treetest.Files(t, dest))
	require.Equal(t, theirs, efatest.Must(os.ReadFile(dest+"/weights"))(t))
}

func TestRanksThatShareADestAgree(t *testing.T) {
	src, dest := snapshot(t), tempDir(t)
	for _, force := range []bool{false, true} {
		var ranks sync.WaitGroup
		for range 4 {
			p := newPipe(t.Context(), t, src, dest, force)
			ranks.Go(func() { assert.NoError(t, p.finish(0)) })
		}
		ranks.Wait()
		treetest.RequireCopy(t, src, dest)
		treetest.Write(t, dest+"/model.safetensors", efatest.Pattern(9, 300_001))
	}
}

func TestAChangedSourceIsAnError(t *testing.T) {
	for name, change := range map[string]func(src string) error{
		"shortened":    func(src string) error { return os.Truncate(src+"/weights", 9) },
		"removed":      func(src string) error { return os.Remove(src + "/weights") },
		"added":        func(src string) error { return os.WriteFile(src+"/new", nil, 0o600) },
		"already sent": func(src string) error { return os.WriteFile(src+"/config", []byte("new"), 0o600) },
		"same time": func(src string) error {
			return errors.Join(os.WriteFile(src+"/weights", efatest.Pattern(2, 400_000), 0), os.Chtimes(src+"/weights", time.Time{}, time.Unix(1, 0)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			src, dest := large(t, 1), t.TempDir()
			treetest.Write(t, src+"/config", []byte("old"))
			require.NoError(t, os.Chtimes(src+"/weights", time.Time{}, time.Unix(1, 0)))
			p := newPipe(t.Context(), t, src, dest, false)
			require.NoError(t, p.move(0, p.half()))
			time.Sleep(20 * time.Millisecond) // the kernel's clock for files is coarse
			require.NoError(t, change(src))
			require.ErrorContains(t, p.finish(p.half()), "changed while it was being sent")
			require.Subset(t, []string{"config"}, treetest.Files(t, dest))
		})
	}
}

func TestTheChecksumCatchesAnyBitAndAnOldSlot(t *testing.T) {
	p := newPipe(t.Context(), t, large(t, 1), t.TempDir(), false)
	slot := p.slot(3)
	require.NoError(t, p.fill(t.Context(), 3, slot))
	require.NoError(t, p.decoder.check(3, slot))
	require.ErrorIs(t, p.decoder.check(3+broadcast.MinSlots, slot), errChecksum)
	random := rand.New(rand.NewPCG(1, 1))
	for _, at := range append(random.Perm(len(slot))[:200], 0, len(slot)-1) {
		bit := byte(1) << random.IntN(8)
		slot[at] ^= bit
		require.ErrorIs(t, p.decoder.check(3, slot), errChecksum)
		slot[at] ^= bit
	}
}

func TestAnInterruptLeavesNoPartialFile(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	dest := t.TempDir()
	p := newPipe(ctx, t, large(t, 1), dest, false)
	require.NoError(t, p.move(0, p.half()))
	partial := treetest.Files(t, dest)
	require.Len(t, partial, 1)
	require.NotEqual(t, "weights", partial[0])
	interrupt()
	require.Eventually(t, func() bool { return len(treetest.Files(t, dest)) == 0 }, efatest.Patience, time.Millisecond)
}

func TestARerunRemovesWhatAKilledRunLeftButNotALiveOnes(t *testing.T) {
	src, dest := large(t, 1), t.TempDir()
	killed, live := newPipe(t.Context(), t, src, dest, false), newPipe(t.Context(), t, src, dest, false)
	require.NoError(t, killed.move(0, killed.half()))
	require.NoError(t, live.move(0, live.half()))
	require.Len(t, treetest.Files(t, dest), 2)
	for _, f := range killed.decoder.dest.open {
		f.close()
	}
	require.NoError(t, send(t, src, dest, false))
	require.NoError(t, live.finish(live.half()))
	treetest.RequireCopy(t, src, dest)
}

func TestAFailedWriteLeavesNoPartialFile(t *testing.T) {
	if !efatest.IsChild(t) {
		efatest.Run(t, efatest.Child(t))
		return
	}
	src, dest := large(t, 1), t.TempDir()
	var before syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &before))
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 100_000, Max: before.Max}))
	err := send(t, src, dest, false)
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &before))
	require.EqualError(t, err, fmt.Sprintf("write %q: file too large", dest+"/weights"))
	require.Empty(t, treetest.Files(t, dest))
}

// dropPrivilege changes the whole process, so it is for a child.
func dropPrivilege(t *testing.T) {
	const nobody = 65534
	if os.Getuid() == 0 {
		require.NoError(t, syscall.Seteuid(nobody))
		t.Cleanup(func() { require.NoError(t, syscall.Seteuid(0)) })
	}
}

func TestReadOnlyFoldersNeedNoPrivilege(t *testing.T) {
	if !efatest.IsChild(t) {
		efatest.Run(t, efatest.Child(t))
		return
	}
	dropPrivilege(t)
	src, dest := snapshot(t), tempDir(t)
	slower := newPipe(t.Context(), t, src, dest, true)
	require.NoError(t, slower.move(0, 1))
	require.NoError(t, send(t, src, dest, false))
	require.NoError(t, os.Chmod(dest+"/locked/file", 0o600))
	require.NoError(t, os.Truncate(dest+"/locked/file", 1))
	require.NoError(t, slower.finish(1))
	treetest.RequireCopy(t, src, dest)
}

func TestNoLinkInDestLeadsAWriteOutside(t *testing.T) {
	src, outside := large(t, 1), t.TempDir()
	treetest.Write(t, src+"/sub/file", []byte("new"))
	treetest.Write(t, outside+"/file", []byte("old"))
	before := treetest.Describe(t, outside)

	dest := t.TempDir()
	require.NoError(t, os.Symlink(outside, dest+"/sub"))
	require.ErrorContains(t, send(t, src, dest, true), "is a link, where a folder inside DEST must go")

	dest = t.TempDir()
	require.NoError(t, os.Mkdir(dest+"/sub", 0o700))
	require.NoError(t, os.Symlink(outside+"/file", dest+"/sub/file"))
	require.NoError(t, os.Symlink(outside+"/missing", dest+"/weights"))
	require.ErrorContains(t, send(t, src, dest, false), "add --force")
	require.NoError(t, send(t, src, dest, true))
	treetest.RequireCopy(t, src, dest)
	require.Equal(t, before, treetest.Describe(t, outside))
}

func TestABadManifestIsRefused(t *testing.T) {
	top := entry{Path: ".", Mode: fs.ModeDir | 0o700}
	for _, entries := range [][]entry{
		{},
		{top, {Path: "../out"}},
		{top, {Path: "/out"}},
		{top, {Path: "a/../../out"}},
		{top, {Path: ""}},
		{top, {Path: "."}},
		{top, {Path: "a", Mode: fs.ModeSetuid | 0o755}},
		{top, {Path: "a", Size: -1}, {Path: "b", Size: 1}},
		{top, {Path: "a", Size: 1}},
		{{Path: "a/b"}},
		{{Path: ".."}},
		{{Path: "a"}, {Path: "b"}},
	} {
		_, err := decodeManifest(efatest.Must((&manifest{entries: entries}).encode())(t), 0)
		require.Error(t, err, "%+v", entries)
	}
}

func FuzzDecodeManifest(f *testing.F) {
	s := efatest.Must(scan(f.Context(), snapshot(f)))(f)
	f.Add(efatest.Must(s.encode())(f), s.size())
	f.Fuzz(func(t *testing.T, encoded []byte, size int64) {
		m, err := decodeManifest(encoded, size)
		if err != nil {
			return
		}
		require.Equal(t, size, m.size())
		for _, e := range m.entries {
			require.True(t, filepath.IsLocal(e.Path))
		}
	})
}

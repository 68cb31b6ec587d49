package bcast

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

type destConfig struct {
	path  string
	force bool
	// run is the same for all ranks of one broadcast, and random.
	run uint32
}

// dest makes DEST a copy of a manifest's source. Each file is written under a hidden name
// of its own, and gets its real one when it is whole and synced. So ranks that share a DEST
// never write to one file.
type dest struct {
	*manifest
	destConfig
	root *os.Root
	// A test replaces these to play a file system that lacks them.
	link            func(from, to string) error
	renameNoReplace func(root *os.Root, from, to string) error
	// topMode is the mode that DEST gets, if it is a folder.
	topMode fs.FileMode
	// linkedFolders has the link by which each such folder is reached. Only prepare changes it.
	linkedFolders map[string]string
	// ctx ends at the first failure, which is its cause. The hidden files then go at once,
	// since a launcher that has interrupted a process soon kills it.
	ctx  context.Context
	fail context.CancelCauseFunc

	mu          sync.Mutex
	open        map[int]*file
	linkedFiles []linkedFile
	// creating is held for writing to remove the hidden files, so that none appears later.
	creating sync.RWMutex
	hidden   sync.Map // of paths

	finishing     sync.WaitGroup
	finishingTurn turns
}

// openDest makes the folders. It fails at once for what is plainly in the way.
func openDest(ctx context.Context, cfg destConfig, m *manifest) (*dest, error) {
	folder, name := placeOf(cfg.path, m.entries[0])
	if !m.isFolder() {
		top := m.entries[0]
		top.Path = name
		m = &manifest{}
		m.add(top)
	}
	mode := fs.ModePerm
	if m.isFolder() {
		mode = 0o700 // a copy stays private until it has its source's mode
	}
	if err := makeTop(folder, mode); err != nil {
		return nil, quotePath(err)
	}
	root, err := os.OpenRoot(folder)
	if err != nil {
		return nil, quotePath(err)
	}
	d := &dest{
		manifest:        m,
		destConfig:      cfg,
		root:            root,
		link:            root.Link,
		renameNoReplace: renameNoReplace,
		linkedFolders:   map[string]string{},
		open:            map[int]*file{},
		finishingTurn:   make(turns, 2*ioWorkers),
	}
	d.ctx, d.fail = context.WithCancelCause(ctx)
	context.AfterFunc(d.ctx, d.removeHidden)
	if err := d.prepare(); err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

// locate returns the place of an entry's Path, for messages.
func (d *dest) locate(path string) string { return filepath.Join(d.root.Name(), path) }

// explain names an entry in an error of the file system, in place of its hidden file.
func (d *dest) explain(e entry, err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return fmt.Errorf("write %q: %w", d.locate(e.Path), errno)
	}
	return quotePath(err)
}

func (d *dest) prepare() error {
	if d.isFolder() {
		if err := d.chooseTopMode(); err != nil {
			return d.explain(d.entries[0], err)
		}
	}
	for _, e := range d.entries {
		if d.ctx.Err() != nil {
			return context.Cause(d.ctx)
		}
		if !e.Mode.IsDir() {
			continue
		}
		if err := d.makeFolder(e.Path); err != nil {
			return d.explain(e, err)
		}
	}
	return inParallel(d.ctx, len(d.entries), ioWorkers, func(i int) error {
		e := d.entries[i]
		if i == 0 && !e.Mode.IsDir() {
			d.removeAbandoned(".")
		}
		if d.ownsFolder(e) {
			d.removeAbandoned(e.Path)
		}
		if e.Mode.IsDir() {
			return nil
		}
		old, err := d.openOld(e)
		old.close()
		return d.explain(e, err)
	})
}

func (d *dest) makeFolder(path string) error {
	if link := d.linkAbove(path); link != "" {
		return d.enterLink(path, link)
	}
	mkdir := func() error { return d.root.Mkdir(path, 0o700) }
	err := d.inFolderOf(path, mkdir)
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	info, err := d.root.Lstat(path)
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case err != nil: // another rank is replacing it
	case info.IsDir():
		return nil
	case info.Mode().Type() == fs.ModeSymlink:
		return d.enterLink(path, path)
	case !info.Mode().IsRegular():
		return fmt.Errorf("%q is %s, where a folder inside DEST must go; remove it", d.locate(path), describe(info.Mode()))
	case !d.force:
		return fmt.Errorf("%q is a file, where a folder must go; add --force to replace it", d.locate(path))
	default:
		if err := d.inFolderOf(path, func() error { return d.unlink(path) }); err != nil {
			return err
		}
	}
	return d.root.MkdirAll(path, 0o700)
}

// unlink removes a file, but not the folder that another rank has put in its place.
func (d *dest) unlink(path string) error {
	folder, err := d.root.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer folder.Close()
	err = unix.Unlinkat(int(folder.Fd()), filepath.Base(path), 0)
	if errors.Is(err, syscall.EISDIR) || errors.Is(err, syscall.ENOENT) {
		return nil
	}
	return err
}

// inFolderOf changes the folder that holds path. An earlier run, or another rank at any
// moment, may have given that the read-only mode of its source. commit restores the mode.
func (d *dest) inFolderOf(path string, change func() error) error {
	const tries = 8
	err := change()
	for range tries {
		if !errors.Is(err, syscall.EACCES) || !d.isFolder() {
			break
		}
		folder := filepath.Dir(path)
		info, statErr := d.root.Stat(folder)
		if statErr != nil || d.root.Chmod(folder, info.Mode()|0o700) != nil {
			break
		}
		err = change()
	}
	return err
}

// writeAt takes a range of the manifest's data. Ranges may come at once and in any order,
// each once.
func (d *dest) writeAt(data []byte, offset int64) error {
	for p := range d.parts(data, offset) {
		if err := d.write(p); err != nil {
			return err
		}
	}
	return nil
}

func (d *dest) write(p part) error {
	if d.ctx.Err() != nil {
		return context.Cause(d.ctx)
	}
	d.mu.Lock()
	f := d.open[p.entry]
	if f == nil {
		f = &file{entry: d.entries[p.entry], dest: d}
		d.open[p.entry] = f
	}
	d.mu.Unlock()

	whole, err := f.write(p.data, p.offset)
	if err != nil {
		d.fail(d.explain(f.entry, err))
		return context.Cause(d.ctx)
	}
	if !whole {
		return nil
	}
	// A sync takes long, and needs no more of the caller's memory.
	if err := d.finishingTurn.take(d.ctx); err != nil {
		return err
	}
	d.mu.Lock()
	delete(d.open, p.entry)
	d.mu.Unlock()
	d.finishing.Go(func() {
		defer d.finishingTurn.give()
		if err := f.finish(); err != nil {
			d.fail(d.explain(f.entry, err))
		}
	})
	return nil
}

// commit follows the last writeAt, and returns when the copy is whole and synced.
func (d *dest) commit() error {
	err := inParallel(d.ctx, len(d.entries), ioWorkers, func(i int) error {
		if e := d.entries[i]; e.Size > 0 || e.Mode.IsDir() {
			return nil
		}
		return d.write(part{entry: i})
	})
	d.finishing.Wait()
	if err != nil || d.ctx.Err() != nil {
		return context.Cause(d.ctx)
	}
	if err := d.verifyLinked(); err != nil {
		return err
	}
	if !d.isFolder() {
		return d.explain(d.entries[0], d.syncFolder("."))
	}
	// What a folder holds goes first, since its own mode may shut us out.
	for _, e := range slices.Backward(d.entries) {
		if !d.ownsFolder(e) {
			continue
		}
		if e.Path == "." {
			e.Mode = d.topMode
		}
		if err := d.matchAttributes(e); err != nil {
			return d.explain(e, err)
		}
	}
	return inParallel(d.ctx, len(d.entries), ioWorkers, func(i int) error {
		if e := d.entries[i]; d.ownsFolder(e) {
			return d.explain(e, d.syncFolder(e.Path))
		}
		return nil
	})
}

func (d *dest) syncFolder(path string) error {
	folder, err := d.root.Open(path)
	if err != nil {
		return err
	}
	defer folder.Close()
	return folder.Sync()
}

// matchAttributes gives a folder, or a file that was equal already, its entry's mode and
// time. It changes nothing that matches, as DEST may be SRC on a shared file system. It
// leaves what belongs to another user, and a folder for all users such as /tmp.
func (d *dest) matchAttributes(e entry) error {
	info, err := d.root.Stat(e.Path)
	if err != nil || info.Mode()&fs.ModeSticky != 0 {
		return err
	}
	if info.ModTime().UnixNano() != e.ModTime {
		err = d.root.Chtimes(e.Path, time.Time{}, time.Unix(0, e.ModTime))
	}
	if err == nil && info.Mode().Perm() != e.Mode.Perm() {
		err = d.root.Chmod(e.Path, e.Mode.Perm()|info.Mode()&fs.ModeSetgid)
	}
	if errors.Is(err, syscall.EPERM) {
		return nil
	}
	return err
}

// close removes what is not whole. No other call may be under way.
func (d *dest) close() {
	d.fail(nil)
	d.finishing.Wait()
	d.removeHidden()
	for _, f := range d.open {
		f.close()
	}
	d.root.Close()
}

package bcast

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
)

// A file is written under a hidden name, and locked meanwhile. One that is not locked was
// left by a process that was killed. A run never removes those with its own id, since a lock on a
// shared file system may not show on other hosts.
const hiddenPrefix = ".efa-bcast-"

var hiddenName = regexp.MustCompile("^" + regexp.QuoteMeta(hiddenPrefix) + "[0-9a-f]{8}-[A-Z2-7]{26,}$")

// runPrefix begins the hidden names of this broadcast, on every rank.
func (d *dest) runPrefix() string { return fmt.Sprintf("%s%08x-", hiddenPrefix, d.run) }

// createHidden returns a new file beside an entry's place, and its path.
func (d *dest) createHidden(e entry) (created *os.File, path string, err error) {
	d.creating.RLock()
	defer d.creating.RUnlock()
	for d.ctx.Err() == nil {
		path = filepath.Join(filepath.Dir(e.Path), d.runPrefix()+rand.Text())
		err = d.inFolderOf(path, func() (err error) {
			created, err = d.root.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
			return err
		})
		if err != nil {
			return nil, "", err
		}
		// Where the file system has no locks, nothing counts as abandoned.
		_ = syscall.Flock(int(created.Fd()), syscall.LOCK_EX)
		if _, err := d.root.Lstat(path); !os.IsNotExist(err) {
			d.hidden.Store(path, nil)
			return created, path, nil
		}
		created.Close() // another run took it for abandoned before it was locked
	}
	return nil, "", context.Cause(d.ctx)
}

// removeHidden removes this rank's own. It reports nothing, as it follows a failure.
func (d *dest) removeHidden() {
	d.creating.Lock()
	defer d.creating.Unlock()
	for key := range d.hidden.Range {
		_ = d.remove(key.(string))
	}
}

// remove takes a hidden file away, unless another run has.
func (d *dest) remove(path string) error {
	d.hidden.Delete(path)
	err := d.inFolderOf(path, func() error { return d.root.Remove(path) })
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// removeAbandoned frees the space that killed runs have left in a folder, as far as it can.
func (d *dest) removeAbandoned(folder string) {
	dir, err := d.root.Open(folder)
	if err != nil {
		return
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(0)
	for _, name := range names {
		if !hiddenName.MatchString(name) || strings.HasPrefix(name, d.runPrefix()) {
			continue
		}
		path := filepath.Join(folder, name)
		// It may have a read-only mode by now. NFS gives a reader only a shared lock.
		file, err := d.root.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			continue
		}
		if syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) == nil {
			_ = d.remove(path)
		}
		file.Close()
	}
}

package bcast

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"syscall"
	"time"
)

// file is a file of a dest, from its first bytes until it has its name. If one of its size
// is there already, the bytes are only compared, for as long as they are equal.
type file struct {
	entry
	dest *dest

	mu      sync.Mutex
	started bool
	arrived int64
	old     *oldFile
	// equal has the ranges that were found in old, while there is no hidden file.
	equal      []span
	hidden     *os.File
	hiddenPath string
}

type span struct{ offset, length int64 }

// oldFile is a file that is already in an entry's place, and has its size.
type oldFile struct {
	*os.File
	// isLink means that it, or a folder above it, is a link.
	isLink bool
}

func (o *oldFile) close() {
	if o != nil {
		o.Close()
	}
}

func (d *dest) differs(e entry) error {
	return fmt.Errorf("%q is already there, and differs; add --force to replace it", d.locate(e.Path))
}

// checkReplace fails if an entry may not take the place of a file that differs.
func (d *dest) checkReplace(e entry) error {
	if link := d.linkAbove(e.Path); link != "" {
		return d.linkDiffers(link)
	}
	if !d.force {
		return d.differs(e)
	}
	return nil
}

// openOld returns the file in an entry's place if that may be equal, or else nil. It fails
// if what is there may not be replaced.
func (d *dest) openOld(e entry) (*oldFile, error) {
	if d.linkAbove(e.Path) != "" {
		return d.openIfSameSize(e, true)
	}
	info, err := d.root.Lstat(e.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	isLink := info.Mode().Type() == fs.ModeSymlink
	if !isLink && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%q is %s, where a file must go; remove it", d.locate(e.Path), describe(info.Mode()))
	}
	return d.openIfSameSize(e, isLink)
}

func (d *dest) openIfSameSize(e entry, isLink bool) (*oldFile, error) {
	stat := d.root.Stat
	open := d.root.OpenFile
	path := e.Path
	if isLink {
		stat = os.Stat
		open = os.OpenFile
		path = d.through(e.Path)
	}
	if info, err := stat(path); err != nil || !info.Mode().IsRegular() || info.Size() != e.Size {
		return nil, d.checkReplace(e)
	}
	old, err := open(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	switch {
	case err == nil:
		return &oldFile{File: old, isLink: isLink}, nil
	case !d.force:
		return nil, fmt.Errorf("%q is already there, and cannot be read (%w); add --force to replace it", d.locate(e.Path), errors.Unwrap(err))
	}
	return nil, d.checkReplace(e)
}

// write reports whether these were the last bytes to come.
func (f *file) write(data []byte, offset int64) (whole bool, err error) {
	comparing, err := f.start()
	if err != nil {
		return false, err
	}
	same := comparing && holds(f.old, data, offset)
	s := span{offset, int64(len(data))}
	hidden, err := f.target(same, s)
	if err != nil {
		return false, err
	}
	if hidden != nil {
		if _, err := hidden.WriteAt(data, offset); err != nil {
			return false, err
		}
		if s.length < f.Size {
			startWriteback(hidden, s)
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.arrived += s.length
	return f.arrived == f.Size, nil
}

func (f *file) start() (comparing bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.started {
		f.old, err = f.dest.openOld(f.entry)
		f.started = err == nil
	}
	return f.old != nil && f.hidden == nil, err
}

// target returns the file to write a range to, or nil if the old one will do so far.
func (f *file) target(same bool, s span) (*os.File, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.hidden != nil:
		return f.hidden, nil
	case same:
		f.noteEqual(s)
		return nil, nil
	case f.old != nil:
		if err := f.dest.checkReplace(f.entry); err != nil {
			return nil, err
		}
	}
	hidden, path, err := f.dest.createHidden(f.entry)
	if err != nil {
		return nil, err
	}
	for _, s := range f.equal {
		if _, err := io.CopyN(io.NewOffsetWriter(hidden, s.offset), io.NewSectionReader(f.old, s.offset, s.length), s.length); err != nil {
			return nil, errors.Join(err, hidden.Close())
		}
	}
	f.hidden = hidden
	f.hiddenPath = path
	return hidden, nil
}

func (f *file) noteEqual(s span) {
	if n := len(f.equal); n > 0 && f.equal[n-1].offset+f.equal[n-1].length == s.offset {
		f.equal[n-1].length += s.length
		return
	}
	f.equal = append(f.equal, s)
}

const compareSize = 64 << 10

var compareBuffers = sync.Pool{New: func() any { return new([compareSize]byte) }}

// holds reports whether a file has data at offset.
func holds(file io.ReaderAt, data []byte, offset int64) bool {
	buf := compareBuffers.Get().(*[compareSize]byte)
	defer compareBuffers.Put(buf)
	for len(data) > 0 {
		n := min(len(data), len(buf))
		if _, err := file.ReadAt(buf[:n], offset); err != nil || !bytes.Equal(buf[:n], data[:n]) {
			return false
		}
		data = data[n:]
		offset += int64(n)
	}
	return true
}

// finish gives a whole file its name.
func (f *file) finish() error {
	defer f.close()
	d := f.dest
	if f.hidden == nil {
		return f.keepOld()
	}
	if err := f.hidden.Chmod(f.Mode); err != nil {
		return err
	}
	if err := d.root.Chtimes(f.hiddenPath, time.Time{}, time.Unix(0, f.ModTime)); err != nil {
		return err
	}
	if err := f.hidden.Sync(); err != nil {
		return err
	}
	return f.takeName()
}

// takeName moves the hidden file to its place. Only with force does it replace a file that has
// appeared there meanwhile.
func (f *file) takeName() error {
	d := f.dest
	if d.force {
		return f.renameBy(d.root.Rename)
	}
	if err := f.takeFreeName(); !errors.Is(err, fs.ErrExist) {
		return err
	}
	newcomer, err := d.openOld(f.entry)
	if err != nil {
		return err
	}
	if newcomer == nil { // it has gone again, or NFS does not show it yet
		return d.differs(f.entry)
	}
	f.old = newcomer
	if err := f.requireOldEqual(); err != nil {
		return err
	}
	if err := f.discardHidden(); err != nil {
		return err
	}
	return f.keepOld()
}

// takeFreeName fails with fs.ErrExist if the name is taken. NFS can do that only by a hard link, and
// a file system without those only by a rename.
func (f *file) takeFreeName() error {
	d := f.dest
	linkErr := d.inFolderOf(f.Path, func() error { return d.link(f.hiddenPath, f.Path) })
	if linkErr == nil {
		return f.discardHidden()
	}
	if errors.Is(linkErr, fs.ErrExist) {
		return linkErr
	}
	err := f.renameBy(func(from, to string) error { return d.renameNoReplace(d.root, from, to) })
	if errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		cause, _ := errors.AsType[syscall.Errno](linkErr)
		return fmt.Errorf("%q could replace a file that appears meanwhile, since its file system refuses a hard link (%s) "+
			"and has no safe rename; add --force to allow that", d.locate(f.Path), cause.Error())
	}
	return err
}

func (f *file) renameBy(rename func(from, to string) error) error {
	d := f.dest
	if err := d.inFolderOf(f.Path, func() error { return rename(f.hiddenPath, f.Path) }); err != nil {
		return err
	}
	d.hidden.Delete(f.hiddenPath)
	return nil
}

// discardHidden closes the file first, since NFS would give an open one yet another name.
func (f *file) discardHidden() error {
	f.hidden.Close()
	return f.dest.remove(f.hiddenPath)
}

func (f *file) keepOld() error {
	if f.old.isLink {
		return f.dest.keepLinked(f.Path, f.old.File)
	}
	if err := f.dest.matchAttributes(f.entry); err != nil {
		return err
	}
	return f.old.Sync()
}

// requireOldEqual compares a file that has appeared meanwhile. Another rank with the same DEST makes an equal one.
func (f *file) requireOldEqual() error {
	buf := make([]byte, min(f.Size, compareSize))
	for offset := int64(0); offset < f.Size; offset += compareSize {
		data := buf[:min(f.Size-offset, compareSize)]
		if _, err := f.hidden.ReadAt(data, offset); err != nil {
			return err
		}
		if !holds(f.old, data, offset) {
			return f.dest.differs(f.entry)
		}
	}
	return nil
}

func (f *file) close() {
	f.old.close()
	if f.hidden != nil {
		f.hidden.Close() // it has been synced, or is not wanted
	}
}

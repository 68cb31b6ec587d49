package bcast

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// source is SRC as it was when it was scanned. Links are followed.
type source struct {
	manifest
	top    string
	stamps []stamp
	// folders has the identity of each.
	folders map[identity]bool
}

type identity struct{ device, inode uint64 }

// stamp changes with any change to a file, or to a folder's list of names.
type stamp struct {
	identity
	size              int64
	modified, changed int64
}

func stampOf(info fs.FileInfo) stamp {
	stat := info.Sys().(*syscall.Stat_t)
	id := identity{uint64(stat.Dev), stat.Ino} //nolint:unconvert // Its type differs among systems.
	return stamp{id, info.Size(), info.ModTime().UnixNano(), changeTime(stat)}
}

// scan lists a file or a folder. It fails for anything that could not be sent.
func scan(ctx context.Context, top string) (*source, error) {
	info, err := inspect(top)
	if err != nil {
		return nil, err
	}
	s := &source{top: top, folders: map[identity]bool{}}
	if !info.IsDir() {
		s.record(filepath.Base(top), info)
		return s, nil
	}
	return s, s.walk(ctx, ".", info, nil)
}

// locate returns the place of an entry's Path. It cleans nothing, since ".." after a link
// leads elsewhere than the text says.
func (s *source) locate(path string) string {
	if path == "." || !s.isFolder() {
		return s.top
	}
	return strings.TrimSuffix(s.top, "/") + "/" + path
}

func (s *source) record(path string, info fs.FileInfo) {
	e := entry{Path: path, Mode: info.Mode() & (fs.ModeDir | fs.ModePerm), ModTime: info.ModTime().UnixNano()}
	if !info.IsDir() {
		e.Size = info.Size()
	}
	s.add(e)
	s.stamps = append(s.stamps, stampOf(info))
}

func (s *source) walk(ctx context.Context, path string, info fs.FileInfo, above []identity) error {
	id := stampOf(info).identity
	if slices.Contains(above, id) {
		return fmt.Errorf("%q is a loop of links, as it leads to a folder that holds it; remove the link", s.locate(path))
	}
	s.record(path, info)
	s.folders[id] = true
	names, err := os.ReadDir(s.locate(path))
	if err != nil {
		return quotePath(err)
	}
	if len(s.entries)+len(names) > maxEntries {
		return fmt.Errorf("%q has over %d files and folders, which is the limit; send its folders one at a time", s.top, maxEntries)
	}
	infos := make([]fs.FileInfo, len(names))
	err = inParallel(ctx, len(names), ioWorkers, func(i int) (err error) {
		infos[i], err = inspect(s.locate(filepath.Join(path, names[i].Name())))
		return err
	})
	if err != nil {
		return err
	}
	for i, name := range names {
		child := filepath.Join(path, name.Name())
		if !infos[i].IsDir() {
			s.record(child, infos[i])
		} else if err := s.walk(ctx, child, infos[i], append(above, id)); err != nil {
			return err
		}
	}
	return nil
}

// inspect requires a folder or a readable file.
func inspect(path string) (fs.FileInfo, error) {
	info, err := os.Stat(path)
	if errors.Is(err, syscall.ELOOP) {
		return nil, fmt.Errorf("%q is a loop of links; remove it", path)
	}
	if err != nil {
		if target, notLink := os.Readlink(path); notLink == nil && errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%q is a link to %q, which does not exist; restore that, or remove the link", path, target)
		}
		return nil, quotePath(err)
	}
	if !info.IsDir() && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%q is %s, and only files and folders can be sent; move it away", path, describe(info.Mode()))
	}
	if err := unix.Access(path, unix.R_OK); err != nil {
		return nil, fmt.Errorf("%q cannot be read: %w", path, err)
	}
	return info, nil
}

func describe(mode fs.FileMode) string {
	switch mode.Type() {
	case 0:
		return "a file"
	case fs.ModeDir:
		return "a folder"
	case fs.ModeSymlink:
		return "a link"
	case fs.ModeNamedPipe:
		return "a pipe"
	case fs.ModeSocket:
		return "a socket"
	}
	return "a device"
}

// quotePath quotes the name in an error of package os, as it may hold any bytes.
func quotePath(err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("%s %q: %w", e.Op, e.Path, e.Err)
	}
	return err
}

// readAt fills data from an offset in the manifest's data.
func (s *source) readAt(data []byte, offset int64) error {
	for p := range s.parts(data, offset) {
		if err := s.read(p); err != nil {
			return err
		}
	}
	return nil
}

func (s *source) read(p part) error {
	// The file may have become a pipe, which would block.
	file, err := os.OpenFile(s.locate(s.entries[p.entry].Path), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return s.compare(p.entry, nil, err)
	}
	defer file.Close()
	_, readErr := file.ReadAt(p.data, p.offset)
	info, err := file.Stat()
	if err := s.compare(p.entry, info, err); err != nil {
		return err
	}
	if errors.Is(readErr, io.EOF) {
		return fmt.Errorf("%q holds fewer bytes than its size says; send a copy of it", file.Name())
	}
	return quotePath(readErr)
}

// compare takes the results of a stat, and requires that the entry is as it was.
func (s *source) compare(i int, info fs.FileInfo, err error) error {
	if errors.Is(err, fs.ErrNotExist) || err == nil && stampOf(info) != s.stamps[i] {
		return fmt.Errorf("%q changed while it was being sent; run this again when nothing writes to it", s.locate(s.entries[i].Path))
	}
	return quotePath(err)
}

// verify requires that nothing has changed since the scan.
func (s *source) verify(ctx context.Context) error {
	return inParallel(ctx, len(s.entries), ioWorkers, func(i int) error {
		info, err := os.Stat(s.locate(s.entries[i].Path))
		return s.compare(i, info, err)
	})
}

// isBelow reports whether a folder holds the source's top folder, at any depth.
func (s *source) isBelow(folder fs.FileInfo) bool {
	var last fs.FileInfo
	for path := s.top + "/.."; ; path += "/.." {
		info, err := os.Stat(path)
		if err != nil || os.SameFile(info, last) {
			return false
		}
		if os.SameFile(info, folder) {
			return true
		}
		last = info
	}
}

// needsCopy reports whether dest is another place than the source. It fails if either
// holds the other.
func (s *source) needsCopy(dest string) (bool, error) {
	folder, name := placeOf(dest, s.entries[0])
	if info, err := os.Stat(folder + "/" + name); err == nil && stampOf(info).identity == s.stamps[0].identity {
		return false, nil
	}
	if info, err := os.Stat(folder); err == nil && s.isFolder() && s.isBelow(info) {
		return false, fmt.Errorf("DEST, %q, holds SRC; DEST names the copy itself, so give SRC's own path or a place beside it", dest)
	}
	for path := folder; ; path = filepath.Dir(path) {
		info, err := os.Stat(path)
		if err == nil && s.folders[stampOf(info).identity] {
			return false, fmt.Errorf("DEST, %q, is inside SRC; choose a place outside it", dest)
		}
		if err == nil || path == filepath.Dir(path) {
			return true, nil
		}
	}
}

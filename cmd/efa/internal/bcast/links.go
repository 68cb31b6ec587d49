package bcast

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// A link that is in DEST already is only read through. It may lead out of DEST, as in a
// Hugging Face snapshot, or to the place of another entry, as "latest" does among checkpoints.

// linkedFile is a file that was found equal through a link.
type linkedFile struct {
	path string
	info fs.FileInfo
}

// through returns the place of an entry's Path for package os, which follows any link.
func (d *dest) through(path string) string { return d.root.Name() + "/" + path }

// linkAbove returns the link that stands for a folder above path, or "".
func (d *dest) linkAbove(path string) string { return d.linkedFolders[filepath.Dir(path)] }

// enterLink notes a folder that is link, or lies below it.
func (d *dest) enterLink(path, link string) error {
	if info, err := os.Stat(d.through(path)); err != nil || !info.IsDir() {
		return d.linkDiffers(link)
	}
	d.linkedFolders[path] = link
	return nil
}

func (d *dest) linkDiffers(link string) error {
	return fmt.Errorf("%q is a link, where a folder inside DEST must go, and what it leads to differs; remove the link", d.locate(link))
}

// ownsFolder reports whether an entry is a folder that may be changed.
func (d *dest) ownsFolder(e entry) bool { return e.Mode.IsDir() && d.linkedFolders[e.Path] == "" }

func (d *dest) keepLinked(path string, target *os.File) error {
	info, err := target.Stat()
	if err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.linkedFiles = append(d.linkedFiles, linkedFile{path, info})
	return nil
}

// verifyLinked follows the last rename, and requires that each link still leads to the file that was equal.
func (d *dest) verifyLinked() error {
	return inParallel(d.ctx, len(d.linkedFiles), ioWorkers, func(i int) error {
		kept := d.linkedFiles[i]
		if info, err := os.Stat(d.through(kept.path)); err != nil || !os.SameFile(info, kept.info) {
			return fmt.Errorf("%q leads by a link to a file that has been replaced; run this again", d.locate(kept.path))
		}
		return nil
	})
}

package bcast

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// placeOf returns where the top entry goes. As with cp, a file goes into a folder.
func placeOf(path string, top entry) (folder, name string) {
	info, err := os.Stat(path)
	if top.Mode.IsDir() || strings.HasSuffix(path, "/") || err == nil && info.IsDir() {
		return path, top.Path
	}
	folder, name = filepath.Split(path)
	if folder == "" {
		folder = "."
	}
	return folder, name
}

// makeTop makes a folder and those above it. A copy stays private until it has its source's mode.
func makeTop(folder string, isCopy bool) error {
	path := strings.TrimRight(folder, "/")
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if target, err := os.Readlink(path); err == nil {
			return fmt.Errorf("%q is a link to %q, which does not exist; make that folder, or remove the link", path, target)
		}
	}
	if isCopy {
		return makeSynced(folder, 0o700)
	}
	return makeSynced(folder, 0o777)
}

// makeSynced makes a folder and those above it, so that a crash loses none. Only the last gets mode.
func makeSynced(folder string, mode fs.FileMode) error {
	if _, err := os.Stat(folder); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	above, _ := filepath.Split(strings.TrimRight(folder, "/"))
	if above != "" {
		if err := makeSynced(above, 0o777); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(folder, mode); err != nil {
		return err
	}
	parent, err := os.Open(cmp.Or(above, "."))
	if errors.Is(err, fs.ErrPermission) { // a folder that we may write and not read cannot be synced
		return nil
	}
	if err != nil {
		return err
	}
	defer parent.Close()
	return parent.Sync()
}

// chooseTopMode leaves its mode to a DEST that holds other things too, such as a home folder.
func (d *dest) chooseTopMode() error {
	top, err := d.root.Open(".")
	if err != nil {
		return err
	}
	defer top.Close()
	names, err := top.Readdirnames(0)
	if err != nil {
		return err
	}
	others := map[string]bool{}
	for _, name := range slices.DeleteFunc(names, hiddenName.MatchString) {
		others[name] = true
	}
	for _, e := range d.entries {
		delete(others, e.Path)
	}
	d.topMode = d.entries[0].Mode
	if len(others) == 0 {
		return nil
	}
	info, err := top.Stat()
	if err != nil {
		return err
	}
	d.topMode = info.Mode()
	return nil
}

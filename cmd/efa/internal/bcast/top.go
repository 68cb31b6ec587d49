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
	"syscall"
)

// placeOf returns where the top entry goes. As with cp, a file goes into a folder.
func placeOf(path string, top entry) (folder, name string) {
	folder, name = filepath.Split(path)
	info, err := os.Stat(path)
	if top.Mode.IsDir() || name == "" || name == "." || name == ".." || err == nil && info.IsDir() {
		return path, top.Path
	}
	return cmp.Or(folder, "."), name
}

// makeTop makes a folder and those above it, and syncs their names. Only the last gets mode.
func makeTop(folder string, mode fs.FileMode) error {
	path := cmp.Or(strings.TrimRight(folder, "/"), folder)
	info, err := os.Stat(path)
	switch {
	case err == nil && info.IsDir():
		return nil
	case err == nil:
		return fmt.Errorf("%q is %s, where a folder must go; remove it", path, describe(info.Mode()))
	case !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR):
		return err
	}
	if target, err := os.Readlink(path); err == nil {
		return fmt.Errorf("%q is a link to %q, which does not exist; make that folder, or remove the link", path, target)
	}
	above, _ := filepath.Split(path)
	if above != "" {
		if err := makeTop(above, fs.ModePerm); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(path, mode); err != nil {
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

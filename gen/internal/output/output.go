// Package output puts generated files in place.
package output

import (
	"bytes"
	"os"
	"path/filepath"
)

// Write stores files under root. It stages them all before it replaces any, so
// a full disk leaves the old ones whole. It does not touch an unchanged file.
func Write(root string, files map[string][]byte) error {
	const staged = ".new"
	var paths []string
	for name, content := range files {
		path := filepath.Join(root, name)
		if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, content) {
			continue
		}
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return err
		}
		defer os.Remove(path + staged)
		if err := os.WriteFile(path+staged, content, 0o666); err != nil {
			return err
		}
		paths = append(paths, path)
	}
	for _, path := range paths {
		if err := os.Rename(path+staged, path); err != nil {
			return err
		}
	}
	return nil
}

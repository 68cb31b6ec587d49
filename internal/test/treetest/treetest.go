// Package treetest makes and compares folders, for the tests of efa bcast.
package treetest

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// Write makes a file, and the folders that lead to it.
func Write(t testing.TB, path string, data []byte) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, data, 0o644))
}

// Describe gives the mode, time and digest of all that is at or below top, by relative
// path. It follows links.
func Describe(t testing.TB, top string) map[string]string {
	t.Helper()
	all := map[string]string{}
	var visit func(path string)
	visit = func(path string) {
		full := filepath.Join(top, path)
		info, err := os.Stat(full)
		require.NoError(t, err)
		all[path] = fmt.Sprint(info.Mode(), " ", info.ModTime().UnixNano())
		if !info.IsDir() {
			data, err := os.ReadFile(full)
			require.NoError(t, err)
			all[path] += fmt.Sprintf(" %x", sha256.Sum256(data))
			return
		}
		names, err := os.ReadDir(full)
		require.NoError(t, err)
		for _, name := range names {
			visit(filepath.Join(path, name.Name()))
		}
	}
	visit(".")
	return all
}

// RequireCopy requires that dest has all that src has and no more.
func RequireCopy(t testing.TB, src, dest string) {
	t.Helper()
	require.Equal(t, Describe(t, src), Describe(t, dest))
}

// Files lists what is below top, apart from folders. It is empty if top does not exist.
func Files(t testing.TB, top string) (paths []string) {
	t.Helper()
	err := filepath.Walk(top, func(path string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			paths = append(paths, path[len(top)+1:])
		}
		if os.IsNotExist(err) {
			return nil
		}
		return err
	})
	require.NoError(t, err)
	return paths
}

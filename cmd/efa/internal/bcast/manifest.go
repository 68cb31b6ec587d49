package bcast

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"io/fs"
	"iter"
	"math"
	"path/filepath"
	"slices"
)

// The limits of a source. The manifest is held whole, outside the bound on memory.
const (
	maxEntries      = 10_000_000
	maxManifestSize = 1<<30 - 1
)

// entry is a file or a folder.
type entry struct {
	// Path is below the top folder, which is ".". A lone file has its own name.
	Path string
	// Mode has only the permission bits and fs.ModeDir.
	Mode fs.FileMode
	Size int64
	// ModTime is in nanoseconds since 1970.
	ModTime int64
}

// manifest lists a source, with each folder before what it holds. The data is the files'
// bytes, end to end in that order.
type manifest struct {
	entries []entry
	// ends has the offset in the data at which each entry ends.
	ends []int64
}

func (m *manifest) add(e entry) {
	m.ends = append(m.ends, m.size()+e.Size)
	m.entries = append(m.entries, e)
}

func (m *manifest) size() int64 {
	if len(m.ends) == 0 {
		return 0
	}
	return m.ends[len(m.ends)-1]
}

func (m *manifest) isFolder() bool { return m.entries[0].Mode.IsDir() }

func (m *manifest) files() (count int) {
	for _, e := range m.entries {
		if !e.Mode.IsDir() {
			count++
		}
	}
	return count
}

// part is some bytes of one file.
type part struct {
	entry  int
	offset int64
	data   []byte
}

// parts cuts a range of the data at the ends of files.
func (m *manifest) parts(data []byte, offset int64) iter.Seq[part] {
	return func(yield func(part) bool) {
		for i, _ := slices.BinarySearch(m.ends, offset+1); len(data) > 0; i++ {
			rest := m.ends[i] - offset
			n := min(rest, int64(len(data)))
			if n > 0 && !yield(part{entry: i, offset: m.entries[i].Size - rest, data: data[:n]}) {
				return
			}
			data = data[n:]
			offset += n
		}
	}
}

func (m *manifest) encode() ([]byte, error) {
	var buf bytes.Buffer
	if err := gob.NewEncoder(&buf).Encode(m.entries); err != nil {
		return nil, err
	}
	if buf.Len() > maxManifestSize {
		return nil, fmt.Errorf("the list of files takes %d bytes, and the limit is %d; send the folders one at a time", buf.Len(), maxManifestSize)
	}
	return buf.Bytes(), nil
}

// decodeManifest checks that the files have size bytes in all, and that no name leads elsewhere.
func decodeManifest(encoded []byte, size int64) (*manifest, error) {
	var entries []entry
	if err := gob.NewDecoder(bytes.NewReader(encoded)).Decode(&entries); err != nil {
		return nil, fmt.Errorf("rank 0's list of files cannot be read: %w", err)
	}
	m := &manifest{}
	for i, e := range entries {
		if !e.isValid(i == 0) || e.Size > math.MaxInt64-m.size() || i > 0 && !m.isFolder() {
			return nil, fmt.Errorf("rank 0's list of files has a bad entry for %.200q", e.Path)
		}
		m.add(e)
	}
	if len(entries) == 0 || m.size() != size {
		return nil, fmt.Errorf("rank 0's list of files has %d bytes in %d entries, but %d bytes follow", m.size(), len(entries), size)
	}
	return m, nil
}

func (e entry) isValid(isTop bool) bool {
	switch {
	case e.Mode&^(fs.ModeDir|fs.ModePerm) != 0 || e.Size < 0 || e.Mode.IsDir() && e.Size > 0:
		return false
	case !filepath.IsLocal(e.Path) || filepath.Clean(e.Path) != e.Path:
		return false
	case isTop && e.Mode.IsDir():
		return e.Path == "."
	case isTop && filepath.Base(e.Path) != e.Path:
		return false
	}
	return e.Path != "."
}

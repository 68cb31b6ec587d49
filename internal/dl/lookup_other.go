//go:build !(linux && cgo && (amd64 || arm64))

package dl

// Lookup returns 0.
func (Library) Lookup(string) uintptr { return 0 }

package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"github.com/efa-go/verbs/gen/internal/cdecl"
	"github.com/efa-go/verbs/gen/internal/rules"
)

// The files that say which release is pinned. headers/fetch reads both.
const (
	versionPath   = "headers/VERSION"
	checksumsPath = "headers/SHA256SUMS"
)

// pinnedRules returns rdma-core's rules, held to the release that the module at root pins.
func pinnedRules(root string) (*rules.Table, error) {
	text, err := os.ReadFile(filepath.Join(root, versionPath))
	if err != nil {
		return nil, fmt.Errorf("%w; run the generator from the module's root", err)
	}
	table := rules.RDMACore
	if _, err := fmt.Sscanf(string(text), "%d.", &table.Release); err != nil {
		return nil, fmt.Errorf("%s holds %q, which is no release of rdma-core: restore it from git", versionPath, text)
	}
	return &table, nil
}

// addPin adds the files that pin the release under prefix.
func addPin(files map[string][]byte, prefix string, unit *cdecl.Unit) error {
	var sums []byte
	for _, header := range unit.Headers {
		path := "include/infiniband/" + header.Name
		text, err := os.ReadFile(filepath.Join(prefix, path))
		if err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(text), path)
	}
	files[checksumsPath] = sums
	files[versionPath] = fmt.Appendf(nil, "%d.%d\n", unit.Major, unit.Minor)
	return nil
}

// Command gen regenerates package verbs from rdma-core's headers, and prints
// what changed. Run it through go generate, from the module's root.
//
// RDMA_CORE names a release other than the pinned one, which headers/fetch
// installs. RDMA_CORE_PREFIX names an installed tree instead. headers/pin runs it with -pin.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

func main() {
	pin := flag.Bool("pin", false, "make the release the pinned one, once it generates")
	flag.Parse()
	if err := regenerate(*pin); err != nil {
		fmt.Fprintf(os.Stderr, "gen: %v\n", err)
		os.Exit(1)
	}
}

func regenerate(pin bool) error {
	table, err := pinnedRules(".")
	if err != nil {
		return err
	}
	prefix, err := input(os.Getenv("RDMA_CORE"), os.Getenv("RDMA_CORE_PREFIX"))
	if err != nil {
		return err
	}
	if pin {
		table.Release = 0 // every rule must match, even in a release before the pinned one
	}
	return generate(os.Stdout, ".", prefix, table, pin)
}

// input returns the tree to generate from.
func input(release, prefix string) (string, error) {
	release = strings.TrimSpace(release)
	prefix = strings.TrimSpace(prefix)
	if release != "" && prefix != "" {
		return "", errors.New("RDMA_CORE and RDMA_CORE_PREFIX are both set: keep one")
	}
	if prefix == "" {
		fetch := exec.Command("./headers/fetch", release)
		fetch.Stderr = os.Stderr
		out, err := fetch.Output()
		if err != nil {
			return "", fmt.Errorf("no headers to generate from: %w", err)
		}
		prefix = strings.TrimSpace(string(out))
	}
	return filepath.Abs(prefix)
}

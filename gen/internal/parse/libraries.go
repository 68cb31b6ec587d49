package parse

import (
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/efa-go/verbs/gen/internal/cdecl"
	"github.com/efa-go/verbs/internal/soname"
)

var libraryDirs = []string{"lib", "lib64", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"}

// readLibraries gives the unit its release, and each extern its symbol.
func readLibraries(prefix string, unit *cdecl.Unit) error {
	symbols := map[string]*cdecl.Symbol{}
	for _, library := range []string{"libefa", "libibverbs"} {
		path, err := findLibrary(prefix, library+".so.1")
		if err != nil {
			return err
		}
		if err := readSymbols(path, library, symbols); err != nil {
			return fmt.Errorf("reading the symbols of %q: %w", path, err)
		}
		unit.Major, unit.Minor, err = soname.Release(path)
		if err != nil {
			return err
		}
	}
	for _, fn := range unit.Funcs {
		if !fn.Inline {
			fn.Symbol = symbols[fn.Name]
		}
	}
	return nil
}

func findLibrary(prefix, file string) (string, error) {
	for _, dir := range libraryDirs {
		path := filepath.Join(prefix, dir, file)
		if _, err := os.Stat(path); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("no %s in %q under %q: symbol versions are read from the libraries, so name a tree that has them", file, libraryDirs, prefix)
}

// readSymbols adds each symbol that a library defines with a default version.
func readSymbols(path, library string, into map[string]*cdecl.Symbol) error {
	file, err := elf.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	symbols, err := file.DynamicSymbols()
	symbols = slices.DeleteFunc(symbols, func(s elf.Symbol) bool { return s.Section == elf.SHN_UNDEF || s.Version == "" })
	older := map[string][]string{}
	for _, s := range symbols {
		if s.VersionIndex.IsHidden() {
			older[s.Name] = append(older[s.Name], s.Version)
		}
	}
	for _, s := range symbols {
		if !s.VersionIndex.IsHidden() {
			into[s.Name] = &cdecl.Symbol{Library: library, Version: s.Version, Older: older[s.Name]}
		}
	}
	return err
}

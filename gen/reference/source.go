package main

import (
	"go/ast"
	"go/build"
	"go/doc"
	"go/parser"
	"go/token"
	"os"
	"path"
	"path/filepath"
	"slices"
)

// source is one package's documentation.
type source struct {
	fset *token.FileSet
	pkg  *doc.Package
}

// load reads a package as it builds on Linux with cgo, whatever the host is.
func load(root, dir string) (*source, error) {
	if _, err := os.Stat(filepath.Join(root, dir)); err != nil {
		return nil, err
	}
	target := build.Default
	target.GOOS = "linux"
	target.GOARCH = "amd64"
	target.CgoEnabled = true
	target.BuildTags = nil
	listed, err := target.ImportDir(filepath.Join(root, dir), 0)
	if err != nil {
		return nil, err
	}
	src := &source{fset: token.NewFileSet()}
	var files []*ast.File
	for _, name := range slices.Concat(listed.GoFiles, listed.CgoFiles, listed.TestGoFiles, listed.XTestGoFiles) {
		file, err := parser.ParseFile(src.fset, filepath.Join(listed.Dir, name), nil, parser.ParseComments)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	src.pkg, err = doc.NewFromFiles(src.fset, files, path.Join(module, dir))
	return src, err
}

package main

import (
	"errors"
	"go/ast"
	"go/build"
	"go/doc"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path"
	"path/filepath"
	"slices"
)

// source is one package's documentation.
type source struct {
	fset  *token.FileSet
	pkg   *doc.Package
	tests testCode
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
	src.tests = testCode{uses: map[*ast.Ident]types.Object{}, decls: map[types.Object][]ast.Decl{}}
	library, libraryErr := src.parse(listed.Dir, slices.Concat(listed.GoFiles, listed.CgoFiles))
	inside, insideErr := src.parse(listed.Dir, listed.TestGoFiles)
	outside, outsideErr := src.parse(listed.Dir, listed.XTestGoFiles)
	if err := errors.Join(libraryErr, insideErr, outsideErr); err != nil {
		return nil, err
	}
	src.tests.add(src.fset, inside)
	src.tests.add(src.fset, outside)
	files := slices.Concat(library, inside, outside)
	src.pkg, err = doc.NewFromFiles(src.fset, files, path.Join(module, dir))
	return src, err
}

func (s *source) parse(dir string, names []string) (files []*ast.File, err error) {
	for _, name := range names {
		file, err := parser.ParseFile(s.fset, filepath.Join(dir, name), nil, parser.ParseComments)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	return files, nil
}

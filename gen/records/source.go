package main

import (
	"errors"
	"fmt"
	"go/ast"
	"go/format"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
)

// generator holds the files of one run, and its errors.
type generator struct {
	root  string
	files map[string][]byte // by their paths from root
	err   error
}

func (g *generator) fail(err error) { g.err = errors.Join(g.err, err) }

// addGo adds a Go file, from all that follows its banner.
func (g *generator) addGo(path, source string) {
	text, err := format.Source([]byte(banner + source))
	if err != nil && g.err == nil {
		g.fail(fmt.Errorf("printing %s: %w", path, err))
	}
	g.files[path] = text
}

// Import implements types.Importer for the packages whose types and constants a record may use.
func (g *generator) Import(importPath string) (*types.Package, error) {
	if importPath != module && importPath != module+"/internal/work" {
		return nil, errors.ErrUnsupported
	}
	return g.load(path.Join(".", strings.TrimPrefix(importPath, module))), nil
}

// load returns the declarations of the package in a folder, with this run's files in place of
// those on disk. What depends on other packages has an invalid type.
func (g *generator) load(dir string) *types.Package {
	root := os.DirFS(g.root)
	paths, _ := fs.Glob(root, path.Join(dir, "*.go")) // the pattern is well formed
	for generated := range g.files {
		if path.Dir(generated) == dir && !slices.Contains(paths, generated) {
			paths = append(paths, generated)
		}
	}
	fset := token.NewFileSet()
	var files []*ast.File
	for _, name := range paths {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		text, fresh := g.files[name]
		if !fresh {
			var err error
			text, err = fs.ReadFile(root, name)
			g.fail(err)
		}
		file, err := parser.ParseFile(fset, name, text, parser.SkipObjectResolution)
		g.fail(err)
		files = append(files, file)
	}
	config := types.Config{Importer: g, IgnoreFuncBodies: true, Error: func(error) {}}
	pkg, _ := config.Check(path.Join(module, dir), fset, files, nil)
	return pkg
}

// fields returns the fields of a struct that take up room.
func (g *generator) fields(pkg *types.Package, name string) (fields []*types.Var) {
	var record *types.Struct
	if object := pkg.Scope().Lookup(name); object != nil {
		record, _ = object.Type().Underlying().(*types.Struct)
	}
	if record == nil {
		g.fail(fmt.Errorf("%s has no struct %s: correct the lists in gen/records", pkg.Path(), name))
		return nil
	}
	for field := range record.Fields() {
		if field.Name() != "_" { // a marker; if it took up room, the checks of the layout would fail
			fields = append(fields, field)
		}
	}
	return fields
}

func (g *generator) refuse(record string, field *types.Var) {
	g.fail(fmt.Errorf("the field %s.%s cannot be mirrored: use integers, bools, pointers, slices, arrays, "+
		"and structs that the lists in gen/records name before %[1]s", record, field.Name()))
}

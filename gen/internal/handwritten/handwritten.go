// Package handwritten lists what package verbs declares outside its generated files.
package handwritten

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"strings"
)

// Signature holds a function's types, spelled as in source.
type Signature struct{ Params, Results []string }

// Names holds the top-level names, and methods as "Type.Method". Only functions have a signature.
type Names map[string]*Signature

// Read lists the package in a folder, for all platforms at once.
func Read(dir string) (Names, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	names := Names{}
	for _, entry := range entries {
		if !IsSource(entry.Name()) {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(dir, entry.Name()), nil, parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
		ast.Inspect(file, names.add)
	}
	return names, nil
}

// IsSource reports whether a file name is that of hand-written Go other than a test.
func IsSource(file string) bool {
	return strings.HasSuffix(file, ".go") && !strings.HasSuffix(file, "_test.go") &&
		!strings.HasPrefix(file, "zz_generated_") && !strings.HasPrefix(file, ".")
}

// add notes what a node declares, and reports whether its children may declare more.
func (names Names) add(node ast.Node) bool {
	switch node := node.(type) {
	case *ast.File, *ast.GenDecl:
		return true
	case *ast.TypeSpec:
		names[node.Name.Name] = nil
	case *ast.ValueSpec:
		for _, name := range node.Names {
			names[name.Name] = nil
		}
	case *ast.FuncDecl:
		name := node.Name.Name
		for _, receiver := range typesOf(node.Recv) {
			name = strings.TrimPrefix(receiver, "*") + "." + name
		}
		names[name] = &Signature{Params: typesOf(node.Type.Params), Results: typesOf(node.Type.Results)}
	}
	return false
}

func typesOf(fields *ast.FieldList) (list []string) {
	if fields == nil {
		return nil
	}
	for _, field := range fields.List {
		for range max(1, len(field.Names)) {
			list = append(list, types.ExprString(field.Type))
		}
	}
	return list
}

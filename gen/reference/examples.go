package main

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/doc"
	"go/printer"
	"go/token"
	"go/types"
	"maps"
	"slices"
	"strings"
)

const helpersTitle = "Helpers of the examples"

// testCode is the top-level declarations of a package's test files, which its examples may use.
type testCode struct {
	uses map[*ast.Ident]types.Object
	// decls holds the declaration of each name, and with a type those of its methods.
	decls    map[types.Object][]ast.Decl
	comments []*ast.CommentGroup
}

// add reads the test files of one package.
func (c *testCode) add(fset *token.FileSet, files []*ast.File) {
	info := &types.Info{Uses: c.uses}
	// No import resolves, and none needs to: only the files' own names matter.
	config := types.Config{Error: func(error) {}}
	pkg, _ := config.Check("test", fset, files, info)
	for _, file := range files {
		c.comments = append(c.comments, file.Comments...)
		for _, decl := range file.Decls {
			for _, name := range owners(decl) {
				object := pkg.Scope().Lookup(name)
				c.decls[object] = append(c.decls[object], decl)
			}
		}
	}
	delete(c.decls, nil)
}

// owners returns the names that a declaration declares, or for a method its receiver's type.
func owners(decl ast.Decl) (names []string) {
	switch decl := decl.(type) {
	case *ast.FuncDecl:
		if decl.Recv != nil {
			return []string{receiverName(types.ExprString(decl.Recv.List[0].Type))}
		}
		return []string{decl.Name.Name}
	case *ast.GenDecl:
		for _, spec := range decl.Specs {
			switch spec := spec.(type) {
			case *ast.TypeSpec:
				names = append(names, spec.Name.Name)
			case *ast.ValueSpec:
				for _, name := range spec.Names {
					names = append(names, name.Name)
				}
			}
		}
	}
	return names
}

// receiverName returns T for a receiver of the type *T[E].
func receiverName(spelled string) string {
	name, _, _ := strings.Cut(strings.TrimPrefix(spelled, "*"), "[")
	return name
}

// collect adds to a set the declarations that some code uses, directly or not, and reports whether it uses any.
func (c *testCode) collect(code ast.Node, into map[ast.Decl]bool) (found bool) {
	for node := range ast.Preorder(code) {
		id, ok := node.(*ast.Ident)
		if !ok {
			continue
		}
		for _, decl := range c.decls[c.uses[id]] {
			found = true
			if !into[decl] {
				into[decl] = true
				c.collect(decl, into)
			}
		}
	}
	return found
}

func (p *page) examples(examples []*doc.Example) {
	for _, ex := range examples {
		fmt.Fprintf(p, "**%s**", strings.TrimSpace("Example "+ex.Suffix))
		body, isBody := ex.Code.(*ast.BlockStmt) // or else it is a whole file
		if isBody && p.tests.collect(body, p.helpers) {
			fmt.Fprintf(p, ", with [these helpers](#%s)", slug(helpersTitle))
		}
		p.WriteString("\n\n")
		p.prose(ex.Doc)
		text := p.gofmt(&printer.CommentedNode{Node: ex.Code, Comments: ex.Comments})
		if isBody {
			text = strings.TrimSpace(strings.ReplaceAll(text[1:len(text)-1], "\n\t", "\n"))
		}
		p.fence(text)
	}
}

// exampleHelpers prints what the page's examples use besides the package.
func (p *page) exampleHelpers() {
	if len(p.helpers) == 0 {
		return
	}
	var texts []string
	inOrder := func(a, b ast.Decl) int { return cmp.Compare(a.Pos(), b.Pos()) }
	for _, decl := range slices.SortedFunc(maps.Keys(p.helpers), inOrder) {
		texts = append(texts, strings.TrimSpace(p.gofmt(&printer.CommentedNode{Node: decl, Comments: p.tests.comments})))
	}
	fmt.Fprintf(p, "## %s\n\nThese are not part of the package. Copy them with an example.\n\n", helpersTitle)
	p.fence(strings.Join(texts, "\n\n"))
}

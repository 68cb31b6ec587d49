package efa_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/internal/test/efatest"
)

func readText(t *testing.T, path string) string { return string(efatest.Must(os.ReadFile(path))(t)) }

func TestTheGuidesSnippetsComeFromExamples(t *testing.T) {
	efatest.RequireSnippets(t, "../docs/guide.md", "example_test.go", "../helpers/example_test.go", "../cuda/example_test.go")
}

// Readers copy the examples, and with a fixed qkey a restarted peer takes its predecessor's messages.
func TestNoExampleHasAFixedQKey(t *testing.T) {
	shown := regexp.MustCompile(`\.md$|/examples/.*\.go$|(example|docs)_test\.go$`)
	fixed := regexp.MustCompile(`(?i)qkey *(:|:?=) *\d\w*`)
	var found []string
	require.NoError(t, filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != ".." && strings.IndexAny(entry.Name(), "._") == 0:
			return fs.SkipDir
		case shown.MatchString(path):
			for _, text := range fixed.FindAllString(readText(t, path), -1) {
				found = append(found, path+": "+text)
			}
		}
		return nil
	}))
	require.Empty(t, found)
}

// declaredNames lists what a package exports, as "efa.Open", and "QP.Close" for a method or a field.
func declaredNames(t *testing.T, pkg string, names map[string]bool) {
	for _, path := range efatest.Must(filepath.Glob("../" + pkg + "/*.go"))(t) {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		ast.Inspect(efatest.Must(parser.ParseFile(token.NewFileSet(), path, nil, 0))(t), func(node ast.Node) bool {
			add := func(owner string, idents ...*ast.Ident) {
				for _, ident := range idents {
					names[owner+"."+ident.Name] = true
				}
			}
			switch node := node.(type) {
			case *ast.FuncDecl:
				owner := pkg
				if node.Recv != nil {
					owner = strings.TrimPrefix(types.ExprString(node.Recv.List[0].Type), "*")
				}
				add(owner, node.Name)
				return false
			case *ast.ValueSpec:
				add(pkg, node.Names...)
			case *ast.TypeSpec:
				add(pkg, node.Name)
				if fields, ok := node.Type.(*ast.StructType); ok {
					for _, field := range fields.Fields.List {
						add(node.Name.Name, field.Names...)
					}
				}
			}
			return true
		})
	}
}

func TestTheDocsNameOnlyWhatExists(t *testing.T) {
	names := map[string]bool{}
	for _, pkg := range []string{"efa", "helpers", "cuda"} {
		declaredNames(t, pkg, names)
	}
	// The pages write no Python name in this form.
	qualified := regexp.MustCompile("`((?:efa|helpers|cuda)\\.[A-Z]\\w*|[A-Z]\\w+\\.[A-Z]\\w*)")
	for _, page := range []string{"guide.md", "from-python.md"} {
		found := qualified.FindAllStringSubmatch(readText(t, "../docs/"+page), -1)
		require.NotEmpty(t, found)
		for _, name := range found {
			require.True(t, names[name[1]], "%s names %s", page, name[1])
		}
	}
}

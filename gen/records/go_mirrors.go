package main

import (
	"fmt"
	"go/token"
	"go/types"
	"strings"

	"github.com/efa-go/verbs/gen/internal/naming"
)

const staleComment = "// These fail to compile if a mirror is stale: run go generate ./internal/work.\n"

func (g *generator) mirrorInEFA() {
	verbs := g.load(".")
	source := "package efa\n"
	for _, m := range efaMirrors {
		source += fmt.Sprintf("\n// %s %s\n%s", m.name, efaDocs[m.name], g.goStruct(verbs, m, nil))
	}
	g.addGo("efa/zz_generated_records.go", source)
}

func (g *generator) mirrorInWork() {
	efa := g.load("efa")
	var source, checks strings.Builder
	for i, m := range workMirrors {
		fmt.Fprintf(&source, "\n// %s has the layout of efa.%s.\n%s", m.name, m.source, g.goStruct(efa, m, workMirrors[:i]))
		checks.WriteString(layoutChecks(m.source, "work."+m.name, g.fields(efa, m.source), exported))
	}
	g.addGo("internal/work/zz_generated_mirrors.go", fmt.Sprintf("package work\n\nimport %q\n%s", module, &source))
	g.addGo("efa/zz_generated_layout.go", "package efa\n\n"+checksSource(checks.String()))
}

func exported(name string) string {
	if token.IsExported(name) {
		return name
	}
	return naming.Exported(name)
}

// goStruct declares a mirror, whose fields may be of the earlier ones.
func (g *generator) goStruct(pkg *types.Package, m mirror, earlier []mirror) string {
	text := "type " + m.name + " struct {\n"
	for _, field := range g.fields(pkg, m.source) {
		spelled, ok := goType(field.Type(), earlier)
		if !ok {
			g.refuse(m.source, field)
		}
		text += exported(field.Name()) + " " + spelled + "\n"
	}
	return text + "}\n"
}

// goType spells a type with the layout of t. Pointers become integers, which nothing below
// package efa may follow.
func goType(t types.Type, earlier []mirror) (spelled string, ok bool) {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		if _, isInteger := t.Underlying().(*types.Basic); isInteger && t.Obj().Pkg().Path() == module {
			return "verbs." + t.Obj().Name(), true
		}
		for _, m := range earlier {
			if m.source == t.Obj().Name() && t.Obj().Pkg().Path() != module {
				return m.name, true
			}
		}
		return goType(t.Underlying(), earlier)
	case *types.Array:
		element, ok := goType(t.Elem(), earlier)
		return fmt.Sprintf("[%d]%s", t.Len(), element), ok
	case *types.Pointer:
		return "uintptr", true
	case *types.Slice:
		return "[3]uintptr", true
	case *types.Basic:
		return t.Name(), t.Info()&(types.IsInteger|types.IsBoolean) != 0
	default:
		return "", false
	}
}

// layoutChecks returns declarations that compile only if two structs have the same size and
// offsets. rename gives the mirror's name for a field.
func layoutChecks(record, mirror string, fields []*types.Var, rename func(string) string) string {
	text := fmt.Sprintf("\n_ [unsafe.Sizeof(%s{})]byte = [unsafe.Sizeof(%s{})]byte{}\n", record, mirror)
	for _, field := range fields {
		for _, fact := range []string{"Offsetof", "Sizeof"} {
			text += fmt.Sprintf("_ [unsafe.%s(%s{}.%s)]byte = [unsafe.%[1]s(%[4]s{}.%s)]byte{}\n", fact, record, field.Name(), mirror, rename(field.Name()))
		}
	}
	return text
}

func checksSource(checks string) string {
	return fmt.Sprintf("import (\n\"unsafe\"\n\n%q\n)\n\n%svar (%s)\n", module+"/internal/work", staleComment, checks)
}

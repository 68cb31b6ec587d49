package main

import (
	"fmt"
	"go/types"
	"slices"
	"strings"
)

const cPreamble = `// The records of internal/work, as C sees them. Fields and constants keep their Go names.

#pragma once

#include <stdbool.h>
#include <stdint.h>
`

const cgoPreamble = `//go:build linux && cgo && (amd64 || arm64)

package hand

// #include "zz_generated_records.h"
import "C"

`

func (g *generator) mirrorInC() {
	work := g.load("internal/work")
	header := banner + cPreamble
	for _, name := range cEnums {
		header += cEnum(work, name)
	}
	var names []string
	for _, m := range workMirrors {
		names = append(names, m.name)
	}
	names = append(names, cRecords...)
	checks := ""
	for i, name := range names {
		fields := g.fields(work, name)
		header += g.cStruct(name, fields, names[:i])
		checks += layoutChecks("work."+name, "C.struct_"+cTag(name), fields, func(field string) string { return field })
	}
	for _, name := range cEnums {
		for _, c := range constantsOf(work, name) {
			checks += fmt.Sprintf("_ [work.%s]byte = [C.%[1]s]byte{}\n", c.Name())
		}
	}
	g.files["hand/zz_generated_records.h"] = []byte(header)
	g.addGo("hand/zz_generated_layout.go", cgoPreamble+checksSource(checks))
}

func cTag(name string) string { return "hand_" + strings.ToLower(name) }

func constantsOf(pkg *types.Package, typeName string) (constants []*types.Const) {
	for _, name := range pkg.Scope().Names() {
		if c, ok := pkg.Scope().Lookup(name).(*types.Const); ok && c.Type().String() == pkg.Path()+"."+typeName {
			constants = append(constants, c)
		}
	}
	return constants
}

func cEnum(pkg *types.Package, name string) string {
	text := "\nenum " + cTag(name) + " {\n"
	for _, c := range constantsOf(pkg, name) {
		text += fmt.Sprintf("\t%s = %v,\n", c.Name(), c.Val())
	}
	return text + "};\n"
}

func (g *generator) cStruct(name string, fields []*types.Var, earlier []string) string {
	text := "\nstruct " + cTag(name) + " {\n"
	for _, field := range fields {
		declaration, ok := cDeclaration(field.Type(), field.Name(), earlier)
		if !ok {
			g.refuse(name, field)
		}
		text += "\t" + declaration + ";\n"
	}
	return text + "};\n"
}

// cDeclaration declares name as a t, which may be one of the earlier structs.
func cDeclaration(t types.Type, name string, earlier []string) (declaration string, ok bool) {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		if slices.Contains(earlier, t.Obj().Name()) && t.Obj().Pkg().Path() != module {
			return "struct " + cTag(t.Obj().Name()) + " " + name, true
		}
		return cDeclaration(t.Underlying(), name, earlier)
	case *types.Array:
		return cDeclaration(t.Elem(), fmt.Sprintf("%s[%d]", name, t.Len()), earlier)
	case *types.Basic:
		return cInteger(t) + " " + name, t.Info()&(types.IsInteger|types.IsBoolean) != 0
	default:
		return "", false
	}
}

func cInteger(t *types.Basic) string {
	switch t.Kind() {
	case types.Bool:
		return "bool"
	case types.Int:
		return "intptr_t"
	case types.Uint:
		return "uintptr_t"
	default:
		return types.Typ[t.Kind()].Name() + "_t" // uint8, and not byte
	}
}

//go:build linux && (amd64 || arm64)

package main

import (
	"fmt"
	"strings"

	"github.com/efa-go/verbs/gen/internal/api"
	"github.com/efa-go/verbs/gen/internal/cdecl"
	"github.com/efa-go/verbs/gen/internal/emit"
	"github.com/efa-go/verbs/gen/internal/rules"
)

// recorders is the generated part of testdata/world.c. It takes names and
// prototypes from the parser, and gcc holds them to the real headers. It takes
// nothing from the parser's reading of the inlines' bodies.
type recorders struct {
	strings.Builder
	versions map[string]string // of what the library exports
}

func (r *recorders) printf(format string, args ...any) { fmt.Fprintf(r, format+"\n", args...) }

func newRecorders(p *api.Package) *recorders {
	r := &recorders{versions: map[string]string{"reset": "WORLD", "finish": "WORLD", "scenario_name": "WORLD"}}
	r.objects(p.C.Records)
	r.links(p.C.Records)
	for _, fn := range p.Funcs {
		if fn.Symbol != nil {
			r.recorder("record_"+fn.C.Name, fn.C.Name, fn.C.Result, fn.C.Params)
			r.printf("extern __typeof__(%s) %[1]s __attribute__((alias(\"record_%[1]s\")));", fn.C.Name)
			r.versions[fn.C.Name] = fn.Symbol.Version
		}
		r.caller(fn.C)
	}
	return r
}

// objects declares one object of each record, and world.TAG to point at it.
func (r *recorders) objects(records []*cdecl.Record) {
	var storage, pointers, addresses string
	for _, rec := range records {
		address := "&storage." + rec.Name
		switch {
		case rec.Opaque:
			storage += fmt.Sprintf("long %s;\n", rec.Name)
		case rec.Name == "ibv_context":
			address = "&storage.verbs_context.context"
		case rec.Name == "ibv_context_ops":
			address = "&storage.verbs_context.context.ops"
		default:
			storage += fmt.Sprintf("%s %s %[2]s;\n", rec.Keyword(), rec.Name)
		}
		pointers += fmt.Sprintf("%s %s *%[2]s;\n", rec.Keyword(), rec.Name)
		addresses += "(void *)" + address + ",\n"
	}
	r.printf("static struct {\n%s} storage;\nstatic struct {\n%s} world = {\n%s};", storage, pointers, addresses)
}

// links points each object at the others, and each slot at a recorder of its own.
func (r *recorders) links(records []*cdecl.Record) {
	var links, slots string
	for _, rec := range records {
		for _, f := range rec.Fields {
			field := fmt.Sprintf("world.%s->%s", rec.Name, f.Name)
			if f.Type.IsFuncPtr() {
				name := "slot_" + rec.Name + "_" + f.Name
				r.recorder(name, rec.Name+"."+f.Name, f.Type.Elem.Elem, f.Type.Elem.Params)
				slots += fmt.Sprintf("%s = (__typeof__(%[1]s))%s;\n", field, name)
			} else if target := object(f.Type); target != "" {
				links += fmt.Sprintf("%s = %s;\n", field, target)
			}
		}
	}
	r.printf("static void link_objects(void) {\n%s}\nstatic void fill_slots(void) {\n%s}", links, slots)
}

// object returns the object that a pointer of type t should point at, if there is one.
func object(t *cdecl.Type) string {
	if t.Kind == cdecl.Pointer && t.Elem.Kind == cdecl.RecordRef {
		return "world." + t.Elem.Record.Name
	}
	return ""
}

func (r *recorders) recorder(name, label string, result *cdecl.Type, params []cdecl.Param) {
	r.printf("static %s {\nnote(\"%s(\");", emit.CDeclaration(&cdecl.Type{Kind: cdecl.Function, Elem: result, Params: params}, name), label)
	for _, p := range params {
		r.printf("note(\"%%lx \", (unsigned long)%s);", p.Name)
	}
	r.printf("note(\") \");\nerrno = EACCES;")
	switch {
	case object(result) != "":
		r.printf("return outcome ? NULL : %s;", object(result))
	case result.Kind == cdecl.Pointer:
		r.printf("return outcome ? NULL : (void *)%q;", label)
	case result.Kind != cdecl.Void:
		r.printf("return outcome;")
	}
	r.printf("}")
}

// caller defines argument_NAME, which gives both sides the same arguments, and call_NAME.
func (r *recorders) caller(fn *cdecl.Func) {
	var words, args []string
	for i, p := range fn.Params {
		word := fmt.Sprintf("base + %d", i)
		switch {
		case object(p.Type) != "":
			word = object(p.Type)
		case p.Type.Kind == cdecl.Pointer:
			word = fmt.Sprintf("scratch[%d]", i)
		case p.Type.Kind == cdecl.EnumRef, p.Name == rules.RDMACore.Hand[fn.Name].Drop:
			word = fmt.Sprint(i + 2)
		}
		words = append(words, "(uintptr_t)("+word+")")
		args = append(args, fmt.Sprintf("(%s)argument_%s(%d)", emit.CDeclaration(p.Type, ""), fn.Name, i))
	}
	r.printf("uintptr_t argument_%s(int i) { return (uintptr_t[]){%s}[i]; }", fn.Name, strings.Join(append(words, "0"), ", "))
	call := fmt.Sprintf("(%s)(%s)", fn.Name, strings.Join(args, ", "))
	if fn.Result.Kind == cdecl.Void {
		call += ", 0"
	}
	r.printf("intptr_t call_%s(void) { return (intptr_t)(%s); }", fn.Name, call)
	r.versions["argument_"+fn.Name] = "WORLD"
	r.versions["call_"+fn.Name] = "WORLD"
}

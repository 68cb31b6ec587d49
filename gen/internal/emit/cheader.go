package emit

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/efa-go/verbs/gen/internal/api"
	"github.com/efa-go/verbs/gen/internal/cdecl"
)

const cPreamble = `// ` + banner + `

// The values, layouts and slots of the verbs, for C that must build where
// rdma-core's headers are not installed. The forwarders check nothing.

#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <time.h>

`

// cHeader prints the header that package hand's C includes.
func cHeader(p *api.Package) []byte {
	u := p.C
	out := bytes.NewBufferString(cPreamble)
	if slices.ContainsFunc(u.Records, func(r *cdecl.Record) bool { return r.Borrowed }) {
		out.WriteString("#include <netinet/in.h>\n#include <sys/socket.h>\n\n")
	}
	for _, c := range u.Constants {
		fmt.Fprintf(out, "#define %s %s\n", c.Name, cValue(c))
	}
	for _, e := range u.Enums {
		fmt.Fprintf(out, "\n%s {\n", strings.TrimSpace("enum "+e.Name))
		for _, m := range e.Members {
			fmt.Fprintf(out, "\t%s = %s,\n", m.Name, cValue(m))
		}
		out.WriteString("};\n")
	}
	out.WriteString("\n")
	for _, r := range u.Records {
		fmt.Fprintf(out, "%s %s;\n", r.Keyword(), r.Name)
	}
	for _, r := range u.Records {
		if !r.Opaque && !r.Borrowed && !p.Excludes(r.Name) {
			fmt.Fprintf(out, "\n%s %s %s;\n", r.Keyword(), r.Name, cFields(r))
		}
	}
	for _, fn := range p.Funcs {
		if fn.Slot != nil && !fn.Slot.Extended {
			out.WriteString(cForwarder(fn.C))
		}
	}
	return out.Bytes()
}

func cValue(c cdecl.Constant) string {
	switch {
	case c.Pointer:
		return fmt.Sprintf("((void *)%d)", int64(c.Value))
	case c.Negative:
		return fmt.Sprintf("(%d)", int64(c.Value))
	default:
		return fmt.Sprintf("%#x", c.Value)
	}
}

func cFields(r *cdecl.Record) string {
	var fields strings.Builder
	for _, f := range r.Fields {
		fields.WriteString("\n" + CDeclaration(f.Type, f.Name))
		if f.BitField {
			fmt.Fprintf(&fields, " : %d", f.Width)
		}
		fields.WriteString(";")
	}
	return "{" + strings.ReplaceAll(fields.String(), "\n", "\n\t") + "\n}"
}

// CDeclaration declares name, which may be empty, as a t.
func CDeclaration(t *cdecl.Type, name string) string {
	switch t.Kind {
	case cdecl.Pointer:
		if t.Elem.Kind == cdecl.Function || t.Elem.Kind == cdecl.Array {
			return CDeclaration(t.Elem, "(*"+name+")")
		}
		return CDeclaration(t.Elem, "*"+name)
	case cdecl.Array:
		if t.Unsized {
			return CDeclaration(t.Elem, name+"[]")
		}
		return CDeclaration(t.Elem, fmt.Sprintf("%s[%d]", name, t.Len))
	case cdecl.Function:
		return CDeclaration(t.Elem, name+cParams(t.Params))
	}
	if t.Const {
		return strings.TrimSpace("const " + cBase(t) + " " + name)
	}
	return strings.TrimSpace(cBase(t) + " " + name)
}

func cBase(t *cdecl.Type) string {
	switch {
	case t.Kind == cdecl.Void:
		return "void"
	case t.Kind == cdecl.Bool:
		return "bool"
	case t.Kind == cdecl.Char:
		return "char"
	case t.Kind == cdecl.EnumRef:
		return "enum " + t.Name
	case t.Kind == cdecl.RecordRef && t.Record.Name == "":
		return t.Record.Keyword() + " " + cFields(t.Record)
	case t.Kind == cdecl.RecordRef:
		return t.Record.Keyword() + " " + t.Record.Name
	case t.Name != "":
		return t.Name
	default:
		return api.Integer(t.Size, t.Signed) + "_t"
	}
}

func cParams(params []cdecl.Param) string {
	if len(params) == 0 {
		return "(void)"
	}
	list := make([]string, len(params))
	for i, p := range params {
		list[i] = CDeclaration(p.Type, p.Name)
	}
	return "(" + strings.Join(list, ", ") + ")"
}

func cForwarder(fn *cdecl.Func) string {
	args := make([]string, len(fn.Forward.Args))
	for i, arg := range fn.Forward.Args {
		args[i] = arg.Param
		if arg.SizeOf {
			args[i] = "sizeof(*" + arg.Param + ")"
		}
	}
	call := fmt.Sprintf("%s(%s)", fn.Forward.Callee, strings.Join(args, ", "))
	if fn.Result.Kind != cdecl.Void {
		call = "return " + call
	}
	return fmt.Sprintf("\nstatic inline %s { %s; }\n", CDeclaration(fn.Result, fn.Name+cParams(fn.Params)), call)
}

package manifest

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/efa-go/verbs/gen/internal/api"
)

// Of lists a package.
func Of(p *api.Package) Manifest {
	m := Manifest{Release: fmt.Sprintf("%d.%d", p.C.Major, p.C.Minor)}
	for _, c := range p.Constants {
		m.addConstant(c, "= "+c.Literal(false))
	}
	for _, e := range p.Enums {
		m.addEnum(e)
	}
	for _, s := range p.Structs {
		m.addStruct(s)
	}
	for _, fn := range p.Funcs {
		m.addFunc(fn)
	}
	for _, macro := range p.Macros {
		m.add(Macro, macro.C.Name, macro.Via, "", byHand)
	}
	for _, x := range p.Excluded {
		m.add(Excluded, x.C.Name, "", "", x.Reason)
	}
	for _, a := range p.Aliases {
		m.add(Alias, enumName(a.Enum), "efa."+a.Name, a.Enum.Name, "")
		for _, member := range a.Members {
			m.add(Alias, member.Of.C.Name, "efa."+member.Name, member.Of.Name, "")
		}
	}
	return m
}

func (m *Manifest) add(kind Kind, c, goName, contract, note string) {
	m.Entries = append(m.Entries, Entry{kind, c, goName, contract, note})
}

func (m *Manifest) addConstant(c api.Constant, contract string) {
	kind := Enumerator
	if c.Macro {
		kind = Constant
	}
	m.add(kind, c.C.Name, c.Name, contract, "")
}

func enumName(e *api.Enum) string { return cmp.Or(e.C.Name, e.Prefix+"*") }

func (m *Manifest) addEnum(e *api.Enum) {
	contract := api.Integer(e.Size, e.Signed)
	if e.Flags {
		contract += " flags"
	}
	m.add(Enum, enumName(e), e.Name, contract, "")
	for _, c := range e.Members {
		m.addConstant(c, fmt.Sprintf("%s = %s, printed %s", e.Name, c.Literal(e.Flags), c.Text))
	}
}

func (m *Manifest) addStruct(s *api.Struct) {
	if s.C.Opaque {
		m.add(Opaque, s.CPath, s.Name, "", "")
		return
	}
	m.add(Kind(s.C.Keyword()), s.CPath, s.Name, "", fmt.Sprint(s.Size, " bytes"))
	addMember := func(kind Kind, f api.Field) {
		if s.CPath == api.ExtendedContext { // it grows at its front, so count from its end
			f.Offset -= s.Size
		}
		c := strings.TrimSuffix(s.CPath+"."+f.CName, ".")
		m.add(kind, c, s.Name+"."+f.Name, fmt.Sprintf("%s at %d", f.Type, f.Offset), "")
		if f.AsString != "" {
			m.add(Method, c, s.Name+"."+f.AsString, "string", "")
		}
		if f.HostOrder != "" {
			m.add(Method, c, s.Name+"."+f.HostOrder, f.Type, "and Set"+f.HostOrder)
		}
	}
	for _, f := range s.Fields {
		switch {
		case f.Name == "_":
		case f.CName == "":
			addMember(Storage, f)
		default:
			addMember(Field, f)
		}
	}
	for _, a := range s.Accessors {
		addMember(Member, a.Field)
	}
	for _, a := range s.Arrays {
		a.Type = "[]" + a.Type
		addMember(Array, a)
	}
	for _, b := range s.BitFields {
		m.add(BitField, s.CPath+"."+b.CName, s.Name+"."+b.Name, fmt.Sprintf("%s of %d bits at bit %d", b.Type, b.Width, b.Bit), "")
	}
}

func (m *Manifest) addFunc(fn *api.Func) {
	kind := Inline
	note := callsPrefix + fn.Target()
	switch {
	case !fn.C.Inline:
		kind = Extern
		note = fn.Target()
	case fn.Hand != "":
		note = byHand
	}
	if fn.Since > 0 {
		note += fmt.Sprint(", from rdma-core ", fn.Since)
	}
	m.add(kind, fn.C.Name, fn.Name, Signature(fn), note)
}

// Signature returns a function's contract.
func Signature(fn *api.Func) string {
	types := make([]string, len(fn.Params))
	for i, p := range fn.Params {
		types[i] = p.Type
	}
	return fmt.Sprintf("func(%s) %s", strings.Join(types, ", "), fn.ResultList())
}

package bind

import (
	"fmt"
	"path"
	"regexp"

	"github.com/efa-go/verbs/gen/internal/api"
	"github.com/efa-go/verbs/gen/internal/cdecl"
	"github.com/efa-go/verbs/gen/internal/naming"
	"github.com/efa-go/verbs/gen/internal/rules"
)

// use is a place where a type appears.
type use struct {
	cdecl.Decl        // named "record.field" or "function.param"
	nested     string // the Go name for a record defined in place
	inMemory   bool   // its size matters, unlike an argument's
}

func useOf(owner cdecl.Decl, member string) use {
	owner.Name += "." + member
	return use{Decl: owner}
}

// enumLike matches the names that upstream gives to integers whose values an enum names.
var enumLike = regexp.MustCompile(`[._](flags?\d?|mask|caps|ops|hints|access|type|validity)(\.return)?$`)

// goType returns the Go type of a field, a parameter or a result.
func (b *binder) goType(t *cdecl.Type, at use) string {
	answered := false
	for _, pattern := range sortedKeys(b.rules.Typed) {
		if ok, _ := path.Match(pattern, at.Name); !ok {
			continue
		}
		if typed := b.typeByRule(t, b.rules.Typed[pattern], at); typed != "" {
			b.matched[ruleID{"Typed", pattern}] = true
			return typed
		}
		b.misfits[pattern] = at.Name
		answered = true
	}
	if !answered && t.Kind == cdecl.Integer && enumLike.MatchString(at.Name) {
		b.ask(Question{At: at.Decl, Section: "Typed", Key: at.Name, Proposal: rules.Integer})
	}
	return b.plainType(t, at)
}

// typeByRule returns the Go type that a value of Typed gives to t, or "" if the two do not go together.
func (b *binder) typeByRule(t *cdecl.Type, target string, at use) string {
	switch {
	case t.Kind == cdecl.Pointer && target == rules.Address:
		return "uintptr"
	case t.Kind == cdecl.Integer && target == rules.Integer:
		return b.plainType(t, at)
	case t.Kind == cdecl.Integer && b.enums[target] != nil:
		return b.enumType(target, t, at)
	default:
		return ""
	}
}

func (b *binder) plainType(t *cdecl.Type, at use) string {
	switch t.Kind {
	case cdecl.Bool:
		return "bool"
	case cdecl.Char:
		return "byte"
	case cdecl.EnumRef:
		return b.enumType(t.Name, t, at)
	case cdecl.RecordRef:
		return b.recordType(t.Record, at)
	case cdecl.Libc:
		libc, ok := lookup(b, "Libc", b.rules.Libc, t.Name)
		if !ok {
			b.fail(at.Decl, "it uses %s from another header: declare that in libc.go and list it under Libc in gen/internal/rules", t.Name)
		}
		return libc.Go
	case cdecl.Array:
		return fmt.Sprintf("[%d]%s", t.Len, b.plainType(t.Elem, at))
	case cdecl.Pointer:
		return b.pointerType(t, at)
	default:
		return api.Integer(t.Size, t.Signed)
	}
}

func (b *binder) pointerType(t *cdecl.Type, at use) string {
	switch t.Elem.Kind {
	case cdecl.Void:
		return "unsafe.Pointer"
	case cdecl.Function:
		return "FuncPtr"
	default:
		at.inMemory = true
		return "*" + b.plainType(t.Elem, at)
	}
}

func (b *binder) enumType(tag string, t *cdecl.Type, at use) string {
	e := b.enums[tag]
	if e == nil { // excluded
		return api.Integer(t.Size, false)
	}
	b.used[e] = true
	if at.inMemory {
		b.fixWidth(e, t.Size, at.Decl)
	}
	return e.Name
}

func (b *binder) recordType(r *cdecl.Record, at use) string {
	if r.Name == "" {
		typeOf := at.Decl
		typeOf.Name = "typeof " + at.Name
		name := b.claim(typeOf, at.nested)
		b.bindRecord(r, name, at.Decl)
		return name
	}
	if _, excluded := b.rules.Excluded[r.Name]; excluded {
		b.fail(at.Decl, "it uses %s, which is excluded: exclude this too in gen/internal/rules", r.Name)
	}
	return b.renamed(r.Name, naming.Declared(r.Name))
}

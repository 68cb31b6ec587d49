package bind

import (
	"slices"

	"github.com/efa-go/verbs/gen/internal/api"
	"github.com/efa-go/verbs/gen/internal/cdecl"
	"github.com/efa-go/verbs/gen/internal/naming"
	"github.com/efa-go/verbs/gen/internal/rules"
)

func (b *binder) bindInline(fn *api.Func) {
	c := fn.C
	fn.Name = b.claim(c.Decl, naming.Exported(c.Name))
	if _, byHand := b.rules.Hand[c.Name]; byHand || c.Forward == nil || !b.bindForward(fn) {
		rule := b.handRule(c.Decl, c.Fingerprint)
		fn.Hand, fn.Pure = naming.Unexported(c.Name), rule.Pure
		if rule.Pure {
			fn.Guard = nil
		}
		if rule.Pass != "" {
			fn.Args = append(fn.Args, api.Arg{Param: api.Param{Name: naming.Declared(rule.Pass)}})
		}
	}
}

func (b *binder) bindMacros() {
	for _, m := range b.unit.Macros {
		if !b.excluded(m.Decl) {
			b.pkg.Macros = append(b.pkg.Macros, api.Macro{C: m.Decl, Via: b.handRule(m.Decl, m.Fingerprint).Via})
		}
	}
}

// handRule returns the rule for a body that cannot be generated, and checks
// that the body is still one that the hand-written Go was compared with.
func (b *binder) handRule(d cdecl.Decl, fingerprint string) rules.Hand {
	rule, ok := lookup(b, "Hand", b.rules.Hand, d.Name)
	switch {
	case !ok:
		b.fail(d, "it is neither a constant nor a plain forwarder: write it in inlines.go and list it under Hand with the fingerprint %q, or %s",
			fingerprint, cureExclude)
	case !slices.Contains(rule.Fingerprints, fingerprint):
		b.fail(d, "its body changed, and it is bound by hand: bring inlines.go or slot.go up to date, then add the fingerprint %q under Hand in gen/internal/rules",
			fingerprint)
	}
	return rule
}

// bindForward binds an inline that only forwards, and reports whether it could.
func (b *binder) bindForward(fn *api.Func) bool {
	fw := fn.C.Forward
	param := func(name string) int {
		return slices.IndexFunc(fn.C.Params, func(p cdecl.Param) bool { return p.Name == name })
	}
	fn.Args = nil
	for _, arg := range fw.Args {
		fn.Args = append(fn.Args, api.Arg{Param: fn.Params[param(arg.Param)], SizeOf: arg.SizeOf})
	}
	if fw.Extern == "" {
		root := param(fw.Path[0])
		return b.bindSlot(fn, fn.Params[root].Name, fn.C.Params[root].Type)
	}
	i := slices.IndexFunc(b.pkg.Funcs, func(f *api.Func) bool { return f.C.Name == fw.Extern })
	if i < 0 {
		return false
	}
	fn.Extern, fn.Guard = b.pkg.Funcs[i], nil
	return fn.Extern.Result == fn.Result && !fn.Extern.Pure
}

// bindSlot follows the fields from a parameter to the slot.
func (b *binder) bindSlot(fn *api.Func, owner string, t *cdecl.Type) bool {
	fw := fn.C.Forward
	fn.Guard = nil
	for i := range fw.Path {
		if i > 0 {
			field := t.Record.Fields[fieldIndex(t.Record, fw.Path[i])]
			owner, t = owner+"."+b.fieldName(t.Record.Name, field.Name), field.Type
		}
		if t.Kind == cdecl.Pointer {
			fn.Guard, t = append(fn.Guard, owner), t.Elem
		}
		if t.Kind != cdecl.RecordRef || t.Record.Union || i+1 < len(fw.Path) && fieldIndex(t.Record, fw.Path[i+1]) < 0 {
			return false
		}
	}
	holder := api.ExtendedContext
	if !fw.Extended {
		holder, fn.Since = t.Record.Name, b.slotSince(t.Record, fw.Slot)
	}
	fn.Slot = &api.Slot{Owner: owner, Field: b.fieldName(holder, fw.Slot), CName: holder + "." + fw.Slot, Extended: fw.Extended}
	return !unusedField.MatchString(fw.Slot)
}

func fieldIndex(r *cdecl.Record, name string) int {
	return slices.IndexFunc(r.Fields, func(f cdecl.Field) bool { return f.Name == name })
}

// slotSince returns the release that appended a slot to its record, or 0 if
// the record always had it.
func (b *binder) slotSince(r *cdecl.Record, slot string) int {
	stages, _ := lookup(b, "Appended", b.rules.Appended, r.Name)
	for _, stage := range stages {
		if last := fieldIndex(r, stage.Last); last < 0 || fieldIndex(r, slot) <= last {
			return stage.Release
		}
	}
	return b.unit.Major
}

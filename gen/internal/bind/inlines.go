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
		b.bindByHand(fn)
	}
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
	fn.Extern = b.pkg.Funcs[i]
	fn.Guard = nil
	if fn.C.Result.Kind == fn.Extern.C.Result.Kind && fn.Convention != fn.Extern.Convention {
		b.fail(fn.C.Decl, "it returns what %s does: give both the same Result under Funcs in gen/internal/rules", fw.Extern)
		return true
	}
	return fn.Extern.Result == fn.Result && !fn.Extern.Pure
}

// bindSlot walks the fields from a parameter to the slot.
func (b *binder) bindSlot(fn *api.Func, owner string, t *cdecl.Type) bool {
	fw := fn.C.Forward
	fn.Guard = nil
	for i := range fw.Path {
		if i > 0 {
			field := t.Record.Fields[fieldIndex(t.Record, fw.Path[i])]
			owner += "." + b.fieldName(t.Record.Name, field.Name)
			t = field.Type
		}
		if t.Kind == cdecl.Pointer {
			fn.Guard = append(fn.Guard, owner)
			t = t.Elem
		}
		if t.Kind != cdecl.RecordRef || t.Record.Union || i+1 < len(fw.Path) && fieldIndex(t.Record, fw.Path[i+1]) < 0 {
			return false
		}
	}
	holder := api.ExtendedContext
	if !fw.Extended {
		holder = t.Record.Name
		fn.Since = b.slotSince(fn.C.Decl, t.Record, fw.Slot)
	}
	fn.Slot = &api.Slot{Owner: owner, Field: b.fieldName(holder, fw.Slot), CName: holder + "." + fw.Slot, Extended: fw.Extended}
	return !unusedField.MatchString(fw.Slot)
}

func fieldIndex(r *cdecl.Record, name string) int {
	return slices.IndexFunc(r.Fields, func(f cdecl.Field) bool { return f.Name == name })
}

// slotSince returns the release that appended a slot to its record, or 0 if
// the record always had it.
func (b *binder) slotSince(at cdecl.Decl, r *cdecl.Record, slot string) int {
	stages := b.rules.Appended[r.Name]
	for _, stage := range stages {
		// Headers that lack the stage's last slot are older than it, or checkAppended refuses them.
		if last := fieldIndex(r, stage.Last); last < 0 || fieldIndex(r, slot) <= last {
			return stage.Release
		}
	}
	stage := rules.Stage{Release: b.unit.Major}
	for _, f := range r.Fields {
		if f.Type.IsFuncPtr() {
			stage.Last = f.Name
		}
	}
	if _, old := b.before[b.renamed(r.Name, naming.Declared(r.Name))]; !old && len(stages) == 0 {
		stage.Release = 0 // the slots of a new record came with it
	}
	b.ask(Question{At: at, Section: "Appended", Key: r.Name, Proposal: append(slices.Clone(stages), stage), Why: "for the slot " + slot})
	return stage.Release
}

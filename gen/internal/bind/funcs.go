package bind

import (
	"slices"
	"strings"

	"github.com/efa-go/verbs/gen/internal/api"
	"github.com/efa-go/verbs/gen/internal/cdecl"
	"github.com/efa-go/verbs/gen/internal/naming"
	"github.com/efa-go/verbs/gen/internal/rules"
	"github.com/efa-go/verbs/internal/dl"
)

func (b *binder) bindFuncs() {
	for _, c := range b.unit.Funcs {
		if b.excluded(c.Decl) {
			continue
		}
		fn := &api.Func{C: c}
		b.classify(fn)
		b.bindSignature(fn)
		if c.Inline {
			b.bindInline(fn)
		} else {
			b.bindExtern(fn)
		}
		b.bindMove(fn)
		b.bindWrapper(fn)
		b.pkg.Funcs = append(b.pkg.Funcs, fn)
	}
}

func (b *binder) bindSignature(fn *api.Func) {
	c := fn.C
	if len(c.Params) > dl.MaxArgs {
		b.fail(c.Decl, "it takes more than %d arguments: raise dl.MaxArgs, or %s", dl.MaxArgs, adviceExclude)
	}
	for _, p := range c.Params {
		if c.Inline && p.Name == b.rules.Hand[c.Name].Drop {
			continue
		}
		param := api.Param{Name: naming.Param(p.Name), Type: b.wordType(p.Type, useOf(c.Decl, p.Name)), BigEndian: p.Type.BigEndian}
		if len(fn.Params) == 0 && p.Type.Kind == cdecl.Pointer && p.Type.Elem.Kind == cdecl.RecordRef {
			fn.Guard = []string{param.Name}
		}
		fn.Params = append(fn.Params, param)
		fn.Args = append(fn.Args, api.Arg{Param: param})
	}
	switch fn.Convention {
	case rules.None, rules.Status:
	case rules.Count:
		fn.Result = "int"
	case rules.Truth:
		fn.Result = "bool"
	case rules.Text:
		fn.Result = "string"
	default:
		fn.Result = b.wordType(c.Result, useOf(c.Decl, "return"))
	}
}

// wordType is goType for what must travel in one register.
func (b *binder) wordType(t *cdecl.Type, at use) string {
	if t.Kind == cdecl.RecordRef || t.Kind == cdecl.Libc {
		b.fail(at.Decl, "a struct cannot be passed by value: for its function, %s", adviceExclude)
	}
	return b.goType(t, at)
}

func (b *binder) bindExtern(fn *api.Func) {
	c := fn.C
	name := naming.Exported(c.Name)
	// Callers reach these through an inline, which takes the exported name.
	if strings.HasPrefix(c.Name, "_") || slices.ContainsFunc(b.unit.Macros, func(m cdecl.Macro) bool { return m.Name == c.Name }) {
		name = "extern" + name
	}
	fn.Name = b.claim(c.Decl, name)
	fn.Symbol = c.Symbol
	switch {
	case c.Symbol == nil:
		b.fail(c.Decl, "neither library exports it: use headers and libraries of one release, or %s", adviceExclude)
	case strings.Contains(c.Symbol.Version, "PRIVATE"):
		b.fail(c.Decl, "its symbol version %s is private: %s", c.Symbol.Version, adviceExclude)
	default:
		fn.Since = b.versionSince(c.Decl, c.Symbol.Version)
	}
}

// versionSince returns the first release that has a symbol version.
func (b *binder) versionSince(at cdecl.Decl, version string) int {
	release, ok := lookup(b, "Versions", b.rules.Versions, version)
	if !ok {
		release = b.unit.Major
		b.ask(Question{At: at, Section: "Versions", Key: version, Proposal: release, Why: "that release, or an earlier one"})
	}
	return release
}

package bind

import (
	"go/token"

	"github.com/efa-go/verbs/gen/internal/cdecl"
	"github.com/efa-go/verbs/gen/internal/rules"
)

// bindDescriptions gives each exported function and struct its description, and asks for those that are missing.
func (b *binder) bindDescriptions() {
	all := b.rules.Descriptions()
	describe := func(at cdecl.Decl, goName, c string, required bool) rules.Description {
		if !token.IsExported(goName) {
			return rules.Description{}
		}
		d, _ := lookup(b, "Topics", all, c)
		if d.Text == "" && required {
			b.ask(Question{At: at, Section: "Topics", Key: c, Proposal: "", Why: goName})
		}
		return d
	}
	for _, s := range b.pkg.Structs {
		s.Description = describe(s.C.Decl, s.Name, s.CPath, s.C.Name != "" && !s.C.Borrowed)
	}
	for _, fn := range b.pkg.Funcs {
		fn.Description = describe(fn.C.Decl, fn.Name, fn.Verb(), true)
	}
}

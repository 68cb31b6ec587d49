package bind

import (
	"go/token"

	"github.com/efa-go/verbs/gen/internal/rules"
)

// bindDescriptions gives each exported function and struct its description, and lists those that have none.
func (b *binder) bindDescriptions() {
	all := b.rules.Descriptions()
	describe := func(goName, c string, required bool) rules.Description {
		if !token.IsExported(goName) {
			return rules.Description{}
		}
		d, ok := lookup(b, "Topics", all, c)
		if !ok && required {
			b.pkg.Undescribed = append(b.pkg.Undescribed, c+" ("+goName+")")
		}
		return d
	}
	for _, s := range b.pkg.Structs {
		s.Description = describe(s.Name, s.CPath, s.C.Name != "" && !s.C.Borrowed)
	}
	for _, fn := range b.pkg.Funcs {
		fn.Description = describe(fn.Name, fn.Verb(), true)
	}
}

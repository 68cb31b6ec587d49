package bind

import (
	"slices"
	"strings"

	"github.com/efa-go/verbs/gen/internal/api"
	"github.com/efa-go/verbs/gen/internal/naming"
	"github.com/efa-go/verbs/gen/internal/rules"
)

func (b *binder) bindAliases() {
	for _, rule := range b.rules.Aliases {
		e := b.enums[rule.Enum]
		if e == nil {
			continue
		}
		b.matched[ruleID("Aliases", rule.Name)] = true
		alias := api.Alias{Name: rule.Name, Doc: rule.Doc, Enum: e}
		only := strings.Fields(rule.Only)
		for _, m := range e.Members {
			name, named := lookup(b, rule.Name, rule.Named, m.C.Name)
			if !named && len(only) > 0 && !slices.Contains(only, m.Text) {
				continue
			}
			if !named {
				name = rule.Prefix + naming.Exported(m.Text)
			}
			b.matched[ruleID(rule.Name, m.Text)] = true
			alias.Members = append(alias.Members, api.AliasMember{Name: name, Of: m})
		}
		b.pkg.Aliases = append(b.pkg.Aliases, alias)
	}
}

func aliasRuleIDs(aliases []rules.Alias) (ids []string) {
	for _, rule := range aliases {
		ids = append(ids, ruleID("Aliases", rule.Name))
		ids = append(ids, ruleIDs(rule.Name, rule.Named)...)
		for text := range strings.FieldsSeq(rule.Only) {
			ids = append(ids, ruleID(rule.Name, text))
		}
	}
	return ids
}

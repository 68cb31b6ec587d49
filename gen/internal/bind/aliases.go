package bind

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/efa-go/verbs/gen/internal/api"
	"github.com/efa-go/verbs/gen/internal/naming"
	"github.com/efa-go/verbs/gen/internal/rules"
)

func (b *binder) bindAliases() {
	for _, e := range b.pkg.Enums {
		var texts []string
		for _, m := range e.Members {
			texts = append(texts, m.Text)
		}
		rule, ok := lookup(b, "Aliases", b.rules.Aliases, e.Tag)
		switch {
		case !ok:
			why := "or give it a Name, a Prefix, a Doc and Values for " + strings.Join(texts, ", ")
			b.ask(Question{At: e.C.Decl, Section: "Aliases", Key: e.Tag, Proposal: rules.NoAlias, Why: why})
		case rule.Name != "":
			b.bindAlias(e, rule)
			for _, text := range slices.Concat(sortedKeys(rule.Values), sortedKeys(rule.Named), strings.Fields(rule.Omitted)) {
				if !slices.Contains(texts, text) {
					b.stale(Stale{"Aliases", e.Tag, text, "is no member of that enum"})
				}
			}
		}
	}
}

func (b *binder) bindAlias(e *api.Enum, rule rules.Alias) {
	alias := api.Alias{Name: rule.Name, Doc: rule.Doc, Enum: e}
	omitted := strings.Fields(rule.Omitted)
	for _, m := range e.Members {
		name := cmp.Or(rule.Named[m.Text], rule.Prefix+naming.Exported(m.Text))
		switch doc := rule.Values[m.Text]; {
		case doc != "":
			alias.Members = append(alias.Members, api.AliasMember{Name: name, Doc: doc, Of: m})
		case !slices.Contains(omitted, m.Text):
			why := fmt.Sprintf("in the Values of %s, say what efa.%s does; or add it to Omitted", e.Tag, name)
			b.ask(Question{At: m.C.Decl, Section: "Aliases", Key: e.Tag, Member: m.Text, Proposal: "", Why: why})
		}
	}
	b.pkg.Aliases = append(b.pkg.Aliases, alias)
}

package main

import (
	"fmt"
	"go/ast"
	"go/doc"
	"slices"
	"strings"

	"github.com/efa-go/verbs/gen/internal/manifest"
	"github.com/efa-go/verbs/gen/internal/rules"
)

// otherTopic takes what no other topic describes or uses.
const otherTopic = "Other constants and types"

// topic is a section of package verbs' page.
type topic struct {
	title  string
	funcs  []*doc.Func
	types  []*doc.Type
	values []*doc.Value
}

// byTopic sorts a package's declarations into the rules' topics, and drops the empty ones.
func byTopic(pkg *doc.Package, m manifest.Manifest, table *rules.Table) []topic {
	funcs := slices.Clone(pkg.Funcs)
	values := slices.Concat(pkg.Consts, pkg.Vars)
	declarations := map[string]ast.Node{}
	var types []*doc.Type
	for _, t := range pkg.Types {
		bare := *t // a constructor stands among the functions of its own topic
		bare.Funcs = nil
		funcs = append(funcs, t.Funcs...)
		types = append(types, &bare)
		declarations[t.Name] = t.Decl
	}
	slices.SortFunc(funcs, func(a, b *doc.Func) int { return strings.Compare(a.Name, b.Name) })
	for _, fn := range funcs {
		declarations[fn.Name] = fn.Decl.Type
	}

	titles := topicTitles(m, table, declarations)
	var topics []topic
	for _, t := range append(slices.Clone(table.Topics), rules.Topic{Title: otherTopic}) {
		elsewhere := func(name string) bool {
			return titles[name] != t.Title && (titles[name] != "" || t.Title != otherTopic)
		}
		topics = append(topics, topic{
			title:  t.Title,
			funcs:  slices.DeleteFunc(slices.Clone(funcs), func(fn *doc.Func) bool { return elsewhere(fn.Name) }),
			types:  slices.DeleteFunc(slices.Clone(types), func(t *doc.Type) bool { return elsewhere(t.Name) }),
			values: slices.DeleteFunc(slices.Clone(values), func(v *doc.Value) bool { return elsewhere(v.Names[0]) }),
		})
	}
	return slices.DeleteFunc(topics, func(t topic) bool { return len(t.funcs)+len(t.types)+len(t.values) == 0 })
}

// topicTitles gives the topic of each Go name. A type with no description goes with
// the first topic that uses it.
func topicTitles(m manifest.Manifest, table *rules.Table, declarations map[string]ast.Node) map[string]string {
	titles := map[string]string{}
	described := map[string][]string{}
	descriptions := table.Descriptions()
	for _, t := range table.Topics {
		described[t.Title] = slices.Clone(t.Go)
	}
	for _, e := range m.Entries {
		if d, ok := descriptions[strings.TrimLeft(e.C, "_")]; ok && declarations[e.Go] != nil {
			described[d.Topic] = append(described[d.Topic], e.Go)
		}
	}
	for title, names := range described {
		for _, name := range names {
			titles[name] = title
		}
	}
	var spread func(name string)
	spread = func(name string) {
		ast.Inspect(declarations[name], func(node ast.Node) bool {
			if id, ok := node.(*ast.Ident); ok && titles[id.Name] == "" {
				if _, isType := declarations[id.Name].(*ast.GenDecl); isType {
					titles[id.Name] = titles[name]
					spread(id.Name)
				}
			}
			return true
		})
	}
	for _, t := range table.Topics {
		for _, name := range described[t.Title] {
			if declarations[name] != nil {
				spread(name)
			}
		}
	}
	return titles
}

func (p *page) topics(topics []topic) {
	p.WriteString("## Topics\n\nlibefa implements nothing under the topics about other devices, or about sharing objects.\n\n")
	for _, t := range topics {
		fmt.Fprintf(p, "- [%s](#%s)\n", t.title, slug(t.title))
	}
	for _, t := range topics {
		var funcs, types []string
		for _, fn := range t.funcs {
			funcs = append(funcs, link(fn.Name))
		}
		for _, typ := range t.types {
			types = append(types, link(typ.Name))
		}
		fmt.Fprintf(p, "\n## %s\n\n", t.title)
		p.list("Functions", funcs)
		p.list("Types", types)
		p.values(t.values)
		p.funcs("###", t.funcs)
		p.types("###", t.types)
	}
}

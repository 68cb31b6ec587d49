package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"go/ast"
	"go/doc"
	"go/doc/comment"
	"go/format"
	"slices"
	"strings"
)

// page is a package's Markdown as it is being written.
type page struct {
	*source
	bytes.Buffer
	helpers map[ast.Decl]bool // what the examples so far use
	err     error
}

// page prints the package: by topic if there are any, and otherwise in go doc's order.
func (s *source) page(topics []topic) ([]byte, error) {
	p := &page{source: s, helpers: map[ast.Decl]bool{}}
	fmt.Fprintf(p, "%s# Package %s\n\n```go\nimport %q\n```\n\n", banner, s.pkg.Name, s.pkg.ImportPath)
	p.prose(s.pkg.Doc)
	p.examples(s.pkg.Examples)
	if len(topics) > 0 {
		p.topics(topics)
	} else {
		p.index()
		if values := slices.Concat(s.pkg.Consts, s.pkg.Vars); len(values) > 0 {
			p.WriteString("## Constants and variables\n\n")
			p.values(values)
		}
		p.funcs("##", s.pkg.Funcs)
		p.types("##", s.pkg.Types)
	}
	p.exampleHelpers()
	return append(bytes.TrimSpace(p.Bytes()), '\n'), p.err
}

// interfaceAnchors gives links to an interface's methods a target, as those have no headings.
func (p *page) interfaceAnchors(t *doc.Type) {
	iface, ok := t.Decl.Specs[0].(*ast.TypeSpec).Type.(*ast.InterfaceType)
	if !ok {
		return
	}
	for _, method := range iface.Methods.List {
		for _, name := range method.Names {
			p.WriteString(anchor(t.Name + "." + name.Name))
		}
	}
	p.WriteString("\n\n")
}

func (p *page) types(level string, types []*doc.Type) {
	for _, t := range types {
		p.heading(level, t.Name, "type "+t.Name)
		p.interfaceAnchors(t)
		p.code(t.Decl)
		p.prose(t.Doc)
		p.examples(t.Examples)
		p.values(slices.Concat(t.Consts, t.Vars))
		p.funcs(level+"#", slices.Concat(t.Funcs, t.Methods))
	}
}

func link(name string) string { return fmt.Sprintf("[%s](#%s)", name, name) }

// slug returns the anchor that GitHub gives a heading of plain words.
func slug(title string) string { return strings.ToLower(strings.ReplaceAll(title, " ", "-")) }

func (p *page) index() {
	var funcs, types []string
	all := slices.Clone(p.pkg.Funcs)
	for _, t := range p.pkg.Types {
		types = append(types, link(t.Name))
		all = append(all, t.Funcs...)
	}
	for _, fn := range all {
		funcs = append(funcs, link(fn.Name))
	}
	slices.Sort(funcs)
	p.WriteString("## Index\n\n")
	p.list("Functions", funcs)
	p.list("Types", types)
}

func (p *page) list(title string, links []string) {
	if len(links) > 0 {
		fmt.Fprintf(p, "%s:\n%s\n\n", title, strings.Join(links, ",\n"))
	}
}

func anchor(name string) string { return fmt.Sprintf(`<a id="%s"></a>`, name) }

func (p *page) heading(level, id, title string) {
	fmt.Fprintf(p, "%s %s%s\n\n", level, anchor(id), title)
}

func (p *page) values(values []*doc.Value) {
	for _, v := range values {
		for _, name := range v.Names {
			p.WriteString(anchor(name))
		}
		p.WriteString("\n\n")
		p.code(v.Decl)
		p.prose(v.Doc)
	}
}

// standardMethods describes the methods that Go's custom leaves without a comment.
var standardMethods = map[string]string{
	"Error":  "Error returns the message, and makes the type an error.",
	"String": "String returns the value as text for people to read.",
	"Unwrap": "Unwrap returns the cause, for [errors.Is] and [errors.As].",
}

func (p *page) funcs(level string, funcs []*doc.Func) {
	for _, fn := range funcs {
		name := fn.Name
		if fn.Recv != "" {
			name = receiverName(fn.Recv) + "." + name
		}
		p.heading(level, name, "func "+name)
		p.code(fn.Decl)
		p.prose(cmp.Or(fn.Doc, standardMethods[fn.Name]))
		p.examples(fn.Examples)
	}
}

func (p *page) code(decl ast.Decl) { p.fence(p.gofmt(decl)) }

func (p *page) fence(text string) { fmt.Fprintf(p, "```go\n%s\n```\n\n", text) }

// gofmt prints a node of the kinds that format.Node takes.
func (p *page) gofmt(node any) string {
	var text strings.Builder
	p.err = errors.Join(p.err, format.Node(&text, p.fset, node))
	return text.String()
}

func (p *page) prose(text string) {
	if text == "" {
		return
	}
	markdown := p.pkg.Printer()
	markdown.HeadingID = func(*comment.Heading) string { return "" }
	markdown.DocLinkURL = linkURL
	p.Write(markdown.Markdown(p.pkg.Parser().Parse(text)))
	p.WriteString("\n")
}

// linkURL points at a sibling page for this module's packages.
func linkURL(link *comment.DocLink) string {
	dir, ours := strings.CutPrefix(link.ImportPath, module)
	if !ours {
		return link.DefaultURL("https://pkg.go.dev")
	}
	local := comment.DocLink{Recv: link.Recv, Name: link.Name}
	return strings.TrimSuffix(pageName(strings.TrimPrefix(dir, "/"))+local.DefaultURL(""), "#")
}

package parse

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"modernc.org/cc/v4"

	"github.com/efa-go/verbs/gen/internal/cdecl"
)

// aliasHeader gives public names, by macro, to some of the kernel's declarations.
const aliasHeader = "verbs_api.h"

var includeLine = regexp.MustCompile(`(?m)^[ \t]*#[ \t]*include[ \t]*[<"]?([^>"\s]+)`)

// readUmbrella checks that the umbrella names only headers of the tree's infiniband folder.
func (r *reader) readUmbrella() error {
	text, err := os.ReadFile(r.umbrella)
	if err != nil {
		return err
	}
	for _, m := range includeLine.FindAllSubmatchIndex(text, -1) {
		included := string(text[m[2]:m[3]])
		name, ok := strings.CutPrefix(filepath.Clean(included), "infiniband/")
		if !ok {
			at := cdecl.Decl{Name: included, Header: filepath.Base(r.umbrella), Line: 1 + strings.Count(string(text[:m[0]]), "\n")}
			r.unit.Problems = append(r.unit.Problems, at.Errorf("only headers under infiniband/ are bound: remove this line"))
		} else if _, err := os.Stat(filepath.Join(r.dir, name)); err != nil {
			return fmt.Errorf("%s needs a header that is missing: %w; name a tree that holds include/infiniband and lib", r.umbrella, err)
		}
	}
	return nil
}

// decl places a name, and reports whether it is one to bind.
func (r *reader) decl(name string, at cc.Node) (cdecl.Decl, bool) {
	pos := at.Position()
	path := filepath.Clean(pos.Filename)
	header, inTree := strings.CutPrefix(path, r.dir+"/")
	if !inTree {
		header = filepath.Base(path)
	}
	if inTree || filepath.Base(filepath.Dir(path)) == "infiniband" {
		r.headers[path] = true
	}
	d := cdecl.Decl{Name: name, Header: header, Line: pos.Line}
	if public, ok := r.public[name]; ok {
		d.Name = public
		return d, true
	}
	_, excluded := r.rules.Excluded[header]
	return d, inTree && !excluded || path == r.umbrella
}

// listHeaders records the headers that were read, and refuses those of the system.
func (r *reader) listHeaders() {
	for _, path := range slices.Sorted(maps.Keys(r.headers)) {
		if name, inTree := strings.CutPrefix(path, r.dir+"/"); inTree {
			r.unit.Headers = append(r.unit.Headers, cdecl.Decl{Name: name, Header: name, Line: 1})
		} else {
			r.unit.Problems = append(r.unit.Problems, fmt.Errorf("%s stood in for a header that %s lacks: name a tree that is whole", path, r.dir))
		}
	}
}

// source returns the text of a header.
func (r *reader) source(path string) []byte {
	text, ok := r.sources[path]
	if ok {
		return text
	}
	text, err := os.ReadFile(path)
	if err != nil {
		r.unit.Problems = append(r.unit.Problems, err)
	}
	r.sources[path] = text
	return text
}

// bodyText returns what is written between a function's braces.
func (r *reader) bodyText(body *cc.CompoundStatement) string {
	start := body.Token.Position()
	end := body.Token2.Position()
	text := r.source(start.Filename)
	if start.Offset < end.Offset && end.Offset < len(text) && text[start.Offset] == '{' {
		return string(text[start.Offset+1 : end.Offset])
	}
	return spell(cc.NodeTokens(body.BlockItemList.BlockItemList)) // a macro wrote it
}

// commentBefore returns the block comment that stands before a function's declaration, if one does.
func (r *reader) commentBefore(declarator *cc.Declarator) string {
	at := declarator.Position()
	text := r.source(at.Filename)
	before, between, ok := cutLast(text[:min(at.Offset, len(text))], "*/")
	if !ok || bytes.ContainsAny(between, ";{}#") {
		return ""
	}
	_, comment, _ := cutLast(before, "/*")
	return string(comment)
}

// cutLast is bytes.Cut at the last separator.
func cutLast(text []byte, separator string) (before, after []byte, found bool) {
	i := bytes.LastIndex(text, []byte(separator))
	if i < 0 {
		return text, nil, false
	}
	return text[:i], text[i+len(separator):], true
}

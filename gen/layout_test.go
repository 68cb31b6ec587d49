//go:build linux && (amd64 || arm64)

package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/gen/internal/manifest"
)

// probe is two programs, one in C and one in Go, that print the same facts. Only
// names come from the manifest: each compiler works out the numbers.
type probe struct {
	c, goCode strings.Builder
	facts     int
	keywords  map[string]manifest.Kind
}

func (p *probe) fact(label, c, goExpr string) {
	fmt.Fprintf(&p.c, "printf(\"%s %%lld\\n\", (long long)(%s));\n", label, c)
	fmt.Fprintf(&p.goCode, "fact(%q, %s)\n", label, goExpr)
	p.facts++
}

// cType spells the type at a path such as "ibv_send_wr.wr.rdma".
func (p *probe) cType(path string) string {
	tag, fields, nested := strings.Cut(path, ".")
	if nested {
		return fmt.Sprintf("__typeof__(((%s %s *)0)->%s)", p.keywords[tag], tag, fields)
	}
	return fmt.Sprintf("%s %s", p.keywords[tag], tag)
}

func (p *probe) add(e manifest.Entry) {
	switch e.Kind {
	case manifest.Enumerator, manifest.Constant:
		p.fact(e.C, e.C, e.Go)
	case manifest.Struct, manifest.Union:
		p.fact("size "+e.C, "sizeof("+p.cType(e.C)+")", "unsafe.Sizeof("+e.Go+"{})")
		p.fact("align "+e.C, "_Alignof("+p.cType(e.C)+")", "unsafe.Alignof("+e.Go+"{})")
	case manifest.BitField:
		p.addBitField(e)
	case manifest.Array:
		p.addArray(e)
	case manifest.Field, manifest.Member:
		dot := strings.LastIndex(e.C, ".")
		owner, name, _ := strings.Cut(e.Go, ".")
		address := "&v." + name
		if e.Kind == manifest.Member {
			address = "v." + name + "()"
		}
		p.fact("offset "+e.C, fmt.Sprintf("offsetof(%s, %s)", p.cType(e.C[:dot]), e.C[dot+1:]),
			fmt.Sprintf("offset(func(v *%s) unsafe.Pointer { return unsafe.Pointer(%s) })", owner, address))
		p.fact("width "+e.C, "sizeof("+p.cType(e.C)+")",
			fmt.Sprintf("unsafe.Sizeof(*%s)", strings.Replace(address, "v.", "new("+owner+").", 1)))
	}
}

func newProbe(m manifest.Manifest) *probe {
	p := &probe{keywords: map[string]manifest.Kind{}}
	for _, e := range m.Entries {
		if e.Kind == manifest.Struct || e.Kind == manifest.Union {
			p.keywords[e.C] = e.Kind
		}
	}
	for _, e := range m.Entries {
		p.add(e)
	}
	return p
}

func lines(text string) []string { return strings.Split(strings.TrimSpace(text), "\n") }

func (p *probe) inC(t *testing.T, tg target, header, includeDir string) []string {
	dir := t.TempDir()
	source := writeFile(t, filepath.Join(dir, "probe.c"), fmt.Sprintf("#include <stdio.h>\n#include %q\nint main(void) {\n%s}\n", header, &p.c))
	run(t, nil, tg.cc, "-Wall", "-Werror", "-I"+includeDir, "-o", filepath.Join(dir, "probe"), source)
	return lines(tg.run(t, filepath.Join(dir, "probe"), ""))
}

func (p *probe) inRealC(t *testing.T, tg target) []string {
	return p.inC(t, tg, filepath.Join(moduleRoot, "headers/umbrella.h"), filepath.Join(realHeaders(t), "include"))
}

// inGo runs inside package verbs, to see its unexported names too.
func (p *probe) inGo(t *testing.T, tg target, files overlay) []string {
	dir := t.TempDir()
	files["probe.go"] = writeFile(t, filepath.Join(dir, "probe.go"), readFile(t, "testdata/probe.go.txt")+"func init() {\n"+p.goCode.String()+"}\n")
	files["gen/probe/main.go"] = writeFile(t, filepath.Join(dir, "main.go"), `package main; import _ "github.com/efa-go/verbs"; func main() {}`)
	return lines(tg.run(t, tg.goBuild(t, "./gen/probe", files), ""))
}

// differences lists the lines of got that are not want's.
func differences(t *testing.T, want, got []string) (diffs []string) {
	t.Helper()
	require.Len(t, got, len(want))
	for i := range want {
		if want[i] != got[i] {
			diffs = append(diffs, fmt.Sprintf("C has %q, we have %q", want[i], got[i]))
		}
	}
	return diffs
}

func checkLayouts(t *testing.T, tg target) {
	p := newProbe(committedManifest(t))
	want := p.inRealC(t, tg)
	require.Len(t, want, p.facts)
	assert.Empty(t, differences(t, want, p.inGo(t, tg, overlay{})), "package verbs")
	assert.Empty(t, differences(t, want, p.inC(t, tg, "zz_generated_verbs.h", filepath.Join(moduleRoot, "hand"))), "package hand's header")
	t.Logf("%d values, sizes, alignments and offsets", p.facts)
}

func TestLayoutsMatchGCC(t *testing.T) {
	t.Parallel()
	checkLayouts(t, host)
}

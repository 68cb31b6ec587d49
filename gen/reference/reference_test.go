package main

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/gen/internal/manifest"
	"github.com/efa-go/verbs/gen/internal/rules"
)

func TestPagesComeFromTheSource(t *testing.T) {
	file := func(text string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(text)} }
	root := t.TempDir()
	require.NoError(t, os.CopyFS(root, fstest.MapFS{
		manifest.Path: {Data: manifest.Manifest{Release: "1.0", Entries: []manifest.Entry{
			{Kind: manifest.Struct, C: "ibv_pd", Go: "PD"},
			{Kind: manifest.Field, C: "ibv_pd.handle", Go: "PD.Handle"},
			{Kind: manifest.Excluded, C: "ibv_odd", Note: "it is odd"},
		}}.Marshal()},
		"doc.go": file("// Package verbs is raw.\npackage verbs\n// PD is a domain.\ntype PD struct{}\n"),
		"efa/efa.go": file(`// Package efa is cooked. See [verbs.PD] and [QP.Close].
package efa
import "github.com/efa-go/verbs"
// QP is a pair.
type QP struct{ hidden *verbs.PD }
// Close closes.
func (*QP) Close() error { return nil }
func (*QP) String() string { return "" }
`),
		"efa/efa_windows.go":  file("package efa\nfunc OnlyOnWindows() {}\n"),
		"efa/example_test.go": file("package efa_test\nfunc ExampleQP_Close() {\n\t// twice is fine\n\tqp.Close()\n}\n"),
		"efa/more_test.go": file(`package efa_test
import "example.com/efa"
func ExampleQP() { unrelated := efa.Wrap(efa.Config{Host: newHost()}); unrelated.Close() }
func Example() {}
func newHost() *host { return nil }
// host is one side.
type host struct{}
func (*host) next() { check() }
func check() {}
func unrelated() {}
`),
	}))

	require.NoError(t, write(root))

	read := func(name string) string {
		text, err := os.ReadFile(filepath.Join(root, folder, name))
		require.NoError(t, err)
		return string(text)
	}
	page := read("efa.md")
	assert.Contains(t, page, "See [verbs.PD](verbs.md#PD) and [QP.Close](#QP.Close).")
	assert.Contains(t, page, "<a id=\"QP.Close\"></a>func QP.Close\n\n```go\nfunc (*QP) Close() error\n```\n\nClose closes.")
	assert.Contains(t, page, "```go\n// twice is fine\nqp.Close()\n```")
	assert.Contains(t, page, "String returns the value as text")
	assert.Contains(t, page, "**Example**, with [these helpers](#helpers-of-the-examples)\n\n```go\nunrelated :=")
	assert.Regexp(t, "(?s)## Helpers of the examples\n.*func newHost.*// host is one side.\ntype host .*next\\(\\).*func check", page)
	assert.NotContains(t, page, "func unrelated")
	assert.NotContains(t, page, "hidden")
	assert.NotContains(t, page, "OnlyOnWindows")
	assert.Contains(t, read("README.md"), "| [efa](efa.md) | Package efa is cooked. |")
	assert.Regexp(t, `(?s)## Protection domains and memory\n.*type PD\n`, read("verbs.md"))
	assert.Contains(t, read("names.md"), "All 2 declarations")
	assert.Contains(t, read("names.md"), "| `ibv_pd` | [PD](verbs.md#PD) |")
	assert.Contains(t, read("names.md"), "| `ibv_odd` | none | it is odd |")
}

func TestEveryFunctionOfPackageVerbsHasATopicAndLinksThatWork(t *testing.T) {
	const root = "../.."
	m, err := manifest.Read(root)
	require.NoError(t, err)
	src, err := load(root, "")
	require.NoError(t, err)
	topics := byTopic(src.pkg, m, &rules.RDMACore)
	text, err := src.page(topics)
	require.NoError(t, err)

	for _, topic := range topics {
		for _, fn := range topic.funcs {
			assert.NotEqual(t, otherTopic, topic.title, "%s needs a description in gen/internal/rules", fn.Name)
			assert.Contains(t, string(text), anchor(fn.Name))
		}
	}
	assert.Empty(t, regexp.MustCompile(`\\\[[\w.]+\\\]`).FindAllString(string(text), -1), "links to names that do not exist")
	assert.Regexp(t, `(?s)\n## Posting\n.*func PostSend\n.*/man/ibv_post_send.3\).*type SendFlags\n.*\n## Completion queues\n`, string(text))
}

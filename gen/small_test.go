//go:build linux && (amd64 || arm64)

package main

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/gen/internal/bind"
	"github.com/efa-go/verbs/gen/internal/rules"
)

// small is an installed release of the tests' own headers, and a module to generate into.
type small struct {
	t            *testing.T
	prefix, root string
	rules        rules.Table
}

func newSmall(t *testing.T) *small {
	s := &small{t: t, root: newRoot(t), rules: rules.Table{
		Typed:    map[string]string{"ibv_context.abi_compat": rules.Address},
		Versions: map[string]int{"IBVERBS_1.1": 1},
		Appended: map[string][]rules.Stage{"ibv_brush": {{Last: "paint"}}},
		Borrowed: rules.RDMACore.Borrowed,
		Aliases:  map[string]rules.Alias{"ibv_colour": rules.NoAlias},
		Funcs:    map[string]rules.Func{"ibv_open_brush": {Result: rules.Object}, "ibv_paint": {Result: rules.Status}},
		Topics: []rules.Topic{{Title: "Painting", Pages: rules.Pages{"ibv_paint.3.md": {
			"ibv_paint":      "adds coats.",
			"ibv_open_brush": "makes a brush.",
			"ibv_brush":      "paints.",
			"ibv_context":    "is a device.",
			"verbs_context":  "extends a device.",
		}}}},
	}}
	s.install("1.0", "")
	return s
}

func (s *small) install(release, defines string) {
	s.prefix = s.t.TempDir()
	require.NoError(s.t, os.CopyFS(s.prefix, os.DirFS("testdata/small")))
	edit(s.t, s.header("verbs_api.h"), "#include", defines+"\n#include")
	host.linkLibraries(s.t, filepath.Join(s.prefix, "lib"), release,
		map[string]string{"ibv_open_brush": "IBVERBS_1.1", "efadv_query_can": "EFA_9.9"},
		"-Wl,--undefined-version", "-I"+filepath.Join(s.prefix, "include"), filepath.Join(s.prefix, "library.c"))
}

func (s *small) header(name string) string {
	return filepath.Join(s.prefix, "include/infiniband", name)
}

func (s *small) declare(c string) {
	writeFile(s.t, s.header("efadv.h"), readFile(s.t, s.header("efadv.h"))+c+"\n")
}

// run runs the generator with a table. A run that fails must change nothing.
func (s *small) run(table *rules.Table) (string, error) {
	s.t.Helper()
	before := snapshot(s.t, s.root)
	var report strings.Builder
	err := generate(&report, s.root, s.prefix, table, false)
	if err != nil {
		assert.Equal(s.t, before, snapshot(s.t, s.root), "the old output must stay whole")
	}
	return report.String(), err
}

// stop returns the error of a run with s.rules alone, which must fail.
func (s *small) stop() error {
	s.t.Helper()
	_, err := s.run(&s.rules)
	require.Error(s.t, err)
	return err
}

// generate returns the report of a run that must succeed, once its proposals are accepted. They stay out of s.rules.
func (s *small) generate() string {
	s.t.Helper()
	report, err := s.run(&s.rules)
	if questions, ok := errors.AsType[bind.Questions](err); ok {
		table := s.rules
		accept(&table, questions)
		report, err = s.run(&table)
	}
	require.NoError(s.t, err)
	return report
}

// refusal returns the text of stop's error.
func (s *small) refusal() string {
	s.t.Helper()
	return s.stop().Error()
}

// accept adds proposals to a table, with made-up sentences. It changes no map that the table had.
func accept(table *rules.Table, questions bind.Questions) {
	for _, q := range questions {
		switch {
		case q.Section == "Topics":
			addSentence(table, q.Key, rules.NoPage, "is made up.")
		case q.Member != "":
			alias := table.Aliases[q.Key]
			alias.Values = maps.Clone(alias.Values)
			alias.Values[q.Member] = "is made up."
			setRule(table, q.Section, q.Key, reflect.ValueOf(alias))
		default:
			setRule(table, q.Section, q.Key, reflect.ValueOf(q.Proposal))
		}
	}
}

func addSentence(table *rules.Table, key, page, text string) {
	table.Topics = append(slices.Clip(table.Topics), rules.Topic{Pages: rules.Pages{page: {key: text}}})
}

func section(table *rules.Table, name string) reflect.Value {
	return reflect.ValueOf(table).Elem().FieldByName(name)
}

// setRule replaces a section of a table by a copy with one entry changed. The zero value removes the entry.
func setRule(table *rules.Table, name, key string, value reflect.Value) {
	entries := section(table, name)
	changed := reflect.MakeMap(entries.Type())
	for k, v := range entries.Seq2() {
		changed.SetMapIndex(k, v)
	}
	changed.SetMapIndex(reflect.ValueOf(key), value)
	entries.Set(changed)
}

// overlay puts the output in place of ours, and hides the files that need the real headers' types.
func (s *small) overlay() overlay {
	files := generatedIn(s.t, s.root)
	for _, name := range []string{"inlines.go", "devices.go", "gid.go", "pin.go"} {
		files[name] = ""
	}
	return files
}

func snapshot(t *testing.T, root string) map[string]string {
	files := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(root), ".", func(path string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			files[path] = readFile(t, root, path)
		}
		return err
	}))
	return files
}

//go:build ci && linux && (amd64 || arm64)

package main

import (
	"errors"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/gen/internal/bind"
	"github.com/efa-go/verbs/gen/internal/rules"
)

// staleRules returns every stale rule in a tree of joined errors.
func staleRules(err error) (all []bind.Stale) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, part := range joined.Unwrap() {
			all = append(all, staleRules(part)...)
		}
	} else if stale, ok := errors.AsType[bind.Stale](err); ok {
		all = append(all, stale)
	}
	return all
}

func withoutWord(list, word string) string {
	return strings.Join(slices.DeleteFunc(strings.Fields(list), func(w string) bool { return w == word }), " ")
}

// remove takes a stale rule, or its stale part, out of a table. It changes no map that the table had.
func remove(table *rules.Table, stale bind.Stale) {
	var rest any
	switch {
	case stale.Section == "Topics":
		topics := table.Topics
		table.Topics = nil
		for _, topic := range topics {
			for page, texts := range topic.Pages {
				texts = maps.Clone(texts)
				delete(texts, stale.Key)
				table.Topics = append(table.Topics, rules.Topic{Pages: rules.Pages{page: texts}})
			}
		}
		return
	case stale.Value == "":
	case stale.Section == "Aliases":
		alias := table.Aliases[stale.Key]
		alias.Values = maps.Clone(alias.Values)
		delete(alias.Values, stale.Value)
		alias.Omitted = withoutWord(alias.Omitted, stale.Value)
		rest = alias
	case stale.Section == "Funcs":
		fn := table.Funcs[stale.Key]
		fn.Kept = withoutWord(fn.Kept, stale.Value)
		fn.Lent = withoutWord(fn.Lent, stale.Value)
		rest = fn
	case stale.Section == "Appended":
		rest = slices.DeleteFunc(slices.Clone(table.Appended[stale.Key]), func(s rules.Stage) bool { return s.Last == stale.Value })
	}
	setRule(table, stale.Section, stale.Key, reflect.ValueOf(rest))
}

// answer copies into a table the entries of today's that some questions name, and no others.
func answer(t *testing.T, table, today *rules.Table, questions bind.Questions) {
	tags := map[string]string{} // from the tag proposed for an anonymous enum to today's
	for _, q := range questions {
		key := q.Key
		if tag, ok := tags[key]; ok {
			key = tag
		}
		switch q.Section {
		case "Topics":
			addSentenceOf(table, today, key)
			continue
		case "Unused":
			if !today.Unused[key] {
				addUsesOf(table, today, key)
				continue
			}
		case "Enums":
			for tag, rule := range today.Enums {
				if _, old := table.Enums[tag]; !old && strings.Contains(q.Why, " "+rule.Prefix) {
					key = tag
				}
			}
			tags[q.Key] = key
		}
		value := section(today, q.Section).MapIndex(reflect.ValueOf(key))
		require.True(t, value.IsValid(), "today's rules do not answer %s", q.Line())
		setRule(table, q.Section, key, value)
	}
}

// addUsesOf copies the entries that give an integer an enum's type.
func addUsesOf(table, today *rules.Table, tag string) {
	for pattern, target := range today.Typed {
		if target == tag {
			setRule(table, "Typed", pattern, reflect.ValueOf(tag))
		}
	}
}

func addSentenceOf(table, today *rules.Table, key string) {
	for _, topic := range today.Topics {
		for page, texts := range topic.Pages {
			if text, ok := texts[key]; ok {
				addSentence(table, key, page, text)
			}
		}
	}
}

func TestTheStepFrom59StopsWithOneListWhoseAnswersGiveTheCommittedOutput(t *testing.T) {
	t.Parallel()
	old := fetched(t, "59.0")
	root := newRoot(t)
	today := realRules(t)
	table := *today
	table.Release = 59
	for _, stale := range staleRules(generate(io.Discard, root, old, &table, false)) {
		remove(&table, stale)
	}
	require.NoError(t, generate(io.Discard, root, old, &table, true), "the rules are now exactly those of 59")
	require.Equal(t, "59.0\n", readFile(t, root, versionPath))

	list := generate(io.Discard, root, realHeaders(t), &table, true)
	t.Log(list)
	questions, ok := errors.AsType[bind.Questions](list)
	require.True(t, ok)
	assert.Empty(t, staleRules(list))
	assert.Equal(t, "59.0\n", readFile(t, root, versionPath), "a run that stops pins nothing")
	for _, count := range []string{"ibv_dm_export_dmabuf_fd", "ibv_export_buf_dmabuf_fd", "efadv_get_max_sq_depth", "efadv_get_max_rq_depth"} {
		assert.Contains(t, list.Error(), `"`+count+`": {Result: Count`)
	}

	answer(t, &table, today, questions)
	for key, name := range today.Renamed {
		if strings.Contains(list.Error(), key+": its Go name") {
			setRule(&table, "Renamed", key, reflect.ValueOf(name))
		}
	}
	require.NoError(t, generate(io.Discard, root, realHeaders(t), &table, true))
	requireCommitted(t, root)
}

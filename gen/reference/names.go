package main

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/efa-go/verbs/gen/internal/manifest"
)

var sections = []struct {
	title string
	kinds []manifest.Kind
}{
	{"Externs", []manifest.Kind{manifest.Extern}},
	{"Static inlines", []manifest.Kind{manifest.Inline}},
	{"Function-like macros", []manifest.Kind{manifest.Macro}},
	{"Structs", []manifest.Kind{manifest.Struct, manifest.Opaque}},
	{"Unions", []manifest.Kind{manifest.Union}},
	{"Enums", []manifest.Kind{manifest.Enum}},
	{"Enumerators", []manifest.Kind{manifest.Enumerator}},
	{"Constant macros", []manifest.Kind{manifest.Constant}},
	{"Excluded", []manifest.Kind{manifest.Excluded}},
}

// nameTable prints the table from C names to Go names.
func nameTable(m manifest.Manifest) []byte {
	aliases := map[string]string{}
	for _, e := range m.Entries {
		if e.Kind == manifest.Alias {
			aliases[e.C] = "also `" + e.Go + "`"
		}
	}
	var counts, tables bytes.Buffer
	total := 0
	for _, section := range sections {
		rows := slices.DeleteFunc(slices.Clone(m.Entries), func(e manifest.Entry) bool { return !slices.Contains(section.kinds, e.Kind) })
		slices.SortFunc(rows, func(a, b manifest.Entry) int { return cmp.Compare(a.C, b.C) })
		total += len(rows)
		fmt.Fprintf(&counts, "| [%s](#%s) | %d |\n", section.title, slug(section.title), len(rows))
		fmt.Fprintf(&tables, "\n## %s\n\n| C | Go | Note |\n|---|---|---|\n", section.title)
		for _, e := range rows {
			fmt.Fprintf(&tables, "| `%s` | %s | %s |\n", e.C, goCell(e), cmp.Or(aliases[e.C], e.Note))
		}
	}
	return fmt.Appendf(nil, `%s# C names and Go names

All %d declarations (100%%) of verbs.h, efadv.h and what they include from infiniband/
in rdma-core %s are bound in package [verbs](verbs.md) or excluded: the generator
stops at one that is neither. An excluded header counts as one.
The count includes the kernel's declarations that verbs_api.h renames. A name with
a dot is a record defined inside another. Sizes are amd64's.

| Kind | Count |
|---|---|
%s%s`, banner, total, m.Release, &counts, &tables)
}

func goCell(e manifest.Entry) string {
	switch {
	case e.Go == "":
		return "none"
	case e.Callable():
		return fmt.Sprintf("[%s](verbs.md#%s)", e.Go, e.Go)
	default:
		return "`" + e.Go + "`"
	}
}

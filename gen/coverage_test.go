//go:build linux && (amd64 || arm64)

package main

import (
	"debug/dwarf"
	"debug/elf"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/gen/internal/manifest"
	"github.com/efa-go/verbs/gen/internal/rules"
)

var unusedField = regexp.MustCompile(`^_|^reserved|placeholder`)

// boundHeader reports whether some text holds the path of a header under infiniband/ that is not excluded.
func boundHeader(text string) bool {
	m := regexp.MustCompile(`infiniband/([\w/-]+\.h)`).FindStringSubmatch(text)
	return m != nil && rules.RDMACore.Excluded[m[1]] == ""
}

// typesByGCC returns the tags, enumerators and fields in an object's debug information.
func typesByGCC(t *testing.T, object string) (names []string) {
	file, err := elf.Open(object)
	require.NoError(t, err)
	defer file.Close()
	data, err := file.DWARF()
	require.NoError(t, err)
	reader := data.Reader()
	unit, err := reader.Next()
	require.NoError(t, err)
	table, err := data.LineReader(unit)
	require.NoError(t, err)
	for {
		entry, err := reader.Next()
		require.NoError(t, err)
		if entry == nil {
			return names
		}
		reader.SkipChildren()
		if index, ok := entry.Val(dwarf.AttrDeclFile).(int64); ok && entry.Tag != dwarf.TagSubprogram && boundHeader(table.Files()[index].Name) {
			typ, err := data.Type(entry.Offset)
			require.NoError(t, err)
			names = append(names, namesIn(typ)...)
		}
	}
}

func namesIn(typ dwarf.Type) (names []string) {
	switch typ := typ.(type) {
	case *dwarf.EnumType:
		names = append(names, typ.EnumName)
		for _, v := range typ.Val {
			names = append(names, v.Name)
		}
	case *dwarf.StructType:
		names = append(names, typ.StructName)
		for _, f := range typ.Field {
			if typ.StructName != "" && f.Name != "" && !unusedField.MatchString(f.Name) {
				names = append(names, typ.StructName+"."+f.Name)
			}
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

func funcsByGCC(prototypes string) (names []string) {
	for _, m := range regexp.MustCompile(`(\S+):\d+:\w+ \*/ .*?(\w+) \(`).FindAllStringSubmatch(prototypes, -1) {
		if boundHeader(m[1]) {
			names = append(names, m[2])
		}
	}
	return names
}

func macrosByGCC(preprocessed string) (names []string) {
	define := regexp.MustCompile(`^#define (\w+)\S* \S`)
	inHeader := false
	for _, line := range lines(preprocessed) {
		if strings.HasPrefix(line, "# ") {
			inHeader = boundHeader(line)
		} else if m := define.FindStringSubmatch(line); m != nil && inHeader {
			names = append(names, m[1])
		} else if name, ok := strings.CutPrefix(line, "#undef "); ok {
			names = slices.DeleteFunc(names, func(n string) bool { return n == name })
		}
	}
	return names
}

// gcc, which shares nothing with the generator's parser, says what the headers declare.
func TestEveryDeclarationIsBoundOrExcluded(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	gcc := []string{host.cc, "-I" + filepath.Join(realHeaders(t), "include"), "-xc", "headers/umbrella.h"}
	object, prototypes := filepath.Join(dir, "umbrella.o"), filepath.Join(dir, "prototypes")
	run(t, nil, append(gcc, "-c", "-g", "-fno-eliminate-unused-debug-types", "-fkeep-inline-functions", "-aux-info", prototypes, "-o", object)...)

	listed, excluded := map[string]bool{}, 0
	for _, e := range committedManifest(t).Entries {
		listed[e.C] = true
		if e.Kind == manifest.Excluded {
			excluded++
		}
	}
	for kind, names := range map[string][]string{
		"types, enumerators and fields": typesByGCC(t, object),
		"functions":                     funcsByGCC(readFile(t, prototypes)),
		"macros":                        macrosByGCC(run(t, nil, append(gcc, "-E", "-dD")...)),
	} {
		t.Logf("%d %s", len(names), kind)
		require.NotEmpty(t, names, kind)
		assert.Empty(t, slices.DeleteFunc(names, func(name string) bool { return listed[name] }), "%s that the generator missed", kind)
	}
	assert.LessOrEqual(t, excluded, 5)
}

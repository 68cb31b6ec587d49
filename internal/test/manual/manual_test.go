package manual

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

var (
	codeBlock     = regexp.MustCompile("(?ms)^ *```.*?^ *```$")
	codeSpan      = regexp.MustCompile("`[^`]*`")
	relativeLink  = regexp.MustCompile(`\]\(([^):]+)\)`)
	heading       = regexp.MustCompile(`(?m)^#+ (.*)$`)
	htmlAnchor    = regexp.MustCompile(`<a id="([^"]+)"></a>`)
	notInAnchor   = regexp.MustCompile(`<[^>]*>|[^\pL\pN_ -]`)
	table         = regexp.MustCompile(`(?m)(^\|.*\n?)+`)
	delimitersRow = regexp.MustCompile(`^(\| *:?-+:? *)+\|$`)
)

// readProse returns a page without its code blocks.
func readProse(files fs.FS, page string) (string, error) {
	text, err := fs.ReadFile(files, page)
	return codeBlock.ReplaceAllString(string(text), ""), err
}

// anchors lists a page's own anchors, and those that GitHub makes of its headings.
func anchors(prose string) map[string]bool {
	found := map[string]bool{}
	for _, match := range htmlAnchor.FindAllStringSubmatch(prose, -1) {
		found[match[1]] = true
	}
	for _, match := range heading.FindAllStringSubmatch(prose, -1) {
		words := notInAnchor.ReplaceAllString(strings.ToLower(match[1]), "")
		found[strings.ReplaceAll(words, " ", "-")] = true
	}
	return found
}

func brokenLinks(files fs.FS, page, prose string) []string {
	var faults []string
	anchorsOf := map[string]map[string]bool{page: anchors(prose)}
	for _, link := range relativeLink.FindAllStringSubmatch(codeSpan.ReplaceAllString(prose, ""), -1) {
		file, anchor, hasAnchor := strings.Cut(link[1], "#")
		target := page
		if file != "" {
			target = path.Join(path.Dir(page), file)
		}
		if _, err := fs.Stat(files, target); err != nil {
			faults = append(faults, "no file for "+link[1])
			continue
		}
		if !hasAnchor {
			continue
		}
		if anchorsOf[target] == nil {
			text, _ := readProse(files, target) // a folder has no anchors
			anchorsOf[target] = anchors(text)
		}
		if !anchorsOf[target][anchor] {
			faults = append(faults, "no anchor for "+link[1])
		}
	}
	return faults
}

// cells counts as GitHub does, where a bar ends a cell even in a code span, unless it is escaped.
func cells(row string) int {
	inner := strings.TrimSuffix(strings.ReplaceAll(row[1:], `\|`, ""), "|")
	return strings.Count(inner, "|") + 1
}

func brokenTables(prose string) []string {
	var faults []string
	for _, text := range table.FindAllString(prose, -1) {
		rows := strings.Split(strings.TrimSpace(text), "\n")
		if len(rows) < 2 || !delimitersRow.MatchString(rows[1]) {
			faults = append(faults, "no header above "+rows[0])
		}
		for _, row := range rows {
			if cells(row) != cells(rows[0]) {
				faults = append(faults, fmt.Sprintf("not %d cells in %s", cells(rows[0]), row))
			}
		}
	}
	return faults
}

func faultsOf(t *testing.T, files fs.FS, page string) []string {
	t.Helper()
	prose, err := readProse(files, page)
	require.NoError(t, err)
	return append(brokenLinks(files, page, prose), brokenTables(prose)...)
}

func TestLinksAndTables(t *testing.T) {
	files := os.DirFS("../../..")
	for _, pattern := range []string{"README.md", "CHANGELOG.md", "docs/*.md", "docs/*/*.md"} {
		pages, err := fs.Glob(files, pattern)
		require.NoError(t, err)
		require.NotEmpty(t, pages, pattern)
		for _, page := range pages {
			for _, fault := range faultsOf(t, files, page) {
				t.Errorf("%s: %s", page, fault)
			}
		}
	}
}

func TestPlantedFaultsAreFound(t *testing.T) {
	const header = "| a | b |\n|---|--:|\n"
	for page, want := range map[string][]string{
		"# Top\n[a](#top) [b](b.md#use-efaopen) [c](../docs/b.md#QP.Close) [d](https://go.dev)": nil,
		"`f[int](x)`\n```go\nf[int](x)\n```\n" + header + "| `x\\|y` | |\n":                     nil,

		"[a](c.md)":                {"no file for c.md"},
		"[a](b.md#top)":            {"no anchor for b.md#top"},
		"[a](#use-efaopen)":        {"no anchor for #use-efaopen"},
		"[a](b.md#comment)":        {"no anchor for b.md#comment"},
		header + "| 1 |\n":         {"not 2 cells in | 1 |"},
		header + "| `x|y` | 2 |\n": {"not 2 cells in | `x|y` | 2 |"},
		header + "\n| 1 | 2 |\n":   {"no header above | 1 | 2 |"},
	} {
		files := fstest.MapFS{
			"docs/a.md": {Data: []byte(page)},
			"docs/b.md": {Data: []byte("## Use `efa.Open`\n<a id=\"QP.Close\"></a>\n```sh\n# comment\n```\n")},
		}
		require.Equal(t, want, faultsOf(t, files, "docs/a.md"), page)
	}
}

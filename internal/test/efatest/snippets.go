package efatest

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// RequireSnippets requires that a Markdown page has Go code, and that each block of it
// stands, indentation aside, in one of the source files.
func RequireSnippets(t testing.TB, page string, sources ...string) {
	t.Helper()
	unindent := func(code []byte) string { return string(regexp.MustCompile(`(?m)^\s+`).ReplaceAll(code, nil)) }
	var code string
	for _, source := range sources {
		code += unindent(Must(os.ReadFile(source))(t))
	}
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllSubmatch(Must(os.ReadFile(page))(t), -1)
	require.NotEmpty(t, blocks)
	for _, block := range blocks {
		require.True(t, strings.Contains(code, unindent(block[1])), "%s has code that is not in %v:\n%s", page, sources, block[1])
	}
}

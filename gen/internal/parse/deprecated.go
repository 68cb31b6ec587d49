package parse

import (
	"regexp"
	"strings"

	"modernc.org/cc/v4"
)

// deprecatedAttribute matches the attribute in compacted C, and its message if it has one.
const deprecatedAttribute = `__attribute(?:__)?\(\((?:[^;{}]*?,)??(?:__)?deprecated(?:__)?\b(?:\(((?:"(?:[^"\\]|\\.)*")+)\))?`

var (
	deprecatedDeclaration = regexp.MustCompile(deprecatedAttribute)
	deprecatedEnumerator  = regexp.MustCompile(`[{,](\w+) ` + deprecatedAttribute)
)

func unquote(literals string) string {
	return strings.Trim(strings.ReplaceAll(literals, `""`, ""), `"`)
}

// deprecation reports whether a declaration has the attribute outside its braces.
func deprecation(declaration cc.Node) (message string, deprecated bool) {
	var outside []cc.Token
	depth := 0
	for _, token := range cc.NodeTokens(declaration) {
		switch {
		case token.Ch == '{':
			depth++
		case token.Ch == '}':
			depth--
		case depth == 0:
			outside = append(outside, token)
		}
	}
	m := deprecatedDeclaration.FindStringSubmatch(spell(outside))
	if m == nil {
		return "", false
	}
	return unquote(m[1]), true
}

// noteDeprecation records a name if its declaration has the attribute.
func (r *reader) noteDeprecation(name string, declaration cc.Node) {
	if message, ok := deprecation(declaration); ok && name != "" {
		r.unit.Deprecated[name] = message
	}
}

// readDeprecatedEnumerators searches the preprocessed text, since cc's parser
// drops an enumerator's attributes.
func (r *reader) readDeprecatedEnumerators(preprocessed string) {
	for _, m := range deprecatedEnumerator.FindAllStringSubmatch(compact(preprocessed), -1) {
		if c, ok := r.enumerators[m[1]]; ok {
			r.unit.Deprecated[c.Name] = unquote(m[2])
		}
	}
}

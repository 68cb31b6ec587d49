package bind

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/efa-go/verbs/gen/internal/cdecl"
	"github.com/efa-go/verbs/gen/internal/rules"
)

// The guesses here are only ever proposed. A run that makes one generates nothing.

var dataPathName = regexp.MustCompile(`_post_|_wr_|_wc_|poll`)

// clue is a sign of what a function's int means.
type clue struct {
	in      string // "comment", "body" or "name"
	pattern *regexp.Regexp
	result  rules.Result
}

// clues holds the strongest first.
var clues = []clue{
	{"comment", regexp.MustCompile(`(?i)\breturns?:? (?:0|zero) (?:on|upon|for|if) success`), rules.Status},
	{"comment", regexp.MustCompile(`(?i)\breturn(?:s|ed)?\b[^.]{0,40}?\b(?:fd|descriptor|number of|count|index|depth|size|length)\b`), rules.Count},
	{"comment", regexp.MustCompile(`(?i)\breturns?:? (?:1|true|non-?zero) (?:if|when)\b`), rules.Truth},
	{"body", regexp.MustCompile(`return E[A-Z]+;`), rules.Status},
	{"body", regexp.MustCompile(`return-(?:1|E[A-Z]+);`), rules.Count},
	{"body", regexp.MustCompile(`return(?:!|[^;?]*[=!]=[^;?]*;)`), rules.Truth},
	{"body", regexp.MustCompile(`^return [\w.]+(?:->[\w.]+)+;$`), rules.Value},
	{"name", regexp.MustCompile(`_(?:fd|index|depth|count)$|_get_(?:max|num)_`), rules.Count},
	{"name", regexp.MustCompile(`_(?:is|has)_`), rules.Truth},
}

// prose returns a comment as one line, without its stars.
func prose(comment string) string {
	return strings.Join(strings.Fields(strings.ReplaceAll(comment, "*", " ")), " ")
}

// guessResult returns a function's likely convention, and the reason.
func (b *binder) guessResult(fn *cdecl.Func) (rules.Result, string) {
	if fn.Forward != nil && fn.Forward.Extern != "" {
		for _, callee := range b.pkg.Funcs {
			if callee.C.Name == fn.Forward.Extern && suits(callee.Convention, fn.Result) {
				return callee.Convention, "it returns what " + callee.C.Name + " does"
			}
		}
	}
	t := fn.Result
	switch {
	case suits(rules.None, t):
		return rules.None, "it returns nothing"
	case suits(rules.Text, t) && t.Elem.Const:
		return rules.Text, "it returns a constant string"
	case suits(rules.Object, t):
		return rules.Object, "a null result usually sets errno"
	case t.Name == "ssize_t":
		return rules.Count, "it returns an ssize_t"
	case !suits(rules.Status, t):
		return rules.Value, "its result has no room for an error"
	}
	if tag, ok := b.rules.Typed[fn.Name+".return"]; ok {
		return rules.Value, "Typed makes it an " + tag
	}
	texts := map[string]string{"comment": prose(fn.Comment), "body": fn.Body, "name": fn.Name}
	for _, c := range clues {
		if found := c.pattern.FindString(texts[c.in]); found != "" {
			return c.result, fmt.Sprintf("its %s has %q", c.in, found)
		}
	}
	return rules.Status, "nothing says what its int is; a count or a descriptor needs Count"
}

var (
	cookieName   = regexp.MustCompile(`(?:^|_)(?:context|cookie)$`)
	memoryName   = regexp.MustCompile(`^(?:addr|ptr|buf|buffer)$`)
	keptSentence = regexp.MustCompile(`(?i)\b(?:(?:remain|stay)s? valid|outlives?|until|keeps?|kept|retain(?:s|ed)?)\b`)
	sentenceEnd  = regexp.MustCompile(`\. | @\w+ ?[:-]`)
)

// guessKept reports whether C is likely to hold on to a pointer, and the reason.
func guessKept(fn *cdecl.Func, p pointer) (bool, string) {
	name := regexp.QuoteMeta(p.name)
	isBytes := p.t.Kind == cdecl.Pointer && p.t.Elem.Kind != cdecl.RecordRef && p.t.Elem.Kind != cdecl.Pointer
	word := regexp.MustCompile(`\b` + name + `\b`)
	saysKept := func(sentence string) bool { return word.MatchString(sentence) && keptSentence.MatchString(sentence) }
	switch {
	case regexp.MustCompile(`(?:->|\.)\w+=` + name + `;`).MatchString(fn.Body):
		return true, "its body stores " + p.path
	case slices.ContainsFunc(sentences(prose(fn.Comment)), saysKept):
		return true, "its comment suggests that C keeps " + p.path
	case isBytes && cookieName.MatchString(p.name):
		return true, p.path + " looks like a cookie that C hands back later"
	case isBytes && memoryName.MatchString(p.name) && fn.Result.Kind == cdecl.Pointer:
		return true, p.path + " looks like the memory of a new object"
	default:
		return false, "nothing says that C keeps " + p.path
	}
}

// sentences splits a comment after each full stop, and before each "@parameter:".
func sentences(text string) (list []string) {
	start := 0
	for _, end := range sentenceEnd.FindAllStringIndex(text, -1) {
		list = append(list, text[start:end[0]])
		start = end[0]
	}
	return append(list, text[start:])
}

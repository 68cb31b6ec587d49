package emit

import (
	"fmt"
	"strings"

	"github.com/dave/jennifer/jen"

	"github.com/efa-go/verbs/gen/internal/api"
	"github.com/efa-go/verbs/gen/internal/rules"
)

// doc starts a declaration with a comment of one paragraph.
func doc(f *jen.File, format string, args ...any) { paragraphs(f, fmt.Sprintf(format, args...)) }

// paragraphs starts a declaration with its comment, wrapped. It leaves out the empty texts.
func paragraphs(f *jen.File, texts ...string) {
	f.Line()
	for i, text := range texts {
		if text == "" {
			continue
		}
		if i > 0 {
			f.Comment("//")
		}
		for _, line := range wrap(text) {
			f.Comment(line)
		}
	}
}

// wrap breaks a paragraph into the lines of a comment.
func wrap(text string) (lines []string) {
	const width = 80
	line := ""
	for word := range strings.FieldsSeq(text) {
		if line != "" && len(line)+len(word) >= width && !strings.HasPrefix(word, "https://") {
			lines = append(lines, line)
			line = ""
		}
		line = strings.TrimSpace(line + " " + word)
	}
	return append(lines, line)
}

// describedDoc starts a declaration with its description, its notices and where it
// comes from. The origin is a sentence with no subject.
func describedDoc(f *jen.File, name string, d rules.Description, origin string, notices ...string) {
	if d.Text == "" {
		paragraphs(f, append([]string{name + " " + origin}, notices...)...)
		return
	}
	var link string
	if page, url := d.ManualPage(); page != "" {
		origin = fmt.Sprintf("%s See [%s].", origin, page)
		link = fmt.Sprintf("[%s]: %s", page, url)
	}
	paragraphs(f, append(append([]string{name + " " + d.Text}, notices...), "It "+origin, link)...)
}

// deprecation returns the paragraph that Go's tools look for, or "" if the C name
// is not deprecated. Upstream's own message goes only to the report.
func deprecation(p *api.Package, c string) string {
	if _, ok := p.C.Deprecated[c]; !ok {
		return ""
	}
	return "Deprecated: rdma-core marks " + c + " as deprecated."
}

// keptWarning says which pointers C holds on to after a call.
func keptWarning(fn *api.Func) string {
	if len(fn.Kept) == 0 {
		return ""
	}
	text := fmt.Sprintf("C keeps %s after the call, unseen by the garbage collector. "+
		"Pin Go memory with a [runtime.Pinner] for as long as the object lives.", strings.Join(fn.Kept, " and "))
	if fn.TakesAddress() {
		text += " Write the conversion to uintptr in the call itself, which moves the memory off the stack."
	}
	return text
}

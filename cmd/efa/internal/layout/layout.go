// Package layout fits text and tables to a terminal of 80 columns.
package layout

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"unicode/utf8"
)

// Width is the most columns that a line takes, unless it has a word that is longer.
const Width = 80

const gap = "  "

// Wrap breaks text at spaces into lines. The first starts with first, and the others with rest.
func Wrap(first, rest, text string) string {
	var lines strings.Builder
	line, empty := first, true
	for word := range strings.FieldsSeq(text) {
		switch {
		case empty:
			line, empty = line+word, false
		case utf8.RuneCountInString(line+" "+word) > Width:
			lines.WriteString(line + "\n")
			line = rest + word
		default:
			line += " " + word
		}
	}
	return lines.String() + strings.TrimRight(line, " ") + "\n"
}

// alignLeft lines up the first cells of each row. Each line ends in a gap.
func alignLeft(rows [][]string, cells int) []string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, len(gap), ' ', 0)
	for _, row := range rows {
		for _, cell := range row[:cells] {
			fmt.Fprint(w, cell, "\t")
		}
		fmt.Fprintln(w)
	}
	_ = w.Flush() // a Builder does not fail
	return strings.Split(text.String(), "\n")[:len(rows)]
}

// Table lines up rows of one length on the left, and wraps the last column.
func Table(rows [][]string) string {
	if len(rows) == 0 {
		return ""
	}
	var text strings.Builder
	last := len(rows[0]) - 1
	for i, start := range alignLeft(rows, last) {
		text.WriteString(Wrap(start, strings.Repeat(" ", utf8.RuneCountInString(start)), rows[i][last]))
	}
	return text.String()
}

// Matrix lines up rows of one length whose first few cells are labels, and whose others
// are figures. Figures that do not fit go to further blocks, which repeat the labels.
// A tabwriter cannot do that, nor put labels on the left and figures on the right.
func Matrix(rows [][]string, labels int) string {
	starts := alignLeft(rows, labels)
	blocks := [][]string{slices.Clone(starts)}
	for column := labels; column < len(rows[0]); column++ {
		width := 0
		for _, row := range rows {
			width = max(width, utf8.RuneCountInString(row[column]))
		}
		lines := blocks[len(blocks)-1]
		if column > labels && utf8.RuneCountInString(lines[0])+width > Width {
			lines = slices.Clone(starts)
			blocks = append(blocks, lines)
		}
		for i, row := range rows {
			lines[i] += fmt.Sprintf("%*s%s", width, row[column], gap)
		}
	}
	var text strings.Builder
	for i, lines := range blocks {
		if i > 0 {
			text.WriteString("\n")
		}
		for _, line := range lines {
			text.WriteString(strings.TrimRight(line, " ") + "\n")
		}
	}
	return text.String()
}

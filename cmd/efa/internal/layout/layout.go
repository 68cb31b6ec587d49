// Package layout fits text and tables to a terminal of 80 columns.
package layout

import (
	"strings"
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

// columnWidths needs rows of one length.
func columnWidths(rows [][]string) []int {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	return widths
}

func padding(cell string, width int) string {
	return strings.Repeat(" ", width-utf8.RuneCountInString(cell))
}

func alignLeft(cells []string, widths []int) (line string) {
	for i, cell := range cells {
		line += cell + padding(cell, widths[i]) + gap
	}
	return line
}

// Table lines up rows of one length on the left, and wraps the last column.
func Table(rows [][]string) string {
	if len(rows) == 0 {
		return ""
	}
	var text strings.Builder
	widths, last := columnWidths(rows), len(rows[0])-1
	for _, row := range rows {
		start := alignLeft(row[:last], widths)
		text.WriteString(Wrap(start, padding("", utf8.RuneCountInString(start)), row[last]))
	}
	return text.String()
}

// Matrix lines up rows of one length whose first few cells are labels, and whose others
// are figures. Figures that do not fit go to further blocks, which repeat the labels.
func Matrix(rows [][]string, labels int) string {
	widths := columnWidths(rows)
	var blocks []string
	for next := labels; next < len(widths) || blocks == nil; {
		lines := make([]string, len(rows))
		for i, row := range rows {
			lines[i] = strings.TrimSuffix(alignLeft(row[:labels], widths), gap)
		}
		for first := next; next < len(widths); next++ {
			if next > first && utf8.RuneCountInString(lines[0])+len(gap)+widths[next] > Width {
				break
			}
			for i, row := range rows {
				lines[i] += gap + padding(row[next], widths[next]) + row[next]
			}
		}
		var block strings.Builder
		for _, line := range lines {
			block.WriteString(strings.TrimRight(line, " ") + "\n")
		}
		blocks = append(blocks, block.String())
	}
	return strings.Join(blocks, "\n")
}

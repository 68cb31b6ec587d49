package main

import (
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"strings"

	"github.com/spf13/cobra"

	"github.com/efa-go/verbs/cmd/efa/internal/inventory"
	"github.com/efa-go/verbs/cmd/efa/internal/layout"
	"github.com/efa-go/verbs/efasim"
)

const emulatedNotice = "Emulated devices: no figure here is EFA's."

// label is in every JSON object. The rest of the command learns from it whether the devices
// are emulated.
type label struct {
	Hostname string `json:"hostname"`
	Emulated bool   `json:"emulated"`
	Notice   string `json:"notice,omitempty"`
}

// output writes a subcommand's findings as text or as JSON.
type output struct {
	label
	json           bool
	stdout, stderr io.Writer
	begun          bool
	// err is the first failure to write text.
	err error
}

func newOutput(cmd *cobra.Command, asJSON bool) *output {
	o := &output{json: asJSON, stdout: cmd.OutOrStdout(), stderr: cmd.ErrOrStderr()}
	o.Hostname = inventory.Hostname()
	if efasim.Current() != nil {
		o.Emulated = true
		o.Notice = emulatedNotice
	}
	return o
}

// printf writes text, under the notice if there is one. With --json it does nothing.
func (o *output) printf(format string, args ...any) {
	if o.json || o.err != nil {
		return
	}
	if o.Emulated && !o.begun {
		format = emulatedNotice + "\n" + format
	}
	o.begun = true
	_, o.err = fmt.Fprintf(o.stdout, format, args...)
}

// table is printf for rows whose columns are to line up. It wraps the last column.
func (o *output) table(rows [][]string) { o.printf("%s", layout.Table(rows)) }

// paragraph is printf for text that is to be wrapped, with each line after indent.
func (o *output) paragraph(indent, text string) { o.printf("%s", layout.Wrap(indent, indent, text)) }

// describeDevices names some of total devices, or counts them if they are all, and many.
func describeDevices(names []string, total int) string {
	if len(names) == total && total > 2 {
		return fmt.Sprintf("all %d devices", total)
	}
	return strings.Join(names, ", ")
}

// groupBy yields the items that have one key together, in the order of each key's first.
func groupBy[T any, K comparable](items []T, key func(T) K) iter.Seq2[K, []T] {
	var keys []K
	groups := map[K][]T{}
	for _, item := range items {
		k := key(item)
		if groups[k] == nil {
			keys = append(keys, k)
		}
		groups[k] = append(groups[k], item)
	}
	return func(yield func(K, []T) bool) {
		for _, k := range keys {
			if !yield(k, groups[k]) {
				return
			}
		}
	}
}

// finish writes report if --json asks for it, and says whether all output was written.
func (o *output) finish(report any) error {
	if !o.json {
		return o.err
	}
	encoder := json.NewEncoder(o.stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(report)
}

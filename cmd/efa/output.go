package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/efa-go/verbs/efasim"
)

const emulatedNotice = "Emulated devices: no figure here is EFA's."

// label is in every JSON object. Nothing else in the command knows whether the devices
// are emulated.
type label struct {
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
	if efasim.Current() != nil {
		o.label = label{Emulated: true, Notice: emulatedNotice}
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

// table is printf for rows whose columns are to line up.
func (o *output) table(rows [][]string) {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush() // a Builder takes all
	o.printf("%s", text.String())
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

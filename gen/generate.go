package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"

	"github.com/efa-go/verbs/gen/internal/bind"
	"github.com/efa-go/verbs/gen/internal/emit"
	"github.com/efa-go/verbs/gen/internal/manifest"
	"github.com/efa-go/verbs/gen/internal/output"
	"github.com/efa-go/verbs/gen/internal/parse"
	"github.com/efa-go/verbs/gen/internal/rules"
)

// generate runs the pipeline for the module at root, and reports the changes.
// It writes nothing until every file is ready.
func generate(report io.Writer, root, prefix string, table *rules.Table) error {
	unit, err := parse.Tree(prefix, filepath.Join(root, "headers", "umbrella.h"))
	if err != nil {
		return err
	}
	pkg, err := bind.Package(unit, table)
	if err != nil {
		return err
	}
	files, err := emit.Files(pkg)
	if err != nil {
		return err
	}
	before, err := manifest.Read(root)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w; restore it from git, or remove it", err)
	}
	after := manifest.Of(pkg)
	files[manifest.Path] = after.Marshal()
	if err := output.Write(root, files); err != nil {
		return err
	}
	_, err = io.WriteString(report, manifest.Report(before, after))
	return err
}

package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"

	"github.com/efa-go/verbs/gen/internal/api"
	"github.com/efa-go/verbs/gen/internal/bind"
	"github.com/efa-go/verbs/gen/internal/emit"
	"github.com/efa-go/verbs/gen/internal/handwritten"
	"github.com/efa-go/verbs/gen/internal/manifest"
	"github.com/efa-go/verbs/gen/internal/output"
	"github.com/efa-go/verbs/gen/internal/parse"
	"github.com/efa-go/verbs/gen/internal/rules"
)

// generate runs the pipeline for the module at root, and reports the changes.
// It writes nothing until every file is ready.
func generate(report io.Writer, root, prefix string, table *rules.Table) error {
	pkg, bindErr := bindTree(root, prefix, table)
	before, err := manifest.Read(root)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return errors.Join(bindErr, fmt.Errorf("%w; restore it from git, or remove it", err))
	}
	if bindErr != nil {
		return bindErr
	}
	files, err := emit.Files(pkg)
	if err != nil {
		return err
	}
	after := manifest.Of(pkg)
	files[manifest.Path] = after.Marshal()
	if err := output.Write(root, files); err != nil {
		return err
	}
	_, err = io.WriteString(report, manifest.Notices(pkg, after)+manifest.Report(before, after))
	return err
}

// bindTree decides what to generate from the rdma-core under prefix.
func bindTree(root, prefix string, table *rules.Table) (*api.Package, error) {
	unit, parseErr := parse.Tree(prefix, filepath.Join(root, "headers", "umbrella.h"), table)
	hand, handErr := handwritten.Read(root)
	if err := errors.Join(parseErr, handErr); err != nil {
		return nil, err
	}
	return bind.Package(unit, table, hand)
}

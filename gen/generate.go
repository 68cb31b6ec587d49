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

// generate runs the pipeline for the module at root, and reports the changes. With pin
// it also makes the release the pinned one. It writes nothing until every file is ready.
func generate(report io.Writer, root, prefix string, table *rules.Table, pin bool) error {
	before, readErr := manifest.Read(root)
	if errors.Is(readErr, fs.ErrNotExist) {
		readErr = nil
	} else if readErr != nil {
		readErr = fmt.Errorf("%w; restore it from git, or remove it", readErr)
	}
	pkg, bindErr := bindTree(root, prefix, table, before)
	if err := errors.Join(readErr, bindErr); err != nil {
		return err
	}
	files, err := emit.Files(pkg)
	if err != nil {
		return err
	}
	after := manifest.Of(pkg)
	files[manifest.Path] = after.Marshal()
	if pin {
		if err := addPin(files, prefix, pkg.C); err != nil {
			return err
		}
	}
	if err := output.Write(root, files); err != nil {
		return err
	}
	_, err = io.WriteString(report, manifest.Notices(pkg, after)+manifest.Report(before, after))
	return err
}

// bindTree decides what to generate from the rdma-core under prefix.
func bindTree(root, prefix string, table *rules.Table, before manifest.Manifest) (*api.Package, error) {
	unit, parseErr := parse.Tree(prefix, filepath.Join(root, "headers", "umbrella.h"), table)
	hand, handErr := handwritten.Read(root)
	if err := errors.Join(parseErr, handErr); err != nil {
		return nil, err
	}
	return bind.Package(unit, table, hand, before)
}

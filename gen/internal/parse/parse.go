// Package parse reads an installed rdma-core, headers and libraries, into a [cdecl.Unit].
package parse

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"modernc.org/cc/v4"

	"github.com/efa-go/verbs/gen/internal/cdecl"
)

// aliasHeader gives public names, by macro, to some of the kernel's declarations.
const aliasHeader = "verbs_api.h"

var boundHeaders = []string{"verbs.h", "efadv.h"}

// reader holds the state of one parse.
type reader struct {
	ast         *cc.AST
	unit        *cdecl.Unit
	dir         string            // the folder of the bound headers
	sources     map[string][]byte // their text, by file name
	public      map[string]string // from a kernel name to its public one
	enumerators map[string]cdecl.Constant
	records     map[string]*cdecl.Record
}

// Tree parses the umbrella header against the rdma-core installed under prefix.
func Tree(prefix, umbrella string) (*cdecl.Unit, error) {
	r := &reader{
		unit:        &cdecl.Unit{},
		dir:         filepath.Join(prefix, "include", "infiniband"),
		sources:     map[string][]byte{},
		public:      map[string]string{},
		enumerators: map[string]cdecl.Constant{},
		records:     map[string]*cdecl.Record{},
	}
	// Reading them first also keeps the system's copies from standing in.
	for _, name := range append([]string{aliasHeader}, boundHeaders...) {
		text, err := os.ReadFile(filepath.Join(r.dir, name))
		if err != nil {
			return nil, fmt.Errorf("%s needs a header that is missing: %w; name a tree that holds include/infiniband and lib", umbrella, err)
		}
		r.sources[name] = text
	}
	if err := r.translate(umbrella); err != nil {
		return nil, err
	}
	r.readAliases()
	r.readDeclarations()
	r.readMacros()
	return r.unit, readLibraries(prefix, r.unit)
}

func (r *reader) translate(umbrella string) error {
	cfg, err := cc.NewConfig(runtime.GOOS, runtime.GOARCH)
	if err != nil {
		return fmt.Errorf("the generator asks the C compiler for its include folders; install gcc or set CC: %w", err)
	}
	cfg.EvalAllMacros, cfg.ABILayout, cfg.UnsignedEnums = true, true, true
	cfg.SysIncludePaths = append([]string{filepath.Dir(r.dir)}, cfg.SysIncludePaths...)
	r.ast, err = cc.Translate(cfg, []cc.Source{
		{Name: "<predefined>", Value: cfg.Predefined},
		{Name: "<builtin>", Value: cc.Builtin},
		{Name: umbrella},
	})
	if err != nil {
		return fmt.Errorf("cannot parse the headers:\n%w", err)
	}
	return nil
}

// decl places a name, and reports whether it is one to bind.
func (r *reader) decl(name string, at cc.Node) (cdecl.Decl, bool) {
	pos := at.Position()
	d := cdecl.Decl{Name: name, Header: filepath.Base(pos.Filename), Line: pos.Line}
	if public, ok := r.public[name]; ok {
		d.Name = public
		return d, true
	}
	return d, filepath.Dir(pos.Filename) == r.dir && r.sources[d.Header] != nil
}

func (r *reader) odd(d cdecl.Decl, what string) {
	r.unit.Oddities = append(r.unit.Oddities, cdecl.Oddity{Decl: d, What: what})
}

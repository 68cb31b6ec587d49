// Package parse reads an installed rdma-core, headers and libraries, into a [cdecl.Unit].
package parse

import (
	"fmt"
	"path/filepath"
	"runtime"
	"strings"

	"modernc.org/cc/v4"

	"github.com/efa-go/verbs/gen/internal/cdecl"
	"github.com/efa-go/verbs/gen/internal/rules"
)

// reader holds the state of one parse.
type reader struct {
	ast         *cc.AST
	unit        *cdecl.Unit
	rules       *rules.Table
	umbrella    string
	dir         string            // the tree's infiniband folder
	headers     map[string]bool   // the paths that were read from any infiniband folder
	sources     map[string][]byte // the text of headers, by path
	public      map[string]string // from a kernel name to its public one
	enumerators map[string]cdecl.Constant
	records     map[string]*cdecl.Record
	members     map[*cc.Declarator]cc.Node // the declaration of each field
}

// Tree parses the umbrella header against the rdma-core installed under prefix. It reads
// every header that this includes from infiniband/, directly or not, but the excluded ones.
func Tree(prefix, umbrella string, table *rules.Table) (*cdecl.Unit, error) {
	r := &reader{
		unit:        &cdecl.Unit{Deprecated: map[string]string{}},
		rules:       table,
		umbrella:    filepath.Clean(umbrella),
		dir:         filepath.Join(prefix, "include", "infiniband"),
		headers:     map[string]bool{},
		sources:     map[string][]byte{},
		public:      map[string]string{},
		enumerators: map[string]cdecl.Constant{},
		records:     map[string]*cdecl.Record{},
		members:     map[*cc.Declarator]cc.Node{},
	}
	if err := r.readUmbrella(); err != nil {
		return nil, err
	}
	preprocessed, err := r.translate()
	if err != nil {
		return nil, err
	}
	r.readAliases()
	r.readDeclarations()
	r.readDeprecatedEnumerators(preprocessed)
	r.readMacros()
	r.listHeaders()
	return r.unit, readLibraries(prefix, r.unit)
}

// translate sets r.ast, and returns the preprocessed text.
func (r *reader) translate() (string, error) {
	cfg, err := cc.NewConfig(runtime.GOOS, runtime.GOARCH)
	if err != nil {
		return "", fmt.Errorf("the generator asks the C compiler for its include folders; install gcc or set CC: %w", err)
	}
	cfg.ABILayout = true
	cfg.UnsignedEnums = true
	cfg.SysIncludePaths = append([]string{filepath.Dir(r.dir)}, cfg.SysIncludePaths...)
	cfg.IncludePaths = append([]string{"", filepath.Dir(r.dir)}, cfg.IncludePaths...)
	sources := []cc.Source{
		{Name: "<predefined>", Value: cfg.Predefined},
		{Name: "<builtin>", Value: cc.Builtin},
		{Name: r.umbrella},
	}
	var text strings.Builder
	err = cc.Preprocess(cfg, sources, &text)
	if err == nil {
		cfg.EvalAllMacros = true
		r.ast, err = cc.Translate(cfg, sources)
	}
	if err != nil {
		return "", fmt.Errorf("cannot parse the headers:\n%w", err)
	}
	return text.String(), nil
}

func (r *reader) odd(d cdecl.Decl, what string) {
	r.unit.Oddities = append(r.unit.Oddities, cdecl.Oddity{Decl: d, What: what})
}

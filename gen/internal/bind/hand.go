package bind

import (
	"fmt"
	"slices"
	"strings"

	"github.com/efa-go/verbs/gen/internal/api"
	"github.com/efa-go/verbs/gen/internal/cdecl"
	"github.com/efa-go/verbs/gen/internal/naming"
)

// bindByHand makes an inline call the hand-written function that does its work.
func (b *binder) bindByHand(fn *api.Func) {
	c, rule := fn.C, b.rules.Hand[fn.C.Name]
	fn.Hand = naming.Unexported(c.Name)
	fn.Pure = rule.Pure
	fn.Slot = nil
	fn.Extern = nil
	fn.Args = nil
	if rule.Pure {
		fn.Guard = nil
	}
	var params []string
	for _, p := range fn.Params {
		fn.Args = append(fn.Args, api.Arg{Param: p})
		params = append(params, p.Name+" "+p.Type)
	}
	if rule.Pass != "" {
		fn.Args = append(fn.Args, api.Arg{Param: api.Param{Name: naming.Declared(rule.Pass)}})
		params = append(params, naming.Param(rule.Pass)+" uint64")
	}
	signature := fmt.Sprintf("func %s(%s) %s", fn.Hand, strings.Join(params, ", "), fn.ResultList())
	if !b.checkFingerprint(c.Decl, c.Fingerprint, signature) {
		return
	}
	sameType := func(written string, arg api.Arg) bool { return written == arg.Type || arg.Type == "" }
	switch written := b.hand[fn.Hand]; {
	case written == nil:
		b.fail(c.Decl, "it is listed under Hand, but package verbs has no %s: in inlines.go, write %s", fn.Hand, signature)
	case !slices.EqualFunc(written.Params, fn.Args, sameType) || !slices.Equal(written.Results, fn.Results()):
		b.fail(c.Decl, "the hand-written %s has another signature: make it %s", fn.Hand, signature)
	}
}

func (b *binder) bindMacros() {
	for _, m := range b.unit.Macros {
		if b.excluded(m.Decl) {
			continue
		}
		if m.Attribute {
			b.pkg.Excluded = append(b.pkg.Excluded, api.Exclusion{C: m.Decl, Reason: "a compiler attribute"})
			continue
		}
		via := b.rules.Hand[m.Name].Via
		if b.checkFingerprint(m.Decl, m.Fingerprint, "it") && b.owners[via] == "" {
			b.fail(m.Decl, "it is listed under Hand, but package verbs has no %q: write the Go that stands for it, and name that in Via", via)
		}
		b.pkg.Macros = append(b.pkg.Macros, api.Macro{C: m.Decl, Via: via})
	}
}

// checkFingerprint checks that a body which cannot be generated is still one that
// the hand-written Go was compared with. It reports whether there is a rule.
func (b *binder) checkFingerprint(d cdecl.Decl, fingerprint, toWrite string) bool {
	rule, ok := lookup(b, "Hand", b.rules.Hand, d.Name)
	switch {
	case !ok:
		b.fail(d, "it is neither a constant nor a plain forwarder: write %s in inlines.go and list it under Hand with the fingerprint %q, or %s",
			toWrite, fingerprint, adviceExclude)
	case !slices.Contains(rule.Fingerprints, fingerprint):
		b.fail(d, "its body changed, and it is bound by hand: bring inlines.go or slot.go up to date, then add the fingerprint %q under Hand in gen/internal/rules",
			fingerprint)
	}
	return ok
}

// bindWrapper routes a call through the hand-written function that a rule names.
func (b *binder) bindWrapper(fn *api.Func) {
	fn.Wrapper, _ = lookup(b, "Wrapped", b.rules.Wrapped, fn.C.Name)
	if fn.Wrapper != "" && b.hand[fn.Wrapper] == nil {
		b.fail(fn.C.Decl, "it is listed under Wrapped, but package verbs has no %s: write func %[1]s(%s, func() %s) %[3]s",
			fn.Wrapper, fn.Params[0].Type, fn.ResultList())
	}
}

package bind

import (
	"fmt"
	"slices"

	"github.com/efa-go/verbs/gen/internal/api"
	"github.com/efa-go/verbs/gen/internal/manifest"
	"github.com/efa-go/verbs/gen/internal/rules"
)

// bindMove stops at a function that would call something else than it did before, which
// earlier releases may lack, until a rule says what to do.
func (b *binder) bindMove(fn *api.Func) {
	move, ruled := lookup(b, "Moved", b.rules.Moved, fn.C.Name)
	if ruled && move.To == fn.Target() {
		b.keepVersion(fn, move.Keep)
		return
	}
	old, existed := b.earlier(fn)
	if existed && old.MovesTo(fn.Target()) {
		b.askMove(fn, old)
	} else if ruled {
		b.stale(Stale{"Moved", fn.C.Name, move.To, "is not what that function calls"})
	}
}

// earlier returns what a function was in the last run. For one that the run did not have, an
// older version in the library shows what it was on earlier releases.
func (b *binder) earlier(fn *api.Func) (manifest.Entry, bool) {
	if old, ok := b.before[fn.Name]; ok || fn.Symbol == nil {
		return old, ok
	}
	for _, version := range fn.Symbol.Older {
		if b.rules.Versions[version] < fn.Since {
			return manifest.Entry{Kind: manifest.Extern, Contract: manifest.Signature(fn), Note: version}, true
		}
	}
	return manifest.Entry{}, false
}

// keepVersion makes an extern call an earlier version of its symbol.
func (b *binder) keepVersion(fn *api.Func, version string) {
	if version == "" {
		return
	}
	if !exportsOlder(fn, version) {
		b.stale(Stale{"Moved", fn.C.Name, version, "is no earlier version of that symbol in the library"})
		return
	}
	symbol := *fn.Symbol
	symbol.Version = version
	fn.Symbol = &symbol
	fn.Since = b.versionSince(fn.C.Decl, version)
}

func exportsOlder(fn *api.Func, version string) bool {
	return fn.Symbol != nil && slices.Contains(fn.Symbol.Older, version)
}

func (b *binder) askMove(fn *api.Func, old manifest.Entry) {
	move := rules.Move{To: fn.Target()}
	why := fmt.Sprintf("it was %q. This line accepts the break", old.Note)
	if exportsOlder(fn, old.Target()) {
		lookup(b, "Versions", b.rules.Versions, old.Target()) // the answer may need it, so it is not stale
		if old.Contract == manifest.Signature(fn) {
			move.Keep = old.Target()
			why = "the old version remains, and Keep goes on calling it: check that it takes today's structs, or drop Keep to accept the break"
		}
	}
	b.ask(Question{At: fn.C.Decl, Section: "Moved", Key: fn.C.Name, Proposal: move, Why: why})
}

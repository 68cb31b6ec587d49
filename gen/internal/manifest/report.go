package manifest

import (
	"fmt"
	"go/token"
	"slices"
	"strings"

	"github.com/efa-go/verbs/gen/internal/api"
)

// key identifies an entry across releases by what a caller writes, so an inline
// that becomes an extern is the same entry.
func (e Entry) key() string {
	if e.Kind == Macro || e.Kind == Excluded {
		return string(e.Kind) + " " + e.C
	}
	return e.Go
}

// Callable reports whether code outside the module can name the entry.
func (e Entry) Callable() bool {
	parts := strings.Split(strings.TrimPrefix(e.Go, "efa."), ".")
	return e.Kind != Macro && !slices.ContainsFunc(parts, func(name string) bool { return !token.IsExported(name) })
}

func (e Entry) title() string {
	if e.Go == "" {
		return fmt.Sprintf("%s %s", e.Kind, e.C)
	}
	return fmt.Sprintf("%s %s (%s)", e.Kind, e.C, e.Go)
}

func (e Entry) details() string { return strings.Trim(e.Contract+"; "+e.Note, "; ") }

// ByKey returns the entries by their Go names, and the macros and exclusions under keys of their own.
func (m Manifest) ByKey() map[string]Entry {
	index := make(map[string]Entry, len(m.Entries))
	for _, e := range m.Entries {
		index[e.key()] = e
	}
	return index
}

// Notices lists what upstream deprecates.
func Notices(p *api.Package, m Manifest) string {
	var out strings.Builder
	for _, e := range m.Entries {
		if message, ok := p.C.Deprecated[e.C]; ok && e.Kind != Storage && e.Kind != Method {
			out.WriteString(strings.TrimSuffix("deprecated "+e.title()+": "+message, ": ") + "\n")
		}
	}
	return out.String()
}

// Report lists what was added, changed and removed, with the changes that would
// break a caller last, and ends with a line that counts them.
func Report(before, after Manifest) string {
	if len(before.Entries) == 0 {
		return fmt.Sprintf("rdma-core %s: %d entries, and no earlier manifest to compare with\n", after.Release, len(after.Entries))
	}
	var safe, breaking []string
	counts := map[string]int{}
	note := func(breaks bool, change string, e Entry, details string) {
		counts[change]++
		line := strings.TrimSuffix(fmt.Sprintf("%-7s %s: %s", change, e.title(), details), ": ") + "\n"
		if breaks {
			breaking = append(breaking, "BREAKING "+line)
		} else {
			safe = append(safe, line)
		}
	}
	olds := before.ByKey()
	news := after.ByKey()
	for _, e := range after.Entries {
		if old, existed := olds[e.key()]; !existed {
			note(false, "added", e, e.details())
		} else if old != e {
			breaks := old.Contract != e.Contract && e.Callable() || old.MovesTo(e.Target())
			note(breaks, "changed", e, old.details()+" -> "+e.details())
		}
	}
	for _, old := range before.Entries {
		if _, remains := news[old.key()]; !remains {
			note(old.Callable(), "removed", old, "")
		}
	}
	return strings.Join(slices.Concat(safe, breaking), "") + fmt.Sprintf(
		"rdma-core %s -> %s: %d added, %d changed, %d removed; %d would break a caller\n",
		before.Release, after.Release, counts["added"], counts["changed"], counts["removed"], len(breaking))
}

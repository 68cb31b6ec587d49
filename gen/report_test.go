//go:build linux && (amd64 || arm64)

package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/efa-go/verbs/gen/internal/rules"
)

func TestOneRunReportsEveryProblem(t *testing.T) {
	s := newSmall(t)
	s.declare(`extern int efadv_a;
		struct efadv_b { long double x; };
		struct efadv_c { char x; int y; } __attribute__((packed));
		int efadv_d(void);
		static inline int efadv_e(struct ibv_brush *b) { return b->paint(b, 2); }
		#define efadv_f(x) (x + 1)`)
	s.rules.Renamed = map[string]string{"ibv_gone": "Gone"}
	s.rules.Hand = map[string]rules.Hand{"efadv_f": {Via: "absent"}}
	s.rules.Wrapped = map[string]string{"ibv_paint": "aroundPaint"}
	refusal := s.refusal()
	for _, want := range []string{
		"efadv_a: a variable", "efadv_b.x: the type long double", "efadv_c: it is packed", "efadv_d: neither library",
		"write func efaE(b *Brush) error in inlines.go", `efadv_f: it is listed under Hand, but package verbs has no "absent"`,
		"write func aroundPaint(*Brush, func() error) error", `Renamed["ibv_gone"] matches nothing`,
	} {
		assert.Contains(t, refusal, want)
	}
}

func TestDeprecationsReachTheCommentsAndTheReport(t *testing.T) {
	s := newSmall(t)
	edit(t, s.header("verbs.h"), "(enum ibv_colour colour);", `(enum ibv_colour colour) __attribute__((nonnull, deprecated("use a " "roller")));`)
	s.declare(`#define OLD __attribute__((__deprecated__))
		OLD static inline int efadv_old(struct ibv_brush *b, uint32_t n) { return b->paint(b, n); }
		static inline int efadv_fresh(struct ibv_brush *b, uint32_t deprecated) { return b->paint(b, deprecated); }
		struct efadv_worn { int a; } OLD;
		struct OLD efadv_tired { int a; };
		struct efadv_mixed { int kept; int gone OLD; };
		enum efadv_age { EFADV_AGE_YOUNG, EFADV_AGE_OLD OLD = 4, EFADV_AGE_OLDER OLD };
		enum efadv_past { EFADV_PAST_A } OLD;`)
	var notices []string
	for _, line := range lines(s.generate()) {
		if line[0] == 'd' {
			notices = append(notices, line)
		}
	}
	assert.ElementsMatch(t, []string{
		"deprecated extern ibv_open_brush (OpenBrush): use a roller", "deprecated inline efadv_old (EFAOld)",
		"deprecated struct efadv_worn (EFAWorn)", "deprecated struct efadv_tired (EFATired)", "deprecated field efadv_mixed.gone (EFAMixed.Gone)",
		"deprecated enumerator EFADV_AGE_OLD (EFAAgeOld)", "deprecated enumerator EFADV_AGE_OLDER (EFAAgeOlder)", "deprecated enum efadv_past (EFAPast)",
	}, notices)

	assert.Regexp(t, `//\n// Deprecated: rdma-core marks ibv_open_brush as deprecated.\n(//.*\n)*func OpenBrush\(`, readFile(t, s.root, "zz_generated_calls.go"))
	assert.Regexp(t, `// Deprecated: rdma-core marks efadv_worn as deprecated.\n(//.*\n)*type EFAWorn `, readFile(t, s.root, "zz_generated_structs.go"))
	assert.Contains(t, readFile(t, s.root, "zz_generated_structs.go"), "// Deprecated: rdma-core marks efadv_mixed.gone as deprecated.\n\tGone ")
	assert.Contains(t, readFile(t, s.root, "zz_generated_enums.go"), "// Deprecated: rdma-core marks EFADV_AGE_OLD as deprecated.\n\tEFAAgeOld ")
}

func TestADescriptionReachesTheComment(t *testing.T) {
	s := newSmall(t)
	s.generate()
	assert.Regexp(t, `(?s)// Paint adds coats\.\n.*\[ibv_paint\(3\)\]: https://\S+/libibverbs/man/ibv_paint\.3\.md\nfunc Paint\(`, readFile(t, s.root, "zz_generated_calls.go"))
}

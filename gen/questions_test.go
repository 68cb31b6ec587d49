//go:build linux && (amd64 || arm64)

package main

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/gen/internal/bind"
	"github.com/efa-go/verbs/gen/internal/manifest"
	"github.com/efa-go/verbs/gen/internal/rules"
)

// asked returns the lines that a run asks for, each after the name of its section.
func (s *small) asked() (lines []string) {
	s.t.Helper()
	err := s.stop()
	questions, ok := errors.AsType[bind.Questions](err)
	require.True(s.t, ok, err)
	for _, q := range questions {
		assert.Contains(s.t, err.Error(), "\n\t"+q.Line()+" // "+q.At.Header)
		lines = append(lines, q.Section+" "+q.Line())
	}
	return lines
}

func TestANewFunctionStopsTheRunUntilItIsClassified(t *testing.T) {
	s := newSmall(t)
	s.generate()
	s.declare(`/* Returns the number of coats so far, or a negated errno. */
		static inline int efadv_coats(struct ibv_brush *b, uint32_t n) { return b->paint(b, n); }`)
	addSentence(&s.rules, "efadv_coats", rules.NoPage, "counts.")

	assert.Regexp(t, `"efadv_coats": \{Result: Count\}, // efadv.h:\d+: its comment has "Returns the number of"$`, s.refusal())

	s.rules.Funcs["efadv_coats"] = rules.Func{Result: rules.Count}
	assert.Contains(t, s.generate(), "added   inline efadv_coats (EFACoats): func(*Brush, uint32) (int, error)")
}

func TestTheLikelyClassIsProposed(t *testing.T) {
	s := newSmall(t)
	s.declare(`
		struct efadv_job { int coats; void *job_context; union { struct { uint8_t *note; } extra; }; struct efadv_job *next; struct ibv_brush *with; };
		struct efadv_easel { void *held; int coats; };

		/**
		 * efadv_a - Share a brush.
		 * Returns a new file descriptor, or -1.
		 */
		int efadv_a(struct ibv_brush *b);
		int efadv_b(struct ibv_brush *b);
		/* Returns 0 on success. The number of coats is unchanged. */
		int efadv_reset_count(struct ibv_brush *b);
		int efadv_get_max_coats(struct ibv_brush *b);
		static inline int efadv_c(struct ibv_brush *b) { return efadv_a(b); }
		static inline int efadv_d(struct ibv_brush *b, int n) { if (!b->paint) return -1; return b->paint(b, n); }
		static inline int efadv_e(struct ibv_brush *b) { return b->colour == IBV_COLOUR_RED; }
		static inline int efadv_f(struct efadv_easel *e) { return e->coats; }
		char *efadv_g(void);

		/* @paint: must remain valid until the brush is closed
		 * @label: a name */
		void efadv_h(struct ibv_brush *b, void *paint, const char *label);
		static inline void efadv_i(struct efadv_easel *e, void *canvas) { e->held = canvas; }
		struct ibv_brush *efadv_j(struct efadv_job *job, void *addr);
		void efadv_wr_stroke(struct ibv_brush *b, int *length);`)

	assert.Subset(t, s.asked(), []string{
		`Funcs "efadv_a": {Result: Count},`,
		`Funcs "efadv_b": {Result: Status},`,
		`Funcs "efadv_reset_count": {Result: Status},`,
		`Funcs "efadv_get_max_coats": {Result: Count},`,
		`Funcs "efadv_c": {Result: Count},`,
		`Funcs "efadv_d": {Result: Count},`,
		`Funcs "efadv_e": {Result: Truth},`,
		`Funcs "efadv_f": {Result: Value, Lent: "e e.held"},`,
		`Funcs "efadv_g": {Result: Object},`,
		`Funcs "efadv_h": {Result: None, Kept: "paint", Lent: "label"},`,
		`Funcs "efadv_i": {Result: None, Kept: "canvas", Lent: "e e.held"},`,
		`Funcs "efadv_j": {Result: Object, Kept: "job.job_context addr", Lent: "job job.extra.note job.next"},`,
		`Funcs "efadv_wr_stroke": {Result: None, Lent: "length", DataPath: true},`,
	})
}

func TestANewPointerOrResultOfAnOldFunctionStopsTheRun(t *testing.T) {
	s := newSmall(t)
	edit(t, s.header("verbs.h"), "struct ibv_brush *ibv_open_brush(enum ibv_colour colour);",
		"struct ibv_attr { int size; };\nstruct ibv_brush *ibv_open_brush(struct ibv_attr *attr);")
	addSentence(&s.rules, "ibv_attr", rules.NoPage, "describes a brush.")
	s.rules.Funcs["ibv_open_brush"] = rules.Func{Result: rules.Object, Lent: "attr"}
	s.generate()

	edit(t, s.header("verbs.h"), "int size;", "int size; void *tin;")
	edit(t, s.header("verbs.h"), "int ibv_paint", "uint32_t ibv_paint")
	assert.Equal(t, []string{
		`Funcs "ibv_open_brush": {Result: Object, Lent: "attr attr.tin"},`,
		`Funcs "ibv_paint": {Result: Value},`,
	}, s.asked())

	s.rules.Funcs["ibv_open_brush"] = rules.Func{Result: rules.Object, Kept: "attr.tin", Lent: "attr"}
	s.generate()
	assert.Contains(t, readFile(t, s.root, "zz_generated_calls.go"), "// C keeps attr.Tin after the call")
	assert.Contains(t, readFile(t, s.root, "zz_generated_structs.go"), "// tin, kept by C after the call")

	s.rules.Funcs["ibv_open_brush"] = rules.Func{Result: rules.Object, Kept: "attr.tin", Lent: "attr", DataPath: true}
	assert.Contains(t, s.refusal(), "ibv_open_brush: C keeps attr.tin, so its arguments cannot stay on the stack")
}

func TestNoPointerHidesBehindAResultOrAnotherPointer(t *testing.T) {
	s := newSmall(t)
	s.declare(`struct efadv_note { void *text; };
		void efadv_set_note(struct ibv_brush *b, struct efadv_note *note);
		struct efadv_note *efadv_get_note(struct ibv_brush *b);
		struct efadv_job { void *tin; };
		void efadv_add_jobs(struct ibv_brush **brushes, struct efadv_job **jobs);`)
	assert.Subset(t, s.asked(), []string{
		`Funcs "efadv_set_note": {Result: None, Lent: "note note.text"},`,
		`Funcs "efadv_add_jobs": {Result: None, Lent: "brushes jobs jobs.tin"},`,
	})
}

func TestFlagsInAnIntegerOfAnyNameStopTheRun(t *testing.T) {
	s := newSmall(t)
	s.declare(`enum efadv_finish { EFADV_FINISH_MATT = 1 << 0, EFADV_FINISH_HARD = 1 << 1 };
		struct efadv_tin { uint32_t offers; };`)
	assert.Contains(t, s.asked(), `Unused "efadv_finish": true,`)

	s.rules.Typed["efadv_tin.offers"] = "efadv_finish"
	s.generate()
	assert.Contains(t, readFile(t, s.root, manifest.Path), "EFATin.Offers\tEFAFinish at 0")

	s.rules.Unused = map[string]bool{"efadv_finish": true}
	assert.Contains(t, s.refusal(), `Unused["efadv_finish"] names an enum that is in use`)
}

func TestFlagsAreKnownWithoutShifts(t *testing.T) {
	s := newSmall(t)
	s.declare(`enum efadv_finish { EFADV_FINISH_MATT = 0x1, EFADV_FINISH_HARD = 0x2, EFADV_FINISH_DRY = 0x4 };
		enum efadv_tin_flags { EFADV_TIN_OPEN = 1, EFADV_TIN_FULL = 2 };
		enum efadv_coat { EFADV_COAT_NONE, EFADV_COAT_FIRST, EFADV_COAT_LAST };
		enum efadv_size { EFADV_SIZE_S = 1, EFADV_SIZE_M, EFADV_SIZE_L, EFADV_SIZE_XL };`)
	s.generate()
	entries := readFile(t, s.root, manifest.Path)
	assert.Contains(t, entries, "EFAFinish\tuint32 flags")
	assert.Contains(t, entries, "EFATinFlags\tuint32 flags")
	assert.NotContains(t, entries, "EFACoat\tuint32 flags")
	assert.NotContains(t, entries, "EFASize\tuint32 flags")
}

func TestOneRunAsksForAllThatTheHeadersCannotSay(t *testing.T) {
	s := newSmall(t)
	s.rules.Aliases["ibv_colour"] = rules.Alias{Name: "Colour", Prefix: "Colour", Values: rules.Texts{"RED": "is warm."}, Omitted: "GREEN"}
	s.generate()
	assert.Contains(t, readFile(t, s.root, "efa/zz_generated_aliases.go"), "// ColourRed is warm. It is IBV_COLOUR_RED.\n")

	s.install("2.0", "#define NEXT")
	edit(t, s.header("efadv.h"), "uint8_t lid;", "uint8_t caps;")
	s.declare("#define EFADV_CAN_CAPS_SPOUT 4")

	assert.ElementsMatch(t, []string{
		`Aliases "BLUE": "",`,
		`Aliases "efadv_can_caps_enum": NoAlias,`,
		`Appended "ibv_brush": {{Last: "paint"}, {Last: "mix", Release: 2}},`,
		`Enums "efadv_can_caps_enum": {Prefix: "EFADV_CAN_CAPS_"},`,
		`Funcs "efadv_query_can": {Result: Status, Lent: "attr"},`,
		`Funcs "ibv_mix": {Result: Value},`,
		`Joined "EFADV_CAN_CAPS_SPOUT": Alone,`,
		`Topics "efadv_can_attr": "",`,
		`Topics "efadv_query_can": "",`,
		`Topics "ibv_mix": "",`,
		`Typed "efadv_can_attr.caps": Integer,`,
		`Unused "efadv_can_caps_enum": true,`,
		`Versions "EFA_9.9": 2,`,
	}, s.asked())
	s.generate()
}

func TestANewFlagJoinsTheMaskOfItsAlias(t *testing.T) {
	s := newSmall(t)
	s.rules.Aliases["efadv_hint"] = rules.Alias{Name: "Hints", Prefix: "Hint", Values: rules.Texts{"FAST": "hurries."}, Omitted: "ODD"}
	s.declare("enum efadv_hint { EFADV_HINT_FAST = 1 << 0, EFADV_HINT_ODD = 1 << 1, EFADV_HINT_NEW = 1 << 2 };")
	s.generate()
	assert.Contains(t, readFile(t, s.root, "efa/zz_generated_aliases.go"), "const allHints = Hints(0) |\n\tHintFast |\n\tHintNew\n")
}

func TestAnEmptySentenceIsNoAnswer(t *testing.T) {
	s := newSmall(t)
	s.rules.Topics[0].Pages["ibv_paint.3.md"]["ibv_paint"] = ""
	s.rules.Aliases["ibv_colour"] = rules.Alias{Name: "Colour", Values: rules.Texts{"RED": ""}, Omitted: "GREEN"}
	assert.ElementsMatch(t, []string{`Topics "ibv_paint": "",`, `Aliases "RED": "",`}, s.asked())
}

func TestAnInlineThatGainsLogicGetsOneError(t *testing.T) {
	s := newSmall(t)
	s.generate()
	edit(t, s.header("verbs.h"), "return brush->paint", "if (!coats) return 0;\nreturn brush->paint")
	refusal := s.refusal()
	assert.Regexp(t, `^verbs.h:\d+: ibv_paint: it is neither a constant nor a plain forwarder`, refusal)
	assert.Len(t, lines(refusal), 1)
}

func TestAStaleRuleIsBlamedForThePartThatIsStale(t *testing.T) {
	s := newSmall(t)
	const declarations = `enum efadv_tin_flags { EFADV_TIN_OPEN = 1, EFADV_TIN_FULL = 2 };
		#define EFADV_TIN_ANY 3
		struct efadv_tin { uint32_t flags; };
		static inline int efadv_dip(struct ibv_brush *b, uint32_t n, struct efadv_tin *tin) { return b->paint(b, n); }`
	original := readFile(t, s.header("efadv.h"))
	s.rules.Typed["efadv_tin.flags"] = "efadv_tin_flags"
	s.rules.Joined = map[string]string{"EFADV_TIN_ANY": "efadv_tin_flags"}
	s.rules.Enums = map[string]rules.Enum{"efadv_tin_flags": {Prefix: "EFADV_TIN_"}}
	s.rules.Aliases["efadv_tin_flags"] = rules.Alias{Name: "Tin", Values: rules.Texts{"OPEN": "has no lid."}, Omitted: "FULL ANY"}
	s.rules.Funcs["efadv_dip"] = rules.Func{Result: rules.Status, Lent: "tin"}
	s.declare(declarations)
	s.generate()

	for _, tc := range []struct{ old, new, want, unwanted string }{
		{"efadv_tin_flags", "efadv_pot_flags", `Typed["efadv_tin.flags"] names "efadv_tin_flags", which is no enum`, `Typed["efadv_tin.flags"] matches nothing`},
		{"efadv_tin_flags", "efadv_pot_flags", `Joined["EFADV_TIN_ANY"] names "efadv_tin_flags", which is no enum`, `Joined["EFADV_TIN_ANY"] matches nothing`},
		{"struct efadv_tin ", "struct efadv_pot ", `Typed["efadv_tin.flags"] matches nothing in these headers, which have no efadv_tin:`, "Funcs"},
		{"uint32_t flags", "void *flags", `Typed["efadv_tin.flags"] names "efadv_tin_flags", which does not suit the C type of efadv_tin.flags`, "matches nothing"},
		{"EFADV_TIN_OPEN", "EFADV_TIN_AJAR", `Aliases["efadv_tin_flags"] names "OPEN", which is no member`, "matches nothing"},
		{"EFADV_TIN_", "EFADV_POT_", `Enums["efadv_tin_flags"] names "EFADV_TIN_", which starts no member`, `Enums["efadv_tin_flags"] matches nothing`},
		{"*tin", "*pot", `Funcs["efadv_dip"] names "tin", which is no pointer`, "matches nothing"},
	} {
		writeFile(t, s.header("efadv.h"), original+strings.ReplaceAll(declarations, tc.old, tc.new)+"\n")
		refusal := s.refusal()
		assert.Contains(t, refusal, tc.want)
		assert.NotContains(t, refusal, tc.unwanted)
	}
}

// With its last slot unknown, a stage would cover every later slot too.
func TestARenamedSlotIsBlamedOnItsStage(t *testing.T) {
	s := newSmall(t)
	edit(t, s.header("verbs.h"), "(*paint)", "(*coat)")
	edit(t, s.header("verbs.h"), "->paint", "->coat")
	assert.Equal(t, `the rule Appended["ibv_brush"] names "paint", which is no field of that record: correct that value in gen/internal/rules`, s.refusal())
}

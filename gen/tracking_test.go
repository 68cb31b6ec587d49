//go:build linux && (amd64 || arm64)

package main

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/gen/internal/rules"
)

func TestANewReleaseNeedsOnlyItsAnswers(t *testing.T) {
	s := newSmall(t)
	s.generate()
	oldLibraries := filepath.Join(s.prefix, "lib")

	s.install("2.0", "#define NEXT")
	report := s.generate()

	for _, line := range []string{
		"added   enumerator IBV_COLOUR_BLUE (ColourBlue): Colour = 6, printed BLUE",
		"added   field ibv_brush.width (Brush.Width): uint16 at 14",
		"added   struct efadv_can_attr (EFACanAttr): 16 bytes",
		"added   extern efadv_query_can (EFAQueryCan): func(*Brush, *EFACanAttr) error; EFA_9.9, from rdma-core 2",
		"added   inline ibv_mix (Mix): func(*Brush, bool, uint8) (uint32, error)",
		"changed struct ibv_brush (Brush): 16 bytes -> 24 bytes",
		"rdma-core 1.0 -> 2.0: 11 added, 1 changed, 0 removed; 0 would break a caller",
	} {
		assert.Contains(t, report, line)
	}

	user := host.goBuild(t, "./gen/testdata/small/user", s.overlay())
	assert.Equal(t, "BLUE 12 LID|HANDLE\n30 <nil>\n1006 <nil>\n", host.run(t, user, filepath.Join(s.prefix, "lib")))

	onOld := host.run(t, user, oldLibraries)
	assert.Contains(t, onOld, "ibv_mix needs rdma-core 2 or later, and the loaded one is 1.0")
	assert.Contains(t, onOld, "efadv_query_can@EFA_9.9 needs rdma-core 2 or later, and the loaded one is 1.0")
}

func TestBreakingChangesAreReportedAsSuch(t *testing.T) {
	for _, tc := range []struct{ name, old, new, want string }{
		{"value", "GREEN = 5", "GREEN = 7", "BREAKING changed enumerator IBV_COLOUR_GREEN"},
		{"removal", "IBV_COLOUR_GREEN", "IBV_COLOUR_LIME", "BREAKING removed enumerator IBV_COLOUR_GREEN (ColourGreen)"},
		{"offset", "\tenum ibv_colour colour;", "\tint first; enum ibv_colour colour;", "BREAKING changed field ibv_brush.colour (Brush.Colour): Colour at 8 -> Colour at 12"},
		{"signature", "(enum ibv_colour colour)", "(enum ibv_colour colour, int size)", "BREAKING changed extern ibv_open_brush"},
		{"reserved field put to use", "uint8_t reserved[2]", "uint16_t bristles", "1 added, 0 changed, 0 removed; 0 would break"},
		{"extended context grows", "\tsize_t sz;", "\tvoid (*slot)(void); size_t sz;", "1 added, 1 changed, 0 removed; 0 would break"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s := newSmall(t)
			s.generate()
			edit(t, s.header("verbs.h"), tc.old, tc.new)
			assert.Contains(t, s.generate(), tc.want)
		})
	}
}

func TestAChangedBodyOfAHandBoundInlineStopsTheGenerator(t *testing.T) {
	s := newSmall(t)
	s.declare("static inline uint32_t efadv_twice(uint32_t n) { return n * 2; }")
	advice := regexp.MustCompile(`efadv_twice: .* under Hand with the fingerprint "(\w+)"`).FindStringSubmatch(s.refusal())
	require.NotNil(t, advice)
	s.rules.Hand = map[string]rules.Hand{"efadv_twice": {Fingerprints: advice[1:], Pure: true}}
	assert.Contains(t, s.refusal(), "package verbs has no efaTwice: in inlines.go, write func efaTwice(n uint32) uint32")

	twice := writeFile(t, filepath.Join(s.root, "twice.go"), "package verbs\nfunc efaTwice(n int32) uint32\n")
	assert.Contains(t, s.refusal(), "another signature: make it func efaTwice(n uint32) uint32")
	edit(t, twice, "int32", "uint32")
	s.generate()

	edit(t, s.header("efadv.h"), "n * 2;", "n*2; /* space and comments are not a change */\n")
	s.generate()

	edit(t, s.header("efadv.h"), "n*2", "n*3")
	assert.Regexp(t, `^efadv.h:\d+: efadv_twice: its body changed`, s.refusal())
}

func TestWhatCannotBeBoundStopsTheGenerator(t *testing.T) {
	s := newSmall(t)
	s.generate()
	original := readFile(t, s.header("efadv.h"))
	for c, want := range map[string]string{
		"struct efadv_x { char a : 3; };":                                `efadv_x.a: a bit-field of plain char`,
		"struct efadv_x { uint8_t a; int : 3; };":                        `efadv_x: an unnamed bit-field aligns it on arm64`,
		"struct efadv_x { int a : 31, b : 2; } __attribute__((packed));": `efadv_x: it is packed`,
		"struct efadv_x { double a; };":                                  `efadv_x.a: the type double cannot be bound`,
		"struct efadv_x { char a; int b; } __attribute__((packed));":     `efadv_x: it is packed.*Excluded`,
		"struct efadv_x { int a_b; int a__b; };":                         `efadv_x.a__b: its Go name EFAX.AB is taken`,
		"#include <time.h>\nstruct efadv_x { struct tm a; };":            `efadv_x.a: it uses struct tm from another header`,
		"struct efadv_x { enum { EFADV_A } a; };":                        `efadv_x.a: an enum defined in place`,
		"typedef struct { int a; } efadv_x;":                             `efadv_x: a typedef of a struct with no tag`,
		"extern int efadv_x;":                                            `efadv_x: a variable`,
		"int efadv_x(int, ...);":                                         `efadv_x: a variadic function`,
		"int efadv_x(struct ibv_brush brush);":                           `efadv_x.brush: a struct cannot be passed by value`,
		"int efadv_x(void);":                                             `efadv_x: neither library exports it`,
		"#define efadv_x(a) (a + 1)":                                     `efadv_x: it is neither a constant nor a plain forwarder`,
		"#define IBV_BRUSH 1":                                            `ibv_brush: its Go name Brush is taken by IBV_BRUSH.*Renamed`,
		"struct efadv_x { int a int b; };":                               `\d+: unexpected`,

		"static inline int efadv_x(struct ibv_brush *b, int n) { return b->paint(b, n + 1); }":             `efadv_x: it is neither`,
		"static inline int efadv_x(struct ibv_brush *b, int n) { b->paint(b, n); return b->paint(b, n); }": `efadv_x: it is neither`,
	} {
		writeFile(t, s.header("efadv.h"), original+c+"\n")
		assert.Regexp(t, `\.h:\d+: ?`+want, s.refusal(), c)
	}
}

func TestAnExclusionIsListedWithItsReason(t *testing.T) {
	s := newSmall(t)
	s.generate()
	s.declare("extern int efadv_a;\nint efadv_b(int, ...);\nstruct efadv_c { double bit; };")
	s.rules.Excluded = map[string]string{"efadv_a": "a variable", "efadv_b": "variadic", "efadv_c": "floating"}
	report := s.generate()
	assert.Contains(t, report, "added   excluded efadv_b: variadic")
	assert.Contains(t, report, "3 added")
	assert.NotContains(t, readFile(t, s.root, "hand/zz_generated_verbs.h"), "bit;")
}

func TestARuleThatMatchesNothingIsAnError(t *testing.T) {
	s := newSmall(t)
	s.rules.Renamed = map[string]string{"ibv_gone": "Gone"}
	assert.Contains(t, s.refusal(), `Renamed["ibv_gone"] matches nothing`)

	s.rules.Release = 2 // the headers are older than the rule
	s.generate()
}

func TestAnIncompleteTreeIsRefused(t *testing.T) {
	s := newSmall(t)
	s.generate()

	require.NoError(t, os.Remove(filepath.Join(s.prefix, "lib/libefa.so.1")))
	assert.Contains(t, s.refusal(), "no libefa.so.1")

	s.declare("#include <infiniband/absent.h>")
	assert.Regexp(t, `efadv.h:\d+:.*absent.h`, s.refusal())

	require.NoError(t, os.Remove(s.header("efadv.h")))
	assert.Regexp(t, `missing: .*efadv.h`, s.refusal())
}

func TestInputIsOneReleaseOrOneTree(t *testing.T) {
	t.Chdir(moduleRoot)
	prefix, err := input("", " some/tree ")
	require.NoError(t, err)
	assert.Equal(t, filepath.Join(moduleRoot, "some/tree"), prefix)

	_, err = input("65.0", "/usr")
	require.ErrorContains(t, err, "both set")

	_, err = input("../latest", "")
	require.ErrorContains(t, err, "no headers to generate from")
}

func TestTheCommittedOutputIsWhatTheHeadersGive(t *testing.T) {
	root := newRoot(t)
	require.NoError(t, generate(io.Discard, root, realHeaders(t), realRules(t), true))
	requireCommitted(t, root)
}

// requireCommitted checks that each file under root is as the module has it.
func requireCommitted(t *testing.T, root string) {
	t.Helper()
	for path, text := range snapshot(t, root) {
		assert.True(t, text == readFile(t, moduleRoot, path), "%s is stale: run go generate", path)
	}
}

//go:build linux && (amd64 || arm64)

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/gen/internal/rules"
)

// installMoved installs a release in which ibv_open_brush has a new default version, and the earlier ones too if any are given.
func (s *small) installMoved(release, version string, kept ...string) {
	s.install(release, "#define NEXT")
	lib := filepath.Join(s.prefix, "lib")
	require.NoError(s.t, os.RemoveAll(lib))
	versions := map[string]string{"efadv_query_can": "EFA_9.9"}
	source := strings.ReplaceAll(readFile(s.t, s.prefix, "library.c"), "ibv_open_brush", "open_brush")
	source += `__asm__(".symver open_brush, ibv_open_brush@@` + version + `");` + "\n"
	versions["open_brush"] = version
	for _, old := range kept {
		name := "open_" + strings.ReplaceAll(old, ".", "_")
		source += "struct ibv_brush *" + name + "(enum ibv_colour c) { return open_brush(c); }\n"
		source += `__asm__(".symver ` + name + ", ibv_open_brush@" + old + `");` + "\n"
		versions[name] = old
	}
	host.linkLibraries(s.t, lib, release, versions, "-I"+filepath.Join(s.prefix, "include"), writeFile(s.t, filepath.Join(s.prefix, "moved.c"), source))
}

func TestASymbolWhoseDefaultVersionMovesStillRunsOnBothReleases(t *testing.T) {
	s := newSmall(t)
	s.generate()
	oldLibraries := filepath.Join(s.prefix, "lib")

	s.installMoved("2.0", "IBVERBS_2.0", "IBVERBS_1.1")
	assert.Contains(t, s.asked(), `Moved "ibv_open_brush": {To: "IBVERBS_2.0", Keep: "IBVERBS_1.1"},`)
	assert.NotContains(t, s.refusal(), "matches nothing")

	s.rules.Moved = map[string]rules.Move{"ibv_open_brush": {To: "IBVERBS_2.0", Keep: "IBVERBS_1.1"}}
	assert.Contains(t, s.generate(), "0 would break a caller")
	user := host.goBuild(t, "./gen/testdata/small/user", s.overlay())
	assert.Contains(t, host.run(t, user, filepath.Join(s.prefix, "lib")), "BLUE 12")
	assert.Contains(t, host.run(t, user, oldLibraries), "BLUE 0")

	s.installMoved("3.0", "IBVERBS_3.0", "IBVERBS_1.1", "IBVERBS_2.0")
	assert.Contains(t, s.asked(), `Moved "ibv_open_brush": {To: "IBVERBS_3.0", Keep: "IBVERBS_1.1"},`, "an answer settles one move")

	s.installMoved("3.0", "IBVERBS_2.0")
	assert.Contains(t, s.refusal(), `Moved["ibv_open_brush"] names "IBVERBS_1.1", which is no earlier version`)
}

func TestAMoveIsSeenWithNoManifest(t *testing.T) {
	s := newSmall(t)
	s.installMoved("2.0", "IBVERBS_2.0", "IBVERBS_1.1")
	assert.Contains(t, s.asked(), `Moved "ibv_open_brush": {To: "IBVERBS_2.0", Keep: "IBVERBS_1.1"},`)
}

func TestAMoveThatCannotBeBridgedIsABreak(t *testing.T) {
	for name, install := range map[string]func(*small){
		"the old version is gone": func(s *small) {
			s.installMoved("2.0", "IBVERBS_2.0")
			delete(s.rules.Versions, "IBVERBS_1.1")
		},
		"the old version takes other arguments": func(s *small) {
			s.installMoved("2.0", "IBVERBS_2.0", "IBVERBS_1.1")
			edit(s.t, s.header("verbs.h"), "(enum ibv_colour colour)", "(enum ibv_colour colour, int size)")
			delete(s.rules.Versions, "IBVERBS_1.1")
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSmall(t)
			s.generate()
			install(s)
			assert.Contains(t, s.asked(), `Moved "ibv_open_brush": {To: "IBVERBS_2.0"},`)
			assert.Contains(t, s.generate(), "BREAKING changed extern ibv_open_brush")
		})
	}
}

func TestAnInlineThatCallsSomethingNewStopsTheRun(t *testing.T) {
	s := newSmall(t)
	s.generate()
	s.install("2.0", "#define NEXT")
	edit(t, s.header("verbs.h"), "return brush->paint(brush, coats);", "return brush->mix(coats, brush, coats);")
	assert.Contains(t, s.asked(), `Moved "ibv_paint": {To: "ibv_brush.mix"},`)
	assert.Contains(t, s.generate(), "BREAKING changed inline ibv_paint")
}

func TestARenamedRecordMovesNoSlot(t *testing.T) {
	s := newSmall(t)
	s.generate()
	writeFile(t, s.header("verbs.h"), strings.ReplaceAll(readFile(t, s.header("verbs.h")), "struct ibv_brush", "struct ibv_roller"))
	assert.ElementsMatch(t, []string{`Appended "ibv_roller": {{Last: "paint"}},`, `Topics "ibv_roller": "",`}, s.asked())
}

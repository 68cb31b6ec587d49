//go:build linux

package pci

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim/internal/model"
	"github.com/efa-go/verbs/efasim/internal/ring"
	"github.com/efa-go/verbs/efasim/internal/spec"
	"github.com/efa-go/verbs/efasim/internal/vfiouser"
)

// A script is a series of things that a guest can do, each a kind, an offset and an entry's worth of bytes.
const (
	doCommand = iota
	doRegister
	doConfig
	doRAM
	doSendRing
	doDoorbell
	doUnmap
	kinds

	actionSize = 3 + adminEntrySize
)

func action(kind byte, offset uint64, data any) []byte {
	raw := make([]byte, actionSize)
	copy(raw, append([]byte{kind, byte(offset), byte(offset >> 8)}, encode(data)...))
	return raw
}

func (d *driver) play(script []byte) {
	for raw := range slices.Chunk(script[:len(script)/actionSize*actionSize], actionSize) {
		offset, data := uint64(le.Uint16(raw[1:])), raw[3:]
		into := func(memory []byte, data []byte) { copy(memory[offset%uint64(len(memory)):], data) }
		switch raw[0] % kinds {
		case doCommand:
			d.submit(data)
		case doRegister:
			d.card.Write(barRegisters, offset%(registersSize-registerSize), data[:registerSize])
		case doConfig:
			d.card.Write(vfiouser.ConfigSpace, offset%(configSize-registerSize), data[:registerSize])
			d.card.Read(vfiouser.ConfigSpace, offset%(configSize-registerSize), make([]byte, registerSize))
		case doRAM:
			into(d.ram, data)
		case doSendRing:
			into(d.card.sendRings.Bytes, data)
		case doDoorbell:
			into(d.card.doorbells.Bytes, data[:registerSize])
		case doUnmap: // for the length of a step
			memory := d.Memory
			d.Memory = vfiouser.Memory{}
			d.fabric.Step()
			d.Memory = memory
		}
		d.fabric.Step()
	}
}

func seedScripts(t testing.TB, machines []*machine) (scripts [][]byte) {
	d := newDrivers(t, machines...)[0]
	recv := []uint32{regionIOVA, 0, 8 << 16, d.key | 3<<30}
	send := append([]byte{1, 0, 0xa0, 0x1c, 6: 8, 12: 1}, "the rest of the entry is data"...)
	// Two sends to itself with one receive, so that each command meets work in flight.
	traffic := slices.Concat(
		action(doCommand, 0, createAHCommand{Header: op(opCreateAH), GID: model.GID(0)}),
		action(doRAM, rqAddr-ramStart, recv), action(doDoorbell, uint64(d.qp.RQDoorbell), uint32(1)),
		action(doDoorbell, uint64(d.cqDoorbell), uint32(1<<31)),
		action(doSendRing, 0, send), action(doSendRing, 64, send), action(doSendRing, 128, d.writeRequest(d.key, regionIOVA, 8)),
		action(doDoorbell, uint64(d.qp.SQDoorbell), uint32(3)),
	)
	commands := []any{
		usualEQ, usualCQ, usualQP, usualMR, moveTo(verbs.QPStateErr), moveTo(verbs.QPStateReset), moveTo(verbs.QPStateSQD),
		edited(usualMR, func(c *regMRCommand) {
			c.Header.Flags = flagBuffer | flagChained
			copy(c.Pages[:], encode(buffer{8, listAddr}))
		}),
		handleCommand{op(opDeregMR), d.key}, destroyAHCommand{op(opDestroyAH), 1, 0},
	}
	for code := range opDestroyEQ + 1 {
		commands = append(commands, op(code))
	}
	for id := range featureWideInline + 1 {
		commands = append(commands, featureCommand{Header: op(opGetFeature), Feature: id})
	}
	for _, command := range commands {
		scripts = append(scripts, slices.Concat(traffic, action(doCommand, 0, command)))
	}
	for reg := range uint64(numRegisters) {
		scripts = append(scripts, slices.Concat(action(doRegister, reg*registerSize, uint32(1)), traffic, action(doUnmap, 0, none{})))
	}
	return scripts
}

// judge plays a script in one guest. The other guest must come to no harm, and after
// a reset the card must be as good as new.
func judge(t *testing.T, machines []*machine, script []byte) {
	drivers := newDrivers(t, machines...)
	suspect, bystander := drivers[0], drivers[1]
	before := bytes.Clone(bystander.ram)
	suspect.play(script)
	suspect.fabric.Control(spec.Request{Op: spec.OpDrain})
	for _, page := range []uint64{startPage + 0x100, secondPage} { // which it may write, if it has guessed the key
		copy(before[page-ramStart:], bystander.From(page)[:pageSize-page%pageSize])
	}
	require.True(t, bytes.Equal(before, bystander.ram), "the card wrote outside the other guest's region")

	clear(suspect.ram)
	suspect.probe()
	require.Zero(t, suspect.card.card.Objects())
	suspect.setUp(model.GID(1))
	require.Equal(t, ring.OK, suspect.post(suspect.writeRequest(bystander.key, regionIOVA, regionSize)))
	require.Equal(t, ring.OK, bystander.post(bystander.writeRequest(suspect.key, regionIOVA, regionSize)))
}

func FuzzGuest(f *testing.F) {
	machines := []*machine{newMachine(f), newMachine(f)}
	for _, script := range seedScripts(f, machines) {
		f.Add(script)
	}
	f.Fuzz(func(t *testing.T, script []byte) { judge(t, machines, script) })
}

func TestMangledScripts(t *testing.T) {
	machines, random := []*machine{newMachine(t), newMachine(t)}, rand.New(rand.NewPCG(1, 2))
	seeds := seedScripts(t, machines)
	for range 200 {
		script := slices.Concat(seeds[random.IntN(len(seeds))], seeds[random.IntN(len(seeds))])
		for range 20 {
			script[random.IntN(len(script))] ^= 1 << random.IntN(8)
		}
		judge(t, machines, script)
	}
}

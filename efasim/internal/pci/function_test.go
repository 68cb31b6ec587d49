//go:build linux

package pci

import (
	"bytes"
	"context"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim/internal/model"
	"github.com/efa-go/verbs/efasim/internal/ring"
	"github.com/efa-go/verbs/efasim/internal/vfiouser"
	"github.com/efa-go/verbs/internal/test/cardctl"
)

func TestAWriteCrossesPagesAndCards(t *testing.T) {
	a, b := newPair(t)
	first, second := bytes.Repeat([]byte{1}, pageSize-0x100), bytes.Repeat([]byte{2}, pageSize)
	copy(a.From(startPage+0x100), first)
	copy(a.From(secondPage), second)
	want := bytes.Clone(b.ram)
	copy(want[startPage+0x100-ramStart:], first)
	copy(want[secondPage-ramStart:], second)

	require.Equal(t, ring.OK, a.post(a.writeRequest(b.key, regionIOVA, regionSize)))
	assert.Equal(t, ring.BadRKey, a.post(a.writeRequest(b.key, regionIOVA+1, regionSize)))
	assert.Equal(t, want, b.ram)

	var writes [4]uint64
	a.do(statsCommand{Header: op(opGetStats), Group: 3}, &writes)
	assert.Equal(t, [4]uint64{1, regionSize, 1, 0}, writes)
}

func TestPageLists(t *testing.T) {
	const links = listAddr + 2048 // a chain of one link, which is its own successor
	for name, c := range map[string]struct {
		flags uint8
		list  buffer
		pages uint64
		want  status
	}{
		"in a buffer":           {flagBuffer, buffer{5 * addrSize, listAddr}, 5, statusOK},
		"in too short a buffer": {flagBuffer, buffer{4 * addrSize, listAddr}, 5, statusIllegal},
		"outside RAM":           {flagBuffer, buffer{5 * addrSize, 0}, 5, statusIllegal},
		"too many inline":       {0, buffer{}, 5, statusIllegal},
		"chained":               {flagBuffer | flagChained, buffer{Addr: links}, addrsPerLink*addrsPerChunk + 5, statusOK},
		"chained outside RAM":   {flagBuffer | flagChained, buffer{Addr: ramEnd - addrSize}, 5, statusIllegal},
		"past the budget":       {flagBuffer | flagChained, buffer{Addr: links}, 1 << 19, statusExhausted},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newPair(t)
			copy(b.From(listAddr), encode([5]uint64{4: startPage}))
			copy(b.From(links), bytes.Repeat(encode(uint64(listAddr)), addrsPerLink))
			copy(b.From(links+addrsPerLink*addrSize), encode(buffer{Addr: links}))
			mr := usualMR
			mr.Header.Flags = c.flags
			mr.IOVA = 0
			mr.Length = c.pages * pageSize
			copy(mr.Pages[:], encode(c.list))
			var key uint32
			require.Equal(t, c.want, b.try(mr, &key))
			if c.want != statusOK {
				assert.EqualValues(t, 1, b.control(cardctl.RegMRs))
				return
			}
			copy(a.From(startPage+0x100), "the last page")
			require.Equal(t, ring.OK, a.post(a.writeRequest(key, mr.Length-pageSize, 13)))
			assert.Equal(t, "the last page", string(b.From(startPage)[:13]))
			assert.Equal(t, ring.BadRKey, a.post(a.writeRequest(key, 0, 13)), "the first page is not RAM")
		})
	}
}

func TestAnEventQueueInterruptsOnceForEachArming(t *testing.T) {
	a, b := newPair(t)
	complete := func(events uint32) {
		word(a.card.doorbells.Bytes[a.cqDoorbell:]).Store(1<<31 | events<<29 | events)
		require.Equal(t, ring.OK, a.post(a.writeRequest(b.key, regionIOVA, 1)))
	}
	phases := func() [2]byte { return [2]byte{a.From(eventsAddr)[0], a.From(eventsAddr)[eventSize]} }
	complete(0)
	assert.True(t, a.interrupted(1))
	assert.Equal(t, [2]byte{1, 0}, phases())
	complete(1)
	assert.False(t, a.interrupted(1))
	a.write(regEventQueueDoorbell, armEventQueue)
	assert.True(t, a.interrupted(1), "for the event that came while it was not armed")
	complete(2)
	assert.Equal(t, [2]byte{0, 1}, phases())

	a.do(numberCommand{Header: op(opDestroyEQ)})
	complete(3)
	assert.Equal(t, [2]byte{0, 1}, phases(), "the driver has freed that memory")
}

func edited[T any](command T, edit func(*T)) T {
	edit(&command)
	return command
}

func TestRefusals(t *testing.T) {
	a, _ := newPair(t)
	for name, c := range map[string]struct {
		command any
		want    status
	}{
		"an unknown opcode":       {op(99), statusUnsupported},
		"an unknown feature":      {featureCommand{Header: op(opGetFeature), Feature: 8}, statusUnsupported},
		"unknown counters":        {statsCommand{Header: op(opGetStats), Group: 5}, statusIllegal},
		"a PD in use":             {numberCommand{Header: op(opFreePD)}, statusBusy},
		"a CQ in use":             {numberCommand{Header: op(opDestroyCQ)}, statusBusy},
		"no such UAR":             {numberCommand{Header: op(opFreeUAR), Num: 1}, statusIllegal},
		"a QP number of 17 bits":  {handleCommand{Header: op(opDestroyQP), Handle: 1 << 16}, statusIllegal},
		"an AH of another PD":     {destroyAHCommand{Header: op(opDestroyAH), PD: 1}, statusIllegal},
		"a move from RTS to INIT": {moveTo(verbs.QPStateInit), statusIllegal},
		"a CQ past the RAM":       {edited(usualCQ, func(c *createCQCommand) { c.Addr = ramEnd - 64 }), statusIllegal},
		"a CQ at an odd address":  {edited(usualCQ, func(c *createCQCommand) { c.Addr++ }), statusIllegal},
		"a CQ of no event queue":  {edited(usualCQ, func(c *createCQCommand) { c.EventQueue = 1 }), statusIllegal},
		"a CQ of 3 entries":       {edited(usualCQ, func(c *createCQCommand) { c.Depth = 3 }), statusIllegal},
		"an SQ past its slot": {edited(usualQP, func(c *createQPCommand) {
			c.SQDepth = 128
			c.SQBytes = 128 * 64
		}), statusIllegal},
		"an RQ with no memory": {edited(usualQP, func(c *createQPCommand) { c.RQBytes = 0 }), statusIllegal},
		"pages of 2 KiB":       {edited(usualMR, func(c *regMRCommand) { c.PageShift = 11 }), statusIllegal},
	} {
		for range 10 { // more than there are slots, had it kept one
			assert.Equal(t, c.want, a.try(c.command), name)
		}
	}
	for range testProfile.MaxQP - 1 {
		a.do(usualQP)
	}
	assert.Equal(t, statusExhausted, a.try(usualQP))
	a.do(handleCommand{Header: op(opDestroyQP), Handle: 2})
	a.do(usualQP)
}

func TestAResetFreesAllAndWritesNothing(t *testing.T) {
	a, b := newPair(t)
	counts := func() (n []uint32) {
		for reg := cardctl.RegPDs; reg <= cardctl.RegQPs; reg += registerSize {
			n = append(n, a.control(reg))
		}
		return n
	}
	assert.Equal(t, []uint32{1, 1, 1, 1, 1}, counts())
	before := bytes.Clone(a.ram)
	a.write(regControl, controlReset)
	assert.Equal(t, []uint32{0, 0, 0, 0, 0}, counts())
	assert.Equal(t, ring.NoSuchQP, b.post(b.writeRequest(a.key, regionIOVA, 1)))
	assert.Equal(t, before, a.ram)

	a.probe()
	a.setUp(model.GID(1))
	assert.Equal(t, ring.OK, b.post(b.writeRequest(a.key, regionIOVA, 1)))
}

func TestControls(t *testing.T) {
	a, _ := newPair(t)
	assert.EqualValues(t, cardctl.Signature, a.control(cardctl.RegSignature))
	var huge uint32
	a.do(edited(usualMR, func(c *regMRCommand) { c.PageShift = 21 }), &huge)
	for key, shift := range map[uint32]uint32{a.key: 12, huge: 21, 0: 0} {
		a.setControl(cardctl.RegKey, key)
		assert.Equal(t, shift, a.control(cardctl.RegPageShift))
	}

	a.setControl(cardctl.RegCommandTimeout, 3)
	a.setControl(cardctl.RegIgnoreCommands, 1)
	a.submit(encode(op(opAllocPD)))
	assert.False(t, a.interrupted(0))
	assert.EqualValues(t, 1, a.control(cardctl.RegPDs))
	a.probe()
	a.do(op(opAllocPD))
	assert.EqualValues(t, 3, a.read(regCapabilities)>>16)
}

func TestAProfileThatNoBARHolds(t *testing.T) {
	cfg := testConfig()
	cfg.Devices[1].MaxQP = 1 << 15
	cfg.Devices[1].MaxSQDepth = 1 << 15
	dir := t.TempDir()
	_, err := Listen(dir, cfg, nil)
	require.ErrorContains(t, err, "efa_1: the profile's send rings need a BAR")
	assert.NoFileExists(t, filepath.Join(dir, "efa_0.sock"))
}

func TestTheServerEndsByItself(t *testing.T) {
	for name, c := range map[string]struct {
		connect, hangUp, cancel bool
		want                    error
	}{
		"after its clients":     {connect: true, hangUp: true},
		"with its context":      {connect: true, cancel: true},
		"if no client comes":    {want: os.ErrDeadlineExceeded},
		"before a client comes": {cancel: true},
	} {
		dir := t.TempDir()
		server, err := Listen(dir, testConfig(), nil)
		require.NoError(t, err)
		sockets, _ := filepath.Glob(dir + "/efa_?.sock")
		require.Len(t, sockets, 2)
		for i := 0; c.connect && i < len(sockets); i++ {
			conn, err := net.Dial("unix", sockets[i])
			require.NoError(t, err)
			defer conn.Close()
			if c.hangUp {
				conn.Close()
			}
		}
		ctx, cancel := context.WithCancel(t.Context())
		deadline := time.Now()
		if c.want == nil {
			deadline = deadline.Add(time.Hour)
		}
		if c.cancel {
			time.AfterFunc(time.Millisecond, cancel)
		}
		assert.ErrorIs(t, server.Serve(ctx, deadline), c.want, name)
		assert.NoFileExists(t, sockets[0])
		cancel()
	}
}

func TestConfigSpaceNamesThePart(t *testing.T) {
	a, _ := newPair(t)
	a.card.Write(vfiouser.ConfigSpace, configVendor, []byte{0, 0, 0, 0})
	a.card.Write(vfiouser.ConfigSpace, configCommand, []byte{6, 0, 0xff, 0xff})
	head := make([]byte, 8)
	a.card.Read(vfiouser.ConfigSpace, 0, head)
	assert.Equal(t, []byte{0x0f, 0x1d, 0xa1, 0xef, 6, 0, 0x10, 0}, head)
}

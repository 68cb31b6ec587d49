//go:build linux

package pci

import (
	"encoding/binary"
	"errors"
	"math/bits"
	"syscall"

	"github.com/efa-go/verbs/efasim/internal/vfiouser"
)

const (
	adminEntrySize = 64 // of a command, and of its answer
	maxAdminDepth  = 1024
)

// handler runs a command, and returns the struct that follows the answer's header.
type handler func(f *Function, command []byte) (answer any, err error)

var handlers = map[opcode]struct {
	name string // for the trace
	run  handler
}{
	opCreateQP:   {"create QP", decoded((*Function).createQP)},
	opModifyQP:   {"modify QP", decoded((*Function).modifyQP)},
	opQueryQP:    {"query QP", decoded((*Function).queryQP)},
	opDestroyQP:  {"destroy QP", decoded((*Function).destroyQP)},
	opCreateAH:   {"create AH", decoded((*Function).createAH)},
	opDestroyAH:  {"destroy AH", decoded((*Function).destroyAH)},
	opRegMR:      {"register MR", decoded((*Function).regMR)},
	opDeregMR:    {"deregister MR", decoded((*Function).deregMR)},
	opCreateCQ:   {"create CQ", decoded((*Function).createCQ)},
	opDestroyCQ:  {"destroy CQ", decoded((*Function).destroyCQ)},
	opGetFeature: {"get feature", decoded((*Function).getFeature)},
	opSetFeature: {"set feature", decoded((*Function).setFeature)},
	opGetStats:   {"get counters", decoded((*Function).getStats)},
	opAllocPD:    {"allocate PD", decoded((*Function).allocPD)},
	opFreePD:     {"free PD", decoded((*Function).freePD)},
	opAllocUAR:   {"open context", decoded((*Function).allocUAR)},
	opFreeUAR:    {"close context", decoded((*Function).freeUAR)},
	opCreateEQ:   {"create event queue", decoded((*Function).createEQ)},
	opDestroyEQ:  {"destroy event queue", decoded((*Function).destroyEQ)},
}

// none is the answer of a command that has only a status.
type none struct{}

func decoded[C, A any](run func(*Function, C) (A, error)) handler {
	return func(f *Function, raw []byte) (any, error) {
		var command C
		if _, err := binary.Decode(raw, le, &command); err != nil {
			return nil, err
		}
		return run(f, command)
	}
}

// adminRing finds the ring of commands or of answers, and its depth.
func (f *Function) adminRing(addr, shape register) (entries []byte, depth uint16, ok bool) {
	depth = uint16(f.stored(shape))
	entries, ok = f.ring(f.storedAddr(addr), uint64(depth)*adminEntrySize)
	return entries, depth, ok && bits.OnesCount16(depth) == 1 && depth <= maxAdminDepth && byte(f.stored(shape)>>16) == adminEntrySize
}

// runCommands answers each command up to the driver's producer index.
func (f *Function) runCommands(posted uint16) {
	commands, depth, haveCommands := f.adminRing(regCommandsAddr, regCommandsShape)
	answers, answersDepth, haveAnswers := f.adminRing(regAnswersAddr, regAnswersShape)
	if f.ignoreCommands || !haveCommands || !haveAnswers || posted-f.commandsTaken > depth {
		return
	}
	for ; f.commandsTaken != posted; f.commandsTaken++ {
		n := f.commandsTaken
		command := [adminEntrySize]byte(commands[int(n%depth)*adminEntrySize:]) // a copy, which the guest cannot change
		result, err := f.run(command[:])
		header := answerHeader{ID: le.Uint16(command[:]) & commandIDMask, Status: statusOf(err), Phase: n&answersDepth == 0, Taken: n + 1}
		var answer [adminEntrySize]byte
		size, _ := binary.Encode(answer[:], le, header)
		if err == nil {
			_, _ = binary.Encode(answer[size:], le, result) // each answer has a fixed size, which fits
		}
		publish(answers[int(n%answersDepth)*adminEntrySize:], answer[:])
	}
	if f.stored(regInterruptMask)&1 == 0 {
		f.guest.Interrupt(vfiouser.Vector(f.stored(regAnswersShape) >> 24))
	}
}

func (f *Function) run(command []byte) (any, error) {
	h, known := handlers[opcode(command[2])]
	if !known {
		return nil, syscall.EOPNOTSUPP
	}
	answer, err := h.run(f, command)
	if err != nil {
		f.card.Tracef("%s: %v", h.name, err)
	} else {
		f.card.Tracef("%s: %+v", h.name, answer)
	}
	return answer, err
}

// statusOf chooses the status that the driver turns back into the same errno.
func statusOf(err error) status {
	switch {
	case err == nil:
		return statusOK
	case errors.Is(err, syscall.ENOMEM):
		return statusExhausted
	case errors.Is(err, syscall.EOPNOTSUPP):
		return statusUnsupported
	case errors.Is(err, syscall.EBUSY):
		return statusBusy
	}
	return statusIllegal
}

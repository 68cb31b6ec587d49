package efa

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/efa-go/verbs/internal/work"
)

// These tests hold each list that is written by hand to the generated names. They fail when a new
// release of rdma-core, or a new alias, leaves one short.

// named returns the values of an enum, below 1024, that have a name.
func named[T interface {
	~uint32
	String() string
}]() (values []T) {
	for v := range T(1024) {
		if v.String() != strconv.Itoa(int(v)) {
			values = append(values, v)
		}
	}
	return values
}

func TestEveryEventHasASubject(t *testing.T) {
	types := named[EventType]()
	assert.Len(t, eventSubjects, len(types))
	for _, event := range types {
		assert.Contains(t, eventSubjects, event, "add %v to eventSubjects", event)
	}
}

func TestEveryStateButUnknownPassesTheRangeCheck(t *testing.T) {
	for _, state := range named[QPState]() {
		assert.Equal(t, state != QPStateUnknown, state <= QPStateErr, "checkAttr takes the states up to ERR, and %v is another", state)
	}
}

func TestEveryOperationThatAQPMayAskForHasAnOp(t *testing.T) {
	var flags SendOps
	for _, op := range ops {
		flags |= op.flag
	}
	assert.Equal(t, allSendOps, flags, "add a row to ops")
	assert.Equal(t, allSendOps, messageOps|writeOps|SendOpRDMARead, "extend requireOps")
}

func TestEveryCapabilityHasAFeature(t *testing.T) {
	var caps Caps
	for _, f := range []feature{featureRead, featureWrite, featureRNRRetry, featureSGID, featureUnsolicited, featureDMABufCQ, featureCounters} {
		caps |= f.caps
	}
	assert.Equal(t, allCaps, caps, "add a feature, and list it here")
}

func TestEveryFlagIsOneThatTheDataPathKnows(t *testing.T) {
	assert.Zero(t, allProcessingHints&^work.MaxHints, "the direct path copies the hints to a field of the descriptor, which is too narrow")
	assert.Equal(t, allProcessingHints, HintBurstPPSSensitive,
		"libefa translates each hint, and the direct path does not: post the new one in hand/internal/ring's script, which compares the two")
	assert.Equal(t, allWCFields, WCFieldsStandard, "CQ.resolveConfig refuses the others, and neither path reads them")
	assert.Equal(t, allSendFlags, SendSignaled|SendInline|SendFence|SendSolicited, "setRoute refuses the others, and flagsError blames a fence")
	assert.Equal(t, allWQCaps, WQCap64BitReqID, "ring.NewSQ refuses a ring that has another")
	assert.Equal(t, allWCFlags, WCGRH|WCWithImm, "the direct path sets no other")
}

package srdnet

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheOpenLogIsBounded(t *testing.T) {
	log := newOpenLog()
	for id := range connID(3 * maxConns) {
		log.end(id, reasonBacklog)
	}
	require.LessOrEqual(t, len(log.recent)+len(log.older), 2*maxConns)
	why, known := log.ended(2*maxConns - 1)
	require.True(t, known)
	require.Equal(t, reasonBacklog, why)
}

//go:build linux

package model

import "encoding/binary"

// counter counts successes in its first value and errors in its second.
type counter struct {
	users
	num    uint16
	values [2]uint64
	places [2]window
}

func (k *counter) set(i int, value uint64) {
	k.values[i] = value
	_ = k.places[i].write(binary.LittleEndian.AppendUint64(nil, value), 0) // the card has no way to report this
}

// count does nothing on a nil counter.
func (k *counter) count(failed bool) {
	if i := when(failed, 1); k != nil {
		k.set(i, k.values[i]+1)
	}
}

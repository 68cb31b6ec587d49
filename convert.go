package verbs

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"unsafe"
)

// BigEndian converts an integer from the host's byte order to big-endian, or back,
// for arguments and results such as those of [WRSendImm] and [WCReadImmData]. A
// big-endian field has methods that do it, such as [WC.HostImmData].
func BigEndian[T ~uint16 | ~uint32 | ~uint64](v T) (converted T) {
	var b [8]byte
	binary.BigEndian.PutUint64(b[:], uint64(v))
	size := int(unsafe.Sizeof(v))
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&converted)), size), b[len(b)-size:])
	return converted
}

// cString returns the text in an array of C characters.
func cString(chars []byte) string {
	text, _, _ := bytes.Cut(chars, []byte{0})
	return string(text)
}

// errJSON is the error for a value that JSON cannot hold whole.
func errJSON(why string) error {
	return fmt.Errorf("%s, so JSON would lose data: copy what you need to a struct of your own", why)
}

//go:build linux && cgo && (amd64 || arm64)

package hand

// #include "batch.h"
import "C"

import (
	"unsafe"

	"github.com/efa-go/verbs/internal/work"
)

// These fail to compile if a record's declarations in Go and in C differ in any field's place.
var (
	_ [unsafe.Sizeof(work.Completion{})]byte               = [C.sizeof_struct_hand_completion]byte{}
	_ [unsafe.Offsetof(work.Completion{}.ID)]byte          = [unsafe.Offsetof(C.struct_hand_completion{}.id)]byte{}
	_ [unsafe.Offsetof(work.Completion{}.Status)]byte      = [unsafe.Offsetof(C.struct_hand_completion{}.status)]byte{}
	_ [unsafe.Offsetof(work.Completion{}.Opcode)]byte      = [unsafe.Offsetof(C.struct_hand_completion{}.opcode)]byte{}
	_ [unsafe.Offsetof(work.Completion{}.Flags)]byte       = [unsafe.Offsetof(C.struct_hand_completion{}.flags)]byte{}
	_ [unsafe.Offsetof(work.Completion{}.VendorErr)]byte   = [unsafe.Offsetof(C.struct_hand_completion{}.vendor_err)]byte{}
	_ [unsafe.Offsetof(work.Completion{}.ByteLen)]byte     = [unsafe.Offsetof(C.struct_hand_completion{}.byte_len)]byte{}
	_ [unsafe.Offsetof(work.Completion{}.Imm)]byte         = [unsafe.Offsetof(C.struct_hand_completion{}.imm)]byte{}
	_ [unsafe.Offsetof(work.Completion{}.QPN)]byte         = [unsafe.Offsetof(C.struct_hand_completion{}.qpn)]byte{}
	_ [unsafe.Offsetof(work.Completion{}.SrcQPN)]byte      = [unsafe.Offsetof(C.struct_hand_completion{}.src_qpn)]byte{}
	_ [unsafe.Offsetof(work.Completion{}.SrcAHN)]byte      = [unsafe.Offsetof(C.struct_hand_completion{}.src_ahn)]byte{}
	_ [unsafe.Offsetof(work.Completion{}.SGID)]byte        = [unsafe.Offsetof(C.struct_hand_completion{}.sgid)]byte{}
	_ [unsafe.Offsetof(work.Completion{}.HasSGID)]byte     = [unsafe.Offsetof(C.struct_hand_completion{}.has_sgid)]byte{}
	_ [unsafe.Offsetof(work.Completion{}.Unsolicited)]byte = [unsafe.Offsetof(C.struct_hand_completion{}.unsolicited)]byte{}

	_ [unsafe.Sizeof(work.Request{})]byte              = [C.sizeof_struct_hand_request]byte{}
	_ [unsafe.Offsetof(work.Request{}.ID)]byte         = [unsafe.Offsetof(C.struct_hand_request{}.id)]byte{}
	_ [unsafe.Offsetof(work.Request{}.Imm)]byte        = [unsafe.Offsetof(C.struct_hand_request{}.imm)]byte{}
	_ [unsafe.Offsetof(work.Request{}.RemoteAddr)]byte = [unsafe.Offsetof(C.struct_hand_request{}.remote_addr)]byte{}
	_ [unsafe.Offsetof(work.Request{}.RKey)]byte       = [unsafe.Offsetof(C.struct_hand_request{}.rkey)]byte{}
	_ [unsafe.Offsetof(work.Request{}.Addr)]byte       = [unsafe.Offsetof(C.struct_hand_request{}.addr)]byte{}
	_ [unsafe.Offsetof(work.Request{}.Length)]byte     = [unsafe.Offsetof(C.struct_hand_request{}.length)]byte{}
	_ [unsafe.Offsetof(work.Request{}.LKey)]byte       = [unsafe.Offsetof(C.struct_hand_request{}.lkey)]byte{}

	_ [unsafe.Sizeof(work.Segment{})]byte          = [C.sizeof_struct_hand_segment]byte{}
	_ [unsafe.Offsetof(work.Segment{}.Local)]byte  = [unsafe.Offsetof(C.struct_hand_segment{}.local)]byte{}
	_ [unsafe.Offsetof(work.Segment{}.Remote)]byte = [unsafe.Offsetof(C.struct_hand_segment{}.remote)]byte{}
	_ [unsafe.Offsetof(work.Segment{}.Len)]byte    = [unsafe.Offsetof(C.struct_hand_segment{}.len)]byte{}

	_ [unsafe.Sizeof(work.Origins{})]byte          = [C.sizeof_struct_hand_origins]byte{}
	_ [unsafe.Offsetof(work.Origins{}.Local)]byte  = [unsafe.Offsetof(C.struct_hand_origins{}.local)]byte{}
	_ [unsafe.Offsetof(work.Origins{}.Remote)]byte = [unsafe.Offsetof(C.struct_hand_origins{}.remote)]byte{}
	_ [unsafe.Offsetof(work.Origins{}.LKey)]byte   = [unsafe.Offsetof(C.struct_hand_origins{}.lkey)]byte{}
	_ [unsafe.Offsetof(work.Origins{}.RKey)]byte   = [unsafe.Offsetof(C.struct_hand_origins{}.rkey)]byte{}

	_ [unsafe.Sizeof(work.Header{})]byte         = [C.sizeof_struct_hand_header]byte{}
	_ [unsafe.Offsetof(work.Header{}.AH)]byte    = [unsafe.Offsetof(C.struct_hand_header{}.ah)]byte{}
	_ [unsafe.Offsetof(work.Header{}.Words)]byte = [unsafe.Offsetof(C.struct_hand_header{}.head)]byte{}

	_ [unsafe.Sizeof(work.Send{})]byte        = [C.sizeof_struct_hand_send]byte{}
	_ [unsafe.Offsetof(work.Send{}.ID)]byte   = [unsafe.Offsetof(C.struct_hand_send{}.id)]byte{}
	_ [unsafe.Offsetof(work.Send{}.AH)]byte   = [unsafe.Offsetof(C.struct_hand_send{}.ah)]byte{}
	_ [unsafe.Offsetof(work.Send{}.Desc)]byte = [unsafe.Offsetof(C.struct_hand_send{}.head)]byte{}

	_ [unsafe.Sizeof(work.Recv{})]byte         = [C.sizeof_struct_hand_recv]byte{}
	_ [unsafe.Offsetof(work.Recv{}.ID)]byte    = [unsafe.Offsetof(C.struct_hand_recv{}.id)]byte{}
	_ [unsafe.Offsetof(work.Recv{}.Count)]byte = [unsafe.Offsetof(C.struct_hand_recv{}.count)]byte{}
	_ [unsafe.Offsetof(work.Recv{}.SGEs)]byte  = [unsafe.Offsetof(C.struct_hand_recv{}.sges)]byte{}

	_ [work.KindRead | work.KindImm]byte     = [C.HAND_READ | C.HAND_IMM]byte{}
	_ [work.KindWrite | work.KindInline]byte = [C.HAND_WRITE | C.HAND_INLINE]byte{}
)

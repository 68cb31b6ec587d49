package efa

import (
	"unsafe"

	"github.com/efa-go/verbs/internal/work"
)

// completions lets package hand fill the caller's slice in place.
func completions(wcs []WC) []work.Completion { return *(*[]work.Completion)(unsafe.Pointer(&wcs)) }

// requests lets package hand read the caller's slice in place.
func requests(wrs []SendWR) []work.Request { return *(*[]work.Request)(unsafe.Pointer(&wrs)) }

// These fail to compile if a type and its counterpart in package work differ in any field's place.
var (
	_ [unsafe.Sizeof(WC{})]byte               = [unsafe.Sizeof(work.Completion{})]byte{}
	_ [unsafe.Offsetof(WC{}.ID)]byte          = [unsafe.Offsetof(work.Completion{}.ID)]byte{}
	_ [unsafe.Offsetof(WC{}.Status)]byte      = [unsafe.Offsetof(work.Completion{}.Status)]byte{}
	_ [unsafe.Offsetof(WC{}.Opcode)]byte      = [unsafe.Offsetof(work.Completion{}.Opcode)]byte{}
	_ [unsafe.Offsetof(WC{}.Flags)]byte       = [unsafe.Offsetof(work.Completion{}.Flags)]byte{}
	_ [unsafe.Offsetof(WC{}.VendorErr)]byte   = [unsafe.Offsetof(work.Completion{}.VendorErr)]byte{}
	_ [unsafe.Offsetof(WC{}.ByteLen)]byte     = [unsafe.Offsetof(work.Completion{}.ByteLen)]byte{}
	_ [unsafe.Offsetof(WC{}.Imm)]byte         = [unsafe.Offsetof(work.Completion{}.Imm)]byte{}
	_ [unsafe.Offsetof(WC{}.QPN)]byte         = [unsafe.Offsetof(work.Completion{}.QPN)]byte{}
	_ [unsafe.Offsetof(WC{}.SrcQPN)]byte      = [unsafe.Offsetof(work.Completion{}.SrcQPN)]byte{}
	_ [unsafe.Offsetof(WC{}.SrcAHN)]byte      = [unsafe.Offsetof(work.Completion{}.SrcAHN)]byte{}
	_ [unsafe.Offsetof(WC{}.SGID)]byte        = [unsafe.Offsetof(work.Completion{}.SGID)]byte{}
	_ [unsafe.Offsetof(WC{}.HasSGID)]byte     = [unsafe.Offsetof(work.Completion{}.HasSGID)]byte{}
	_ [unsafe.Offsetof(WC{}.Unsolicited)]byte = [unsafe.Offsetof(work.Completion{}.Unsolicited)]byte{}

	_ [unsafe.Sizeof(SendWR{})]byte                       = [unsafe.Sizeof(work.Request{})]byte{}
	_ [unsafe.Offsetof(SendWR{}.ID)]byte                  = [unsafe.Offsetof(work.Request{}.ID)]byte{}
	_ [unsafe.Offsetof(SendWR{}.Imm)]byte                 = [unsafe.Offsetof(work.Request{}.Imm)]byte{}
	_ [remoteOffset + unsafe.Offsetof(Remote{}.Addr)]byte = [unsafe.Offsetof(work.Request{}.RemoteAddr)]byte{}
	_ [remoteOffset + unsafe.Offsetof(Remote{}.RKey)]byte = [unsafe.Offsetof(work.Request{}.RKey)]byte{}
	_ [sgeOffset + unsafe.Offsetof(SGE{}.Addr)]byte       = [unsafe.Offsetof(work.Request{}.Addr)]byte{}
	_ [sgeOffset + unsafe.Offsetof(SGE{}.Length)]byte     = [unsafe.Offsetof(work.Request{}.Length)]byte{}
	_ [sgeOffset + unsafe.Offsetof(SGE{}.LKey)]byte       = [unsafe.Offsetof(work.Request{}.LKey)]byte{}
)

const (
	remoteOffset = unsafe.Offsetof(SendWR{}.Remote)
	sgeOffset    = unsafe.Offsetof(SendWR{}.list) + unsafe.Offsetof(sgeList{}.sges)
)

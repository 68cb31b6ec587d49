#include "go_asm.h"
#include "textflag.h"

// The assembler takes a barrier's option as a number.
#define DSB_ST    DSB $0xe
#define DMB_OSHST DMB $0x2
#define DMB_OSHLD DMB $0x1

#define COPY(off) MOVD (off)(R1), R7; MOVD R7, (off)(R0)
#define LINE(off) \
	COPY(off+0); COPY(off+8); COPY(off+16); COPY(off+24); \
	COPY(off+32); COPY(off+40); COPY(off+48); COPY(off+56)

TEXT ·fence(SB), NOSPLIT, $0-0
	DSB_ST
	RET

TEXT ·pushSends(SB), NOSPLIT, $0-44
	MOVD  dst+0(FP), R0
	MOVD  src+8(FP), R1
	MOVD  stride+16(FP), R2
	MOVWU count+24(FP), R3
	MOVWU size+28(FP), R4

descriptor:
	LINE(0)
	CMP $const_narrowSend, R4
	BEQ next
	LINE(64)

next:
	ADD  R4, R0
	ADD  R2, R1
	SUB  $1, R3
	CBNZ R3, descriptor

	MOVD  doorbell+32(FP), R0
	MOVWU value+40(FP), R1
	DSB_ST
	MOVW  R1, (R0)
	RET

TEXT ·ringAfterWrites(SB), NOSPLIT, $0-12
	DMB_OSHST
	JMP ·ring(SB)

TEXT ·ring(SB), NOSPLIT, $0-12
	MOVD  doorbell+0(FP), R0
	MOVWU value+8(FP), R1
	MOVW  R1, (R0)
	RET

TEXT ·countWritten(SB), NOSPLIT, $0-20
	MOVD  first+0(FP), R1
	MOVWU limit+8(FP), R2
	MOVWU phase+12(FP), R3
	MOVD  $0, R0

entry:
	ADD   $1, R0
	CMP   R2, R0
	BEQ   done
	ADD   $entry__size, R1
	MOVWU entry_head(R1), R4
	EOR   R3, R4
	TST   $const_headPhase, R4
	BEQ   entry

done:
	DMB_OSHLD
	MOVW R0, ret+16(FP)
	RET

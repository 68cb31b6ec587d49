#include "textflag.h"

// The assembler takes a barrier's option as a number.
#define DSB_ST    DSB $0xe
#define DMB_OSHST DMB $0x2
#define DMB_OSHLD DMB $0x1

#define COPY(off) MOVD off(R5), R7; MOVD R7, off(R0)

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
	MOVD R1, R5
	MOVD R4, R6

line:
	COPY(0)
	COPY(8)
	COPY(16)
	COPY(24)
	COPY(32)
	COPY(40)
	COPY(48)
	COPY(56)
	ADD  $64, R5
	ADD  $64, R0
	SUB  $64, R6
	CBNZ R6, line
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

TEXT ·readBarrier(SB), NOSPLIT, $0-0
	DMB_OSHLD
	RET

#include "textflag.h"

#define COPY(off) MOVQ off(R9), AX; MOVQ AX, off(DI)

TEXT ·fence(SB), NOSPLIT, $0-0
	SFENCE
	RET

TEXT ·pushSends(SB), NOSPLIT, $0-44
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ stride+16(FP), R8
	MOVL count+24(FP), CX
	MOVL size+28(FP), DX

descriptor:
	MOVQ SI, R9
	MOVL DX, BX

line:
	COPY(0)
	COPY(8)
	COPY(16)
	COPY(24)
	COPY(32)
	COPY(40)
	COPY(48)
	COPY(56)
	ADDQ $64, R9
	ADDQ $64, DI
	SUBL $64, BX
	JNZ  line
	ADDQ R8, SI
	DECL CX
	JNZ  descriptor

	MOVQ doorbell+32(FP), DI
	MOVL value+40(FP), AX
	SFENCE
	MOVL AX, (DI)
	RET

// Stores to host memory are already ordered before a store to a register.
TEXT ·ringAfterWrites(SB), NOSPLIT, $0-12
	JMP ·ring(SB)

TEXT ·ring(SB), NOSPLIT, $0-12
	MOVQ doorbell+0(FP), DI
	MOVL value+8(FP), AX
	MOVL AX, (DI)
	RET

TEXT ·readBarrier(SB), NOSPLIT, $0-0
	LFENCE
	RET

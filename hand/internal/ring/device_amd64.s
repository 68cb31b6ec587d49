#include "go_asm.h"
#include "textflag.h"

#define COPY(off) MOVQ (off)(SI), AX; MOVQ AX, (off)(DI)
#define LINE(off) \
	COPY(off+0); COPY(off+8); COPY(off+16); COPY(off+24); \
	COPY(off+32); COPY(off+40); COPY(off+48); COPY(off+56)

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
	LINE(0)
	CMPL DX, $const_narrowSend
	JEQ  next
	LINE(64)

next:
	ADDQ DX, DI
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

TEXT ·countWritten(SB), NOSPLIT, $0-20
	MOVQ first+0(FP), SI
	MOVL limit+8(FP), CX
	MOVL phase+12(FP), DX
	XORL AX, AX

entry:
	INCL  AX
	CMPL  AX, CX
	JEQ   done
	ADDQ  $entry__size, SI
	MOVL  entry_head(SI), BX
	XORL  DX, BX
	TESTL $const_headPhase, BX
	JEQ   entry

done:
	LFENCE
	MOVL AX, ret+16(FP)
	RET

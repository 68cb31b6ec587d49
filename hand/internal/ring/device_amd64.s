#include "go_asm.h"
#include "textflag.h"

// The push functions keep these in registers, and use AX and R15 for the rest:
//
//	DX   q                           R8   word 0, but for the index
//	SI   the request                 R11  pool.IDs
//	CX   how many left in the run          R12  pool.Free
//	DI   the slot in the ring        R13  the place in pool.Free
//	BX   the header                  R14  pool.Mask

// The caller has just taken a lock, which is the fence before the first run. libefa counts
// on its own lock in the same way.
#define BEGIN \
	MOVL SQ_marks(DX), R8; \
	MOVQ (SQ_pool+pool_IDs)(DX), R11; \
	MOVQ (SQ_pool+pool_Free)(DX), R12; \
	MOVL SQ_taken(DX), R13; \
	MOVL (SQ_pool+pool_Mask)(DX), R14

// LEFT is each push function's count, which becomes that of the later runs.
#define LEFT count+16(FP)

// BEGIN_RUN takes the run's length off LEFT, and adds it to q.produced.
#define BEGIN_RUN \
	MOVL    SQ_entries(DX), CX; \
	LEAL    -1(CX), DI; \
	ANDL    SQ_produced(DX), DI; \
	SUBL    DI, CX; \
	CMPL    CX, SQ_maxBatch(DX); \
	CMOVLHI SQ_maxBatch(DX), CX; \
	CMPL    CX, LEFT; \
	CMOVLHI LEFT, CX; \
	SUBL    CX, LEFT; \
	ADDL    CX, SQ_produced(DX); \
	IMULL   SQ_entrySize(DX), DI; \
	ADDQ    SQ_base(DX), DI

// TAKE_ID stores id under the next free index, and leaves word 0 in AX.
#define TAKE_ID(id) \
	ANDL    R14, R13; \
	MOVWLZX (R12)(R13*2), AX; \
	INCL    R13; \
	MOVQ    id, (R11)(AX*8); \
	ORQ     R8, AX

// PUT stores one word of the descriptor. MOVE gets it from memory first.
#define PUT(value, word) MOVQ value, (8*(word))(DI)
#define MOVE(source, word) MOVQ source, AX; PUT(AX, word)

// NEXT ends a descriptor whose second half, if it has one, is empty.
#define NEXT(stride, loop, narrow) \
	CMPL SQ_entrySize(DX), $const_narrowSend; \
	JEQ  narrow; \
	PUT($0, 8); PUT($0, 9); PUT($0, 10); PUT($0, 11); \
	PUT($0, 12); PUT($0, 13); PUT($0, 14); PUT($0, 15); \
	ADDQ $const_narrowSend, DI; \
narrow: \
	ADDQ $const_narrowSend, DI; \
	ADDQ $stride, SI; \
	DECL CX; \
	JNZ  loop

// END_RUN rings the doorbell, flips the phase at the ring's end, and returns or goes on.
#define END_RUN(run, samePhase, done) \
	MOVWLZX SQ_produced(DX), AX; \
	MOVQ    SQ_doorbell(DX), DI; \
	SFENCE; \
	MOVL    AX, (DI); \
	MOVL    SQ_entries(DX), CX; \
	DECL    CX; \
	TESTL   CX, AX; \
	JNE     samePhase; \
	XORL    $const_sendPhase, SQ_marks(DX); \
	XORQ    $const_sendPhase, R8; \
samePhase: \
	CMPL    LEFT, $0; \
	JEQ     done; \
	SFENCE; \
	JMP     run; \
done: \
	MOVL    R13, SQ_taken(DX); \
	RET

#define COPY(word) MOVE((record_Desc+8*(word))(SI), word)

TEXT ·pushRecords(SB), NOSPLIT, $0-20
	MOVQ q+0(FP), DX
	MOVQ first+8(FP), SI
	BEGIN
	MOVL SQ_entrySize(DX), BX

run:
	BEGIN_RUN

descriptor:
	MOVQ record_ID(SI), R15
	TAKE_ID(R15)
	ORQ  record_Desc(SI), AX
	PUT(AX, 0)
	COPY(1); COPY(2); COPY(3); COPY(4); COPY(5); COPY(6); COPY(7)
	CMPL BX, $const_narrowSend
	JEQ  next
	COPY(8); COPY(9); COPY(10); COPY(11); COPY(12); COPY(13); COPY(14); COPY(15)

next:
	ADDQ BX, DI
	ADDQ $record__size, SI
	DECL CX
	JNZ  descriptor
	END_RUN(run, samePhase, done)

// REQUEST_HEAD writes words 0 to 3, with the header's words 1 and 2 in R9 and R10.
#define REQUEST_HEAD \
	MOVQ request_ID(SI), R15; \
	TAKE_ID(R15); \
	PUT(AX, 0); \
	MOVL request_Imm(SI), AX; \
	ANDL header_ImmMask(BX), AX; \
	ORQ  R9, AX; \
	PUT(AX, 1); \
	PUT(R10, 2); \
	PUT($0, 3)

TEXT ·pushRequests(SB), NOSPLIT, $0-32
	MOVQ  q+0(FP), DX
	MOVQ  first+8(FP), SI
	MOVQ  h+24(FP), BX
	BEGIN
	ORQ   header_Words(BX), R8
	MOVQ  (header_Words+8)(BX), R9
	MOVQ  (header_Words+16)(BX), R10
	TESTL $const_rdmaKinds, R8
	JEQ   sendRun

rdmaRun:
	BEGIN_RUN

rdma:
	REQUEST_HEAD
	MOVL const_requestRKey(SI), AX
	MOVL const_requestLength(SI), R15
	SHLQ $32, AX
	ORQ  R15, AX
	PUT(AX, 4)
	MOVE(const_requestRemoteAddr(SI), 5)
	MOVE(const_requestLength(SI), 6) // with the lkey above it
	MOVE(const_requestAddr(SI), 7)
	NEXT(request__size, rdma, narrowRDMA)
	END_RUN(rdmaRun, rdmaPhase, rdmaDone)

sendRun:
	BEGIN_RUN

send:
	REQUEST_HEAD
	MOVE(const_requestLength(SI), 4)
	MOVE(const_requestAddr(SI), 5)
	PUT($0, 6)
	PUT($0, 7)
	NEXT(request__size, send, narrowSend)
	END_RUN(sendRun, sendPhase, sendDone)

TEXT ·pushSegments(SB), NOSPLIT, $0-48
	MOVQ q+0(FP), DX
	MOVQ first+8(FP), SI
	MOVQ h+24(FP), BX
	BEGIN
	ORQ  header_Words(BX), R8
	MOVQ (header_Words+8)(BX), R9
	MOVQ (header_Words+16)(BX), R10
	MOVQ from+32(FP), BX
	MOVQ firstID+40(FP), R15

#define PUT_SUM(a, b, word) MOVQ a(SI), AX; ADDQ b(BX), AX; PUT(AX, word)

run:
	BEGIN_RUN

descriptor:
	TAKE_ID(R15)
	INCQ R15
	PUT(AX, 0)
	PUT(R9, 1)
	PUT(R10, 2)
	PUT($0, 3)
	PUT_SUM(segment_Len, origins_RKey, 4)
	PUT_SUM(segment_Remote, origins_Remote, 5)
	PUT_SUM(segment_Len, origins_LKey, 6)
	PUT_SUM(segment_Local, origins_Local, 7)
	NEXT(segment__size, descriptor, narrow)
	END_RUN(run, samePhase, done)

// Stores to host memory are already ordered before a store to a register.
TEXT ·ringAfterWrites(SB), NOSPLIT, $0-12
	JMP ·ring(SB)

TEXT ·ring(SB), NOSPLIT, $0-12
	MOVQ doorbell+0(FP), DI
	MOVL value+8(FP), AX
	MOVL AX, (DI)
	RET

// COUNT leaves in AX how many entries from SI on have the phase in DX, up to CX. It moves SI.
#define COUNT \
	XORL  AX, AX; \
count: \
	INCL  AX; \
	CMPL  AX, CX; \
	JEQ   counted; \
	ADDQ  $entry__size, SI; \
	MOVL  entry_head(SI), BX; \
	XORL  DX, BX; \
	TESTL $const_headPhase, BX; \
	JEQ   count; \
counted: \
	LFENCE

TEXT ·countWritten(SB), NOSPLIT, $0-20
	MOVQ first+0(FP), SI
	MOVL limit+8(FP), CX
	MOVL phase+12(FP), DX
	COUNT
	MOVL AX, ret+16(FP)
	RET

// SI  the entry            R8   its queue
// DI  the completion       R9   the queue's Limit
// CX  the entries left     R10  pool.IDs
// AX  the entry's index    R11  pool.Free
// DX  word 0 for index 0   R12  pool.Mask
// R13 the entries counted  R14  headAndQPN
TEXT ·readSends(SB), NOSPLIT, $0-32
	MOVQ    q+0(FP), R15
	MOVL    CQ_next(R15), AX
	MOVQ    (CQ_entries+8)(R15), CX
	SUBQ    AX, CX
	CMPQ    CX, limit+16(FP)
	CMOVQHI limit+16(FP), CX
	IMUL3Q  $entry__size, AX, SI
	ADDQ    CQ_entries(R15), SI
	MOVL    entry_head(SI), AX
	ANDL    $const_notPlainSend, AX
	CMPL    AX, $const_headSendQueue
	JEQ     begin
	MOVQ    $0, ret+24(FP)
	RET

begin:
	MOVQ SI, R8
	MOVL CQ_phase(R15), DX
	COUNT
	MOVL AX, CX
	MOVL AX, R13
	MOVQ R8, SI
	MOVQ dst+8(FP), DI
	MOVQ $const_headAndQPN, R14
	PXOR X3, X3

findQueue:
	MOVL    entry_head(SI), AX
	MOVWLZX entry_qpn(SI), BX
	MOVL    AX, DX
	ANDL    $const_notPlainSend, DX
	CMPL    DX, $const_headSendQueue
	JNE     done
	MOVQ    (CQ_queues+8)(R15), DX  // as QueueTable.Find does
	DECL    DX
	LEAL    (BX)(BX*1), R8
	ANDL    DX, R8
	MOVQ    CQ_queues(R15), DX
	MOVQ    (DX)(R8*8), R8
	TESTQ   R8, R8
	JEQ     done
	CMPL    BX, workQueue_QPN(R8)
	JNE     done
	MOVQ    BX, X2

	// An entry that differs from this one in more than its index gives too large an index.
	MOVL    (workQueue_Pool+pool_Mask)(R8), R12
	MOVL    AX, DX
	ANDL    $0xffff0000, DX
	ORL     (workQueue_Pool+pool_Generation)(R8), DX
	XORL    DX, AX
	CMPL    AX, R12
	JHI     done
	SHLQ    $32, BX
	ORQ     BX, DX
	MOVL    workQueue_Limit(R8), R9
	MOVQ    (workQueue_Pool+pool_IDs)(R8), R10
	MOVQ    (workQueue_Pool+pool_Free)(R8), R11
	PXOR    X1, X1
	MOVL    DX, BX
	ANDL    $const_headOp, BX
	CMPL    BX, $const_headWrite
	JNE     complete
	MOVQ    $const_writeOpcode, BX
	MOVQ    BX, X1

complete:
	MOVQ       (R10)(AX*8), X0
	PUNPCKLQDQ X1, X0
	MOVUPS     X0, (DI)
	MOVUPS     X3, 16(DI)
	MOVUPS     X2, 32(DI)
	MOVUPS     X3, 48(DI)
	MOVL       R9, BX
	ANDL       R12, BX
	MOVW       AX, (R11)(BX*2)
	INCL       R9
	DECL       CX
	JEQ        last
	ADDQ       $entry__size, SI
	ADDQ       $completion__size, DI
	MOVQ       (SI), AX
	ANDQ       R14, AX
	XORQ       DX, AX
	CMPQ       AX, R12
	JLS        complete
	MOVL       R9, workQueue_Limit(R8)
	JMP        findQueue

last:
	MOVL R9, workQueue_Limit(R8)

done:
	SUBL    CX, R13
	MOVQ    R13, ret+24(FP)
	MOVWLZX CQ_consumed(R15), AX
	ADDW    R13, AX
	MOVW    AX, CQ_consumed(R15)
	ADDL    CQ_next(R15), R13
	CMPQ    R13, (CQ_entries+8)(R15)
	JNE     ring
	XORL    R13, R13
	XORL    $const_headPhase, CQ_phase(R15)

ring:
	MOVL  R13, CQ_next(R15)
	MOVQ  CQ_doorbell(R15), DI
	TESTQ DI, DI
	JEQ   return
	ORL   CQ_events(R15), AX
	MOVL  AX, (DI)

return:
	RET

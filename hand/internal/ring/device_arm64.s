#include "go_asm.h"
#include "textflag.h"

// The assembler takes a barrier's option as a number.
#define DSB_ST    DSB $0xe
#define DMB_OSHST DMB $0x2
#define DMB_OSHLD DMB $0x1

// The push functions keep these in registers, and use R15 to R17 for the rest:
//
//	R0  q                            R6   word 0, but for the index
//	R1  the request                  R7   pool.IDs
//	R2  how many left in the run     R8   pool.Free
//	R3  the slot in the ring         R9   the place in pool.Free
//	R4  a descriptor's size          R10  pool.Mask
//	R5  how many for later runs      R11  the header's word 1, and R12 its word 2

#define BEGIN \
	MOVWU SQ_entrySize(R0), R4; \
	MOVWU SQ_marks(R0), R6; \
	MOVD  (SQ_pool+pool_IDs)(R0), R7; \
	MOVD  (SQ_pool+pool_Free)(R0), R8; \
	MOVWU SQ_taken(R0), R9; \
	MOVWU (SQ_pool+pool_Mask)(R0), R10

// BEGIN_RUN takes the run's length off R5, and adds it to q.produced.
#define BEGIN_RUN \
	MOVWU SQ_entries(R0), R2; \
	MOVWU SQ_produced(R0), R15; \
	MOVWU SQ_maxBatch(R0), R16; \
	MOVD  SQ_base(R0), R17; \
	SUB   $1, R2, R3; \
	AND   R15, R3; \
	SUB   R3, R2; \
	CMP   R16, R2; \
	CSEL  HI, R16, R2, R2; \
	CMP   R5, R2; \
	CSEL  HI, R5, R2, R2; \
	SUB   R2, R5; \
	ADD   R2, R15; \
	MOVW  R15, SQ_produced(R0); \
	MUL   R4, R3; \
	ADD   R17, R3; \
	DSB_ST

#define LOAD_HEADER(h) \
	MOVD header_Words(h), R15; \
	MOVD (header_Words+8)(h), R11; \
	MOVD (header_Words+16)(h), R12; \
	ORR  R15, R6

// TAKE_ID files id under the next free index, and leaves word 0 in R15.
#define TAKE_ID(id) \
	AND   R10, R9; \
	MOVHU (R8)(R9<<1), R15; \
	ADD   $1, R9; \
	MOVD  id, (R7)(R15<<3); \
	ORR   R6, R15

// PUT stores one word of the descriptor. MOVE gets it from memory first.
#define PUT(value, word) MOVD value, (8*(word))(R3)
#define MOVE(source, word) MOVD source, R15; PUT(R15, word)

// NEXT ends a descriptor whose second half, if it has one, is empty.
#define NEXT(stride, loop, narrow) \
	CMP  $const_narrowSend, R4; \
	BEQ  narrow; \
	PUT(ZR, 8); PUT(ZR, 9); PUT(ZR, 10); PUT(ZR, 11); \
	PUT(ZR, 12); PUT(ZR, 13); PUT(ZR, 14); PUT(ZR, 15); \
narrow: \
	ADD  R4, R3; \
	ADD  $stride, R1; \
	SUB  $1, R2; \
	CBNZ R2, loop

// END_RUN rings the doorbell, flips the phase at the ring's end, and returns or goes on.
#define END_RUN(run, samePhase) \
	MOVHU SQ_produced(R0), R15; \
	MOVD  SQ_doorbell(R0), R16; \
	DSB_ST; \
	MOVW  R15, (R16); \
	MOVWU SQ_entries(R0), R16; \
	SUB   $1, R16; \
	TST   R16, R15; \
	BNE   samePhase; \
	MOVWU SQ_marks(R0), R15; \
	EOR   $const_sendPhase, R15; \
	MOVW  R15, SQ_marks(R0); \
	EOR   $const_sendPhase, R6; \
samePhase: \
	CBNZ  R5, run; \
	MOVW  R9, SQ_taken(R0); \
	RET

#define COPY(word) MOVE((record_Desc+8*(word))(R1), word)

TEXT ·pushRecords(SB), NOSPLIT, $0-20
	MOVD  q+0(FP), R0
	MOVD  first+8(FP), R1
	MOVWU count+16(FP), R5
	BEGIN

run:
	BEGIN_RUN

descriptor:
	MOVD record_ID(R1), R16
	MOVD record_Desc(R1), R17
	TAKE_ID(R16)
	ORR  R17, R15
	PUT(R15, 0)
	COPY(1); COPY(2); COPY(3); COPY(4); COPY(5); COPY(6); COPY(7)
	CMP  $const_narrowSend, R4
	BEQ  next
	COPY(8); COPY(9); COPY(10); COPY(11); COPY(12); COPY(13); COPY(14); COPY(15)

next:
	ADD  R4, R3
	ADD  $record__size, R1
	SUB  $1, R2
	CBNZ R2, descriptor
	END_RUN(run, samePhase)

// REQUEST_HEAD writes words 0 to 3, with the header's ImmMask in R13.
#define REQUEST_HEAD \
	MOVD  request_ID(R1), R16; \
	TAKE_ID(R16); \
	PUT(R15, 0); \
	MOVWU request_Imm(R1), R15; \
	AND   R13, R15; \
	ORR   R11, R15; \
	PUT(R15, 1); \
	PUT(R12, 2); \
	PUT(ZR, 3)

TEXT ·pushRequests(SB), NOSPLIT, $0-32
	MOVD  q+0(FP), R0
	MOVD  first+8(FP), R1
	MOVWU count+16(FP), R5
	MOVD  h+24(FP), R13
	BEGIN
	LOAD_HEADER(R13)
	MOVWU header_ImmMask(R13), R13
	TST   $const_rdmaKinds, R6
	BEQ   sendRun

rdmaRun:
	BEGIN_RUN

rdma:
	REQUEST_HEAD
	MOVWU const_requestRKey(R1), R16
	MOVWU const_requestLength(R1), R15
	ORR   R16<<32, R15
	PUT(R15, 4)
	MOVE(const_requestRemoteAddr(R1), 5)
	MOVE(const_requestLength(R1), 6) // with the lkey above it
	MOVE(const_requestAddr(R1), 7)
	NEXT(request__size, rdma, narrowRDMA)
	END_RUN(rdmaRun, rdmaPhase)

sendRun:
	BEGIN_RUN

send:
	REQUEST_HEAD
	MOVE(const_requestLength(R1), 4)
	MOVE(const_requestAddr(R1), 5)
	PUT(ZR, 6)
	PUT(ZR, 7)
	NEXT(request__size, send, narrowSend)
	END_RUN(sendRun, sendPhase)

TEXT ·pushSegments(SB), NOSPLIT, $0-48
	MOVD  q+0(FP), R0
	MOVD  first+8(FP), R1
	MOVWU count+16(FP), R5
	MOVD  h+24(FP), R13
	BEGIN
	LOAD_HEADER(R13)
	MOVD  from+32(FP), R13
	MOVD  firstID+40(FP), R14

#define PUT_SUM(a, b, word) MOVD a(R1), R15; MOVD b(R13), R16; ADD R16, R15; PUT(R15, word)

run:
	BEGIN_RUN

descriptor:
	TAKE_ID(R14)
	ADD $1, R14
	PUT(R15, 0)
	PUT(R11, 1)
	PUT(R12, 2)
	PUT(ZR, 3)
	PUT_SUM(segment_Len, origins_RKey, 4)
	PUT_SUM(segment_Remote, origins_Remote, 5)
	PUT_SUM(segment_Len, origins_LKey, 6)
	PUT_SUM(segment_Local, origins_Local, 7)
	NEXT(segment__size, descriptor, narrow)
	END_RUN(run, samePhase)

TEXT ·ringAfterWrites(SB), NOSPLIT, $0-12
	DMB_OSHST
	JMP ·ring(SB)

TEXT ·ring(SB), NOSPLIT, $0-12
	MOVD  doorbell+0(FP), R0
	MOVWU value+8(FP), R1
	MOVW  R1, (R0)
	RET

// COUNT leaves in R0 how many entries from R1 on have the phase in R3, up to R2. It moves R1.
#define COUNT \
	MOVD  $0, R0; \
count: \
	ADD   $1, R0; \
	CMP   R2, R0; \
	BEQ   counted; \
	ADD   $entry__size, R1; \
	MOVWU entry_head(R1), R4; \
	EOR   R3, R4; \
	TST   $const_headPhase, R4; \
	BEQ   count; \
counted: \
	DMB_OSHLD

TEXT ·countWritten(SB), NOSPLIT, $0-20
	MOVD  first+0(FP), R1
	MOVWU limit+8(FP), R2
	MOVWU phase+12(FP), R3
	COUNT
	MOVW  R0, ret+16(FP)
	RET

// R0  the entries counted  R7   the entry's queue
// R1  the entry            R8   the queue's Limit
// R2  the entries left     R9   pool.IDs
// R3  the completion       R10  pool.Free
// R4  the entry's index    R11  pool.Mask
// R5  word 0 for index 0   R12  the status and the opcode
// R6  the QP number        R13  q
TEXT ·readSends(SB), NOSPLIT, $0-32
	MOVD  q+0(FP), R13
	MOVD  limit+16(FP), R14
	MOVWU CQ_next(R13), R0
	MOVD  (CQ_entries+8)(R13), R2
	MOVD  CQ_entries(R13), R1
	SUB   R0, R2
	CMP   R14, R2
	CSEL  HI, R14, R2, R2
	MOVD  $entry__size, R14
	MUL   R14, R0
	ADD   R0, R1
	MOVWU entry_head(R1), R4
	AND   $const_notPlainSend, R4
	CMP   $const_headSendQueue, R4
	BEQ   begin
	MOVD  ZR, ret+24(FP)
	RET

begin:
	MOVD  R1, R7
	MOVWU CQ_phase(R13), R3
	COUNT
	MOVD  R0, R2
	MOVD  R7, R1
	MOVD  dst+8(FP), R3

findQueue:
	MOVWU entry_head(R1), R4
	MOVHU entry_qpn(R1), R6
	AND   $const_notPlainSend, R4, R14
	CMP   $const_headSendQueue, R14
	BNE   done
	MOVD  (CQ_queues+8)(R13), R14      // as QueueTable.Find does
	MOVD  CQ_queues(R13), R15
	SUB   $1, R14
	AND   R6<<1, R14
	MOVD  (R15)(R14<<3), R7
	CBZ   R7, done
	MOVWU workQueue_QPN(R7), R14
	CMP   R6, R14
	BNE   done

	// An entry that differs from this one in more than its index gives too large an index.
	MOVWU (workQueue_Pool+pool_Mask)(R7), R11
	MOVWU (workQueue_Pool+pool_Generation)(R7), R14
	AND   $0xffff0000, R4, R5
	ORR   R14, R5
	EOR   R5, R4
	CMP   R11, R4
	BHI   done
	ORR   R6<<32, R5
	MOVWU workQueue_Limit(R7), R8
	MOVD  (workQueue_Pool+pool_IDs)(R7), R9
	MOVD  (workQueue_Pool+pool_Free)(R7), R10
	MOVD  $const_writeOpcode, R12
	AND   $const_headOp, R5, R14
	CMP   $const_headWrite, R14
	CSEL  EQ, R12, ZR, R12

complete:
	MOVD (R9)(R4<<3), R14
	STP  (R14, R12), (R3)
	STP  (ZR, ZR), 16(R3)
	STP  (R6, ZR), 32(R3)
	STP  (ZR, ZR), 48(R3)
	AND  R11, R8, R14
	MOVH R4, (R10)(R14<<1)
	ADD  $1, R8
	SUB  $1, R2
	CBZ  R2, last
	ADD  $entry__size, R1
	ADD  $completion__size, R3
	MOVD (R1), R4
	AND  $const_headAndQPN, R4
	EOR  R5, R4
	CMP  R11, R4
	BLS  complete
	MOVW R8, workQueue_Limit(R7)
	JMP  findQueue

last:
	MOVW R8, workQueue_Limit(R7)

done:
	SUB   R2, R0
	MOVD  R0, ret+24(FP)
	MOVHU CQ_consumed(R13), R2
	MOVWU CQ_next(R13), R4
	MOVD  (CQ_entries+8)(R13), R5
	ADD   R0, R2
	AND   $0xffff, R2
	MOVH  R2, CQ_consumed(R13)
	ADD   R0, R4
	CMP   R5, R4
	BNE   ring
	MOVD  ZR, R4
	MOVWU CQ_phase(R13), R5
	EOR   $const_headPhase, R5
	MOVW  R5, CQ_phase(R13)

ring:
	MOVW  R4, CQ_next(R13)
	MOVD  CQ_doorbell(R13), R1
	CBZ   R1, return
	MOVWU CQ_events(R13), R3
	ORR   R3, R2
	MOVW  R2, (R1)

return:
	RET

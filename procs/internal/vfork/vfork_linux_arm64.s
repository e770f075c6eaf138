//go:build gc

#include "go_asm.h"
#include "textflag.h"

#define SYS_exit_group 94
#define SYS_getrlimit 163
#define SYS_clone3 435
#define RLIMIT_NOFILE 7

// ARG loads argument i of the call at R9. R11 holds its Indirect.
#define ARG(i, reg) \
	MOVD (Call_Args+8*i)(R9), reg; \
	TBZ  $i, R11, 2(PC);           \
	MOVW (reg), reg

// func clone(args *Args, calls *Call, failed *bool) int
TEXT ·clone(SB), NOSPLIT, $0-32
	BL   runtime·entersyscall(SB)
	MOVD args+0(FP), R0
	MOVD $Args__size, R1
	MOVD calls+8(FP), R9
	MOVD failed+16(FP), R10
	MOVD $SYS_clone3, R8
	SVC
	CBZ  R0, child
	MOVD R0, ret+24(FP)
	BL   runtime·exitsyscall(SB)
	RET

	// The child shares the parent's stack, so it keeps to registers.
child:
	MOVBU (R10), R11
	CBNZ  R11, exit
	MOVD  $1, R11
	MOVB  R11, Call_Begun(R9)
	MOVBU Call_Indirect(R9), R11
	ARG(0, R0)
	ARG(1, R1)
	ARG(2, R2)
	ARG(3, R3)
	ARG(4, R4)
	ARG(5, R5)
	MOVWU Call_Number(R9), R8
	MOVD  $const_Compare, R11
	CMP   R11, R8
	BEQ   compare
	SVC
	CMN   $4095, R0
	BCS   error
	MOVD  Call_Out(R9), R11
	CBZ   R11, 2(PC)
	MOVW  R0, (R11)
	CBZ   R0, next
	MOVWU Call_SkipIfPositive(R9), R11

skip:
	MOVD $Call__size, R12
	MUL  R12, R11
	ADD  R11, R9

next:
	ADD $Call__size, R9
	B   child

compare:
	MOVD (R0), R0
	MOVD (R1), R1
	CMP  R0, R1
	BEQ  next
	MOVD $-const_Differ, R0

error:
	NEG   R0, R0
	MOVH  R0, Call_Errno(R9)
	MOVWU Call_SkipOnError(R9), R11
	MOVHU Call_Tolerate(R9), R12
	CMP   R0, R12
	BEQ   skip
	MOVD  $const_AnyErrno, R0
	CMP   R0, R12
	BEQ   skip
	MOVD  $1, R11
	MOVB  R11, (R10)

exit:
	MOVD $127, R0
	MOVD $SYS_exit_group, R8
	SVC
	B    exit

// func fileLimit() (soft, hard uint64)
TEXT ·fileLimit(SB), NOSPLIT, $0-16
	MOVD ZR, soft+0(FP)
	MOVD ZR, hard+8(FP)
	MOVD $RLIMIT_NOFILE, R0
	MOVD $soft+0(FP), R1
	MOVD $SYS_getrlimit, R8
	SVC
	RET

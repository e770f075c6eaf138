//go:build gc

#include "go_asm.h"
#include "textflag.h"

#define SYS_getrlimit 97
#define SYS_exit_group 231
#define SYS_clone3 435
#define RLIMIT_NOFILE 7

// ARG loads argument i of the call at R12. BX holds its Indirect.
#define ARG(i, reg) \
	MOVQ    (Call_Args+8*i)(R12), reg; \
	BTL     $i, BX;                    \
	JCC     2(PC);                     \
	MOVLQSX (reg), reg

// func clone(args *Args, calls *Call, failed *bool) int
TEXT ·clone(SB), NOSPLIT, $0-32
	CALL  runtime·entersyscall(SB)
	MOVQ  args+0(FP), DI
	MOVQ  $Args__size, SI
	MOVQ  calls+8(FP), R12
	MOVQ  failed+16(FP), R13
	MOVQ  $SYS_clone3, AX
	SYSCALL
	TESTQ AX, AX
	JEQ   child
	MOVQ  AX, ret+24(FP)
	CALL  runtime·exitsyscall(SB)
	RET

	// The child shares the parent's stack, so it keeps to registers.
child:
	CMPB    (R13), $0
	JNE     exit
	MOVB    $1, Call_Begun(R12)
	MOVBLZX Call_Indirect(R12), BX
	ARG(0, DI)
	ARG(1, SI)
	ARG(2, DX)
	ARG(3, R10)
	ARG(4, R8)
	ARG(5, R9)
	MOVL    Call_Number(R12), AX
	CMPL    AX, $const_Compare
	JEQ     compare
	SYSCALL
	CMPQ    AX, $-4095
	JCC     error
	MOVQ    Call_Out(R12), BX
	TESTQ   BX, BX
	JEQ     2(PC)
	MOVL    AX, (BX)
	TESTQ   AX, AX
	JEQ     next
	MOVL    Call_SkipIfPositive(R12), BX

skip:
	IMULQ $Call__size, BX
	ADDQ  BX, R12

next:
	ADDQ $Call__size, R12
	JMP  child

compare:
	MOVQ (DI), AX
	CMPQ AX, (SI)
	JEQ  next
	MOVQ $-const_Differ, AX

error:
	NEGQ    AX
	MOVW    AX, Call_Errno(R12)
	MOVL    Call_SkipOnError(R12), BX
	MOVWLZX Call_Tolerate(R12), CX
	CMPL    CX, AX
	JEQ     skip
	CMPL    CX, $const_AnyErrno
	JEQ     skip
	MOVB    $1, (R13)

exit:
	MOVQ $127, DI
	MOVQ $SYS_exit_group, AX
	SYSCALL
	JMP  exit

// func fileLimit() (soft, hard uint64)
TEXT ·fileLimit(SB), NOSPLIT, $0-16
	MOVQ $0, soft+0(FP)
	MOVQ $0, hard+8(FP)
	MOVQ $RLIMIT_NOFILE, DI
	LEAQ soft+0(FP), SI
	MOVQ $SYS_getrlimit, AX
	SYSCALL
	RET

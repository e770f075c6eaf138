//go:build gc

#include "go_asm.h"
#include "textflag.h"

#define SYS_getrlimit 97
#define SYS_exit_group 231
#define SYS_clone3 435
#define RLIMIT_NOFILE 7

// func clone(args *Args, calls *Call, progress *Progress) int
TEXT ·clone(SB), NOSPLIT, $0-32
	CALL  runtime·entersyscall(SB)
	MOVQ  args+0(FP), DI
	MOVQ  $Args__size, SI
	MOVQ  calls+8(FP), R12
	MOVQ  progress+16(FP), R13
	MOVQ  $SYS_clone3, AX
	SYSCALL
	TESTQ AX, AX
	JEQ   child
	MOVQ  AX, ret+24(FP)
	CALL  runtime·exitsyscall(SB)
	RET

	// The child shares the parent's stack, so it keeps to registers.
child:
	INCQ Progress_Begun(R13)
	MOVQ Call_Number(R12), AX
	MOVQ (Call_Args+0)(R12), DI
	MOVQ (Call_Args+8)(R12), SI
	MOVQ (Call_Args+16)(R12), DX
	MOVQ (Call_Args+24)(R12), R10
	SYSCALL
	ADDQ $Call__size, R12
	CMPQ AX, $-4095
	JCS  child
	NEGQ AX
	MOVQ AX, Progress_Errno(R13)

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

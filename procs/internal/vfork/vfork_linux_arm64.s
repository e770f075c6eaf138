//go:build gc

#include "go_asm.h"
#include "textflag.h"

#define SYS_exit_group 94
#define SYS_getrlimit 163
#define SYS_clone3 435
#define RLIMIT_NOFILE 7

// func clone(args *Args, calls *Call, progress *Progress) int
TEXT ·clone(SB), NOSPLIT, $0-32
	BL   runtime·entersyscall(SB)
	MOVD args+0(FP), R0
	MOVD $Args__size, R1
	MOVD calls+8(FP), R9
	MOVD progress+16(FP), R10
	MOVD $SYS_clone3, R8
	SVC
	CBZ  R0, child
	MOVD R0, ret+24(FP)
	BL   runtime·exitsyscall(SB)
	RET

	// The child shares the parent's stack, so it keeps to registers.
child:
	MOVD Progress_Begun(R10), R0
	ADD  $1, R0
	MOVD R0, Progress_Begun(R10)
	MOVD Call_Number(R9), R8
	MOVD (Call_Args+0)(R9), R0
	MOVD (Call_Args+8)(R9), R1
	MOVD (Call_Args+16)(R9), R2
	MOVD (Call_Args+24)(R9), R3
	SVC
	ADD  $Call__size, R9
	CMN  $4095, R0
	BCC  child
	NEG  R0, R0
	MOVD R0, Progress_Errno(R10)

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

/* What Docker's default seccomp profile does to the registration cache. */

#pragma once

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

/* Without userfaultfd, exits with 77, which xtask counts as skipped. */
static inline void require_userfaultfd(void)
{
	/* Flag 1 is UFFD_USER_MODE_ONLY, which needs no privilege. */
	if (close(syscall(SYS_userfaultfd, 1))) {
		fputs("needs userfaultfd\n", stderr);
		exit(77);
	}
}

static inline void deny_userfaultfd(void)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = { COUNT(steps), steps };

	OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
}

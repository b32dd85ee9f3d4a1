/* Accesses to one region, on any kind of memory. Rank 1 is the target. */

#pragma once

#include "rank.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>

#define LARGEST ((4 << 20) + 3)
#define GUARD 0xee
#define THERE(offset) g_peer, g_job->window.addr + (offset), g_job->window.key

static const size_t g_sizes[] = { 1, 8, 64, 4096, 8192, 65537, 1 << 20, LARGEST };
/* The memory has a byte before it and one after it that no region covers. */
static unsigned char *g_memory;
static struct window g_mine;
static void *(*g_allocate)(size_t len) = malloc;

/* As a container's profile may. */
static inline void deny_process_vm(void)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_preadv, 4, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_pwritev, 3, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
	};

	OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ COUNT(filter), filter }));
	TRUE(syscall(SYS_process_vm_writev, getpid(), NULL, 0, NULL, 0, 0) < 0 && errno == EPERM);
}

static inline void memory_open(void)
{
	pair_open(FI_RMA | FI_ATOMIC);
	g_memory = (unsigned char *)memset(g_allocate(LARGEST + 2), GUARD, LARGEST + 2) + 1;
	if (g_rank == 0)
		g_mine = window_open(g_rig, g_memory, LARGEST, FI_READ | FI_WRITE);
}

static inline void expose(size_t len, uint64_t access)
{
	if (g_rank == 1)
		g_job->window = g_mine = window_open(g_rig, g_memory, len, access);
	barrier(nap);
}

static inline unsigned char byte_at(size_t at, size_t size)
{
	return (at * 7 + at / 251 + size) % 229;
}

/* The rank that is the source gets bytes that depend on `size`, and the other none. */
static inline void prepare(int source, size_t size)
{
	memset(g_memory, GUARD, size + 1);
	for (size_t at = 0; g_rank == source && at < size; at++)
		g_memory[at] = byte_at(at, size);
	barrier(nap);
}

static inline void holds(size_t size)
{
	for (size_t at = 0; at < size; at++)
		EQ(g_memory[at], byte_at(at, size));
	TRUE(g_memory[-1] == GUARD && g_memory[size] == GUARD);
}

static inline void transfer(bool is_write, size_t size, void (*target)(void))
{
	struct op op = { 0 };

	prepare(!is_write, size);
	if (g_rank == 0) {
		START(is_write ? fi_write(g_node.ep, g_memory, size, g_mine.desc, THERE(0), &op) :
				 fi_read(g_node.ep, g_memory, size, g_mine.desc, THERE(0), &op));
		SUCCEEDS(&op);
	}
	barrier(target);
	holds(size);
	barrier(nap);
}

static inline void each_size(bool is_write, void (*target)(void))
{
	for (size_t i = 0; i < COUNT(g_sizes); i++)
		transfer(is_write, g_sizes[i], target);
}

/* No byte moves, either way. */
static inline void refused(bool is_write, size_t len, int64_t offset, uint64_t key_change)
{
	struct op op = { 0 };

	memset(g_memory, g_rank == 0 ? 1 : GUARD, LARGEST);
	barrier(nap);
	if (g_rank == 0) {
		START(is_write ? fi_write(g_node.ep, g_memory, len, g_mine.desc, THERE(offset) ^ key_change, &op) :
				 fi_read(g_node.ep, g_memory, len, g_mine.desc, THERE(offset) ^ key_change, &op));
		FAILS(&op);
	}
	barrier(progress);
	TRUE(g_rank == 0 ? is_all(g_memory, 1, LARGEST) : is_all(g_memory - 1, GUARD, LARGEST + 2));
}

static inline void violations(void)
{
	const size_t region = 1 << 17, lens[] = { 8, region };

	memory_open();
	for (int is_write = 0; is_write < 2; is_write++) {
		for (size_t i = 0; i < COUNT(lens); i++) {
			expose(region, REMOTE);
			refused(is_write, lens[i], 0, 0x10100);
			refused(is_write, lens[i], -1, 0);
			refused(is_write, lens[i], region - lens[i] + 1, 0);
			expose(region, is_write ? FI_REMOTE_READ : FI_REMOTE_WRITE);
			refused(is_write, lens[i], 0, 0);
		}
	}
	/* The pair is none the worse. */
	pair_exchange(300);
}

/* Keeps writes in flight until the region has closed. Those that start afterwards fail. */
static inline void write_stream(size_t len)
{
	struct op ops[4] = { 0 };
	bool is_last;

	do {
		is_last = g_job->flag;
		memset(ops, 0, sizeof(ops));
		for (size_t i = 0; i < COUNT(ops); i++)
			START(fi_write(g_node.ep, g_memory, len, g_mine.desc, THERE(0), &ops[i]));
		for (size_t i = 0; i < COUNT(ops); i++) {
			ENDS(&ops[i]);
			TRUE(ops[i].err || !is_last);
		}
	} while (!is_last);
}

static inline void region_closed(void)
{
	memory_open();
	memset(g_memory, g_rank == 0 ? 1 : GUARD, LARGEST);
	for (size_t round = 0; round < 2 * COUNT(g_sizes); round++) {
		size_t len = g_sizes[round / 2];

		g_job->flag = false;
		expose(len, REMOTE);
		if (g_rank == 0) {
			write_stream(len);
		} else {
			WAIT(*(volatile unsigned char *)g_memory != GUARD, progress);
			window_close(g_mine);
			/* The end first, which a write that is still under way reaches last. */
			g_memory[len - 1] = GUARD;
			memset(g_memory, GUARD, len);
			g_job->flag = true;
		}
		barrier(progress);
		TRUE(g_rank == 0 || is_all(g_memory, GUARD, LARGEST));
	}
}

static inline void wait_for_flag(int signal)
{
	(void)signal;
	while (!g_job->flag)
		usleep(1000);
}

/* The writer is held at any point of a write, and goes on once the region has closed. */
static inline void region_closed_under_stopped_writer(void)
{
	memory_open();
	memset(g_memory, g_rank == 0 ? 1 : GUARD, LARGEST);
	signal(SIGUSR1, wait_for_flag);
	for (size_t round = 0; round < 100; round++) {
		size_t len = round % 9 == 0 ? LARGEST : round % 3 ? 4096 : 8;

		g_job->flag = false;
		expose(len, REMOTE);
		if (g_rank == 0) {
			write_stream(len);
		} else {
			WAIT(*(volatile unsigned char *)g_memory != GUARD, progress);
			OK(kill(g_job->pids[0], round % 2 ? SIGSTOP : SIGUSR1));
			WAIT(rank_state(0) == (round % 2 ? 'T' : 'S'), nap);
			window_close(g_mine);
			memset(g_memory, GUARD, len);
			g_job->flag = true;
			OK(kill(g_job->pids[0], SIGCONT));
		}
		barrier(progress);
		TRUE(g_rank == 0 || is_all(g_memory, GUARD, len));
	}
}

static inline void region_closed_under_killed_writer(void)
{
	memory_open();
	memset(g_memory, g_rank == 0 ? 1 : GUARD, LARGEST);
	expose(LARGEST, REMOTE);
	if (g_rank == 0)
		write_stream(LARGEST);
	WAIT(*(volatile unsigned char *)g_memory != GUARD, progress);
	rank_kill(0);
	window_close(g_mine);
}

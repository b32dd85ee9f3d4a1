/* RMA on malloc's memory, above all between processes of one host. Rank 1 is the target. */

#include "rank.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>

#define LARGEST ((4 << 20) + 3)
#define GUARD 0xee
#define THERE(offset) g_peer, g_job->window.addr + (offset), g_job->window.key

static const size_t g_sizes[] = { 1, 64, 4096, 8192, 65537, 1 << 20, LARGEST };
/* The memory has a byte before it and one after it that no region covers. */
static unsigned char *g_memory;
static struct window g_mine;

/* As a container's profile may. */
static void deny_process_vm(void)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
	};

	OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ COUNT(filter), filter }));
	TRUE(syscall(SYS_process_vm_writev, getpid(), NULL, 0, NULL, 0, 0) < 0 && errno == EPERM);
}

static void memory_open(void)
{
	pair_open(FI_RMA);
	g_memory = (unsigned char *)memset(malloc(LARGEST + 2), GUARD, LARGEST + 2) + 1;
	if (g_rank == 0)
		g_mine = window_open(g_rig, g_memory, LARGEST, FI_READ | FI_WRITE);
}

static void expose(size_t len, uint64_t access)
{
	if (g_rank == 1)
		g_job->window = g_mine = window_open(g_rig, g_memory, len, access);
	barrier(nap);
}

static unsigned char byte_at(size_t at, size_t size)
{
	return (at * 7 + at / 251 + size) % 229;
}

/* The rank that is the source gets bytes that depend on `size`, and the other none. */
static void prepare(int source, size_t size)
{
	memset(g_memory, GUARD, size + 1);
	for (size_t at = 0; g_rank == source && at < size; at++)
		g_memory[at] = byte_at(at, size);
	barrier(nap);
}

static void holds(size_t size)
{
	for (size_t at = 0; at < size; at++)
		EQ(g_memory[at], byte_at(at, size));
	TRUE(g_memory[-1] == GUARD && g_memory[size] == GUARD);
}

static void each_size(bool is_write, void (*target)(void))
{
	for (size_t i = 0; i < COUNT(g_sizes); i++) {
		struct op op = { 0 };

		prepare(!is_write, g_sizes[i]);
		if (g_rank == 0) {
			START(is_write ? fi_write(g_node.ep, g_memory, g_sizes[i], g_mine.desc, THERE(0), &op) :
					 fi_read(g_node.ep, g_memory, g_sizes[i], g_mine.desc, THERE(0), &op));
			SUCCEEDS(&op);
		}
		barrier(target);
		holds(g_sizes[i]);
	}
}

static void writes(void)
{
	memory_open();
	expose(LARGEST, REMOTE);
	each_size(true, nap);
}

static void reads(void)
{
	memory_open();
	expose(LARGEST, REMOTE);
	each_size(false, nap);
}

/* Here a write may need the target. That polls only if the write has not completed without it. */
static void landed_when_denied(void)
{
	deny_process_vm();
	memory_open();
	expose(LARGEST, REMOTE);
	for (size_t i = 0; i < COUNT(g_sizes); i++) {
		struct op op = { 0 };

		prepare(0, g_sizes[i]);
		if (g_rank == 0) {
			START(fi_write(g_node.ep, g_memory, g_sizes[i], g_mine.desc, THERE(0), &op));
			progress_for(0.03);
			g_job->flag = op.has_ended;
		}
		barrier(nap);
		if (g_rank == 0)
			SUCCEEDS(&op);
		barrier(g_job->flag ? nap : progress);
		holds(g_sizes[i]);
	}
	each_size(false, progress);
}

/* No byte moves, either way. */
static void refused(bool is_write, size_t len, int64_t offset, uint64_t key_change)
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

static void violations(void)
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

/* Programs use these as signals and as flushes. */
static void empty_with_no_key(void)
{
	struct op write = { 0 }, read = { 0 };

	memory_open();
	if (g_rank == 0) {
		START(fi_write(g_node.ep, g_memory, 0, g_mine.desc, g_peer, 0, 0, &write));
		START(fi_read(g_node.ep, g_memory, 0, g_mine.desc, g_peer, 0, 0, &read));
		SUCCEEDS(&write);
		SUCCEEDS(&read);
	}
	barrier(progress);
}

static void violations_when_denied(void)
{
	deny_process_vm();
	violations();
}

/* Keeps writes in flight until the region has closed. Those that start afterwards fail. */
static void write_stream(size_t len)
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

static void region_closed(void)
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

static void wait_for_flag(int signal)
{
	(void)signal;
	while (!g_job->flag)
		usleep(1000);
}

/* The writer is held at any point of a write, and goes on once the region has closed. */
static void region_closed_under_stopped_writer(void)
{
	memory_open();
	memset(g_memory, g_rank == 0 ? 1 : GUARD, LARGEST);
	signal(SIGUSR1, wait_for_flag);
	for (size_t round = 0; round < 100; round++) {
		size_t len = round % 9 ? 4096 : LARGEST;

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

static void region_closed_under_killed_writer(void)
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

static void region_closed_when_denied(void)
{
	deny_process_vm();
	region_closed();
}

/* A peer's access to such memory would kill this process. */
static void unwritable_memory(void)
{
	const size_t page = sysconf(_SC_PAGESIZE);
	char *at;
	struct fid_mr *mr;

	rank_bind(rank_hints(FI_RMA), 0);
	at = mmap(NULL, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	TRUE(at != MAP_FAILED);
#define REGISTER(access) fi_mr_reg(g_rig.domain, at, 3 * page, access, 0, 0, 0, &mr, NULL)
	OK(mprotect(at + page, page, PROT_READ));
	EQ(REGISTER(FI_REMOTE_WRITE), -FI_EFAULT);
	OK(REGISTER(FI_REMOTE_READ));
	OK(fi_close(&mr->fid));
	OK(mprotect(at + page, page, PROT_NONE));
	EQ(REGISTER(FI_REMOTE_WRITE), -FI_EFAULT);
	EQ(REGISTER(FI_REMOTE_READ), -FI_EFAULT);
	OK(munmap(at + page, page));
	EQ(REGISTER(FI_REMOTE_WRITE), -FI_EFAULT);
	EQ(REGISTER(FI_REMOTE_READ), -FI_EFAULT);
}

int main(int argc, char **argv)
{
	/* The emulator needs the calls that some of these deny. */
	static const struct scenario scenarios[] = {
		SCENARIO(writes, 2, "two-hosts one-host shm"),
		SCENARIO(reads, 2, "two-hosts one-host shm"),
		SCENARIO(landed_when_denied, 2, "shm"),
		SCENARIO(violations, 2, "two-hosts one-host shm"),
		SCENARIO(empty_with_no_key, 2, "two-hosts one-host shm udp"),
		SCENARIO(violations_when_denied, 2, "shm"),
		SCENARIO(region_closed, 2, "two-hosts one-host shm"),
		SCENARIO(region_closed_under_stopped_writer, 2, "shm"),
		SCENARIO(region_closed_under_killed_writer, 2, "shm"),
		SCENARIO(region_closed_when_denied, 2, "shm"),
		SCENARIO(unwritable_memory, 1, "one-host shm udp"),
	};

	return job_run(argc, argv, scenarios, COUNT(scenarios));
}

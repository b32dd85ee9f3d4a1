/* RMA on malloc's memory, above all between processes of one host. Rank 1 is the target. */

#include "one_sided.h"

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

static void region_closed_when_denied(void)
{
	deny_process_vm();
	region_closed();
}

/* Short copies take another system call once there have been many. That one too meets a dead target. */
static void many_short_then_killed(void)
{
	struct op last = { 0 };

	memory_open();
	expose(LARGEST, REMOTE);
	for (size_t size = 1; size < 3000; size += 13)
		transfer(true, size, nap), transfer(false, size, nap);
	if (g_rank == 1)
		pause();
	rank_kill(1);
	START(fi_write(g_node.ep, g_memory, 8, g_mine.desc, THERE(0), &last));
	FAILS(&last);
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
		SCENARIO(many_short_then_killed, 2, "shm"),
		SCENARIO(unwritable_memory, 1, "one-host shm udp"),
	};

	return job_run(argc, argv, scenarios, COUNT(scenarios));
}

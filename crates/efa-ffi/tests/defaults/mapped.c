/* Memory that a peer on this host maps, and long messages that are copied once. Rank 1 is the target. */

#include "one_sided.h"

#include <fcntl.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_efa.h>

static void *from_library(size_t len)
{
	void *at;

	OK(fi_fabric_efa_mem_alloc(g_rig.fabric, len, &at));
	TRUE(is_all(at, 0, len));
	return at;
}

/* At an offset in its file, which stays open. */
static void *from_file(int fd, size_t len)
{
	const size_t offset = 1 << 16;
	void *at;

	OK(posix_fallocate(fd, 0, offset + len));
	TRUE((at = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset)) != MAP_FAILED);
	return at;
}

static void *from_memfd(size_t len) { return from_file(memfd_create("mine", 0), len); }

static void *from_shm(size_t len) { return from_file(shm_open(g_rank ? "/1" : "/0", O_CREAT | O_RDWR, 0600), len); }

static int peer_mappings(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512];
	int count = 0;

	while (fgets(line, sizeof(line), maps))
		count += !!strstr(line, "efa-memory");
	fclose(maps);
	return count;
}

/* With no system call to copy with, and a target that does not poll. */
static void library_memory(void)
{
	deny_process_vm();
	g_allocate = from_library;
	memory_open();
	expose(LARGEST, REMOTE);
	each_size(true, nap), each_size(false, nap);
	EQ(peer_mappings(), 1 + (g_rank == 0));
	barrier(nap);
	window_close(g_mine);
	OK(fi_fabric_efa_mem_free(g_rig.fabric, g_memory - 1));
	EQ(fi_fabric_efa_mem_free(g_rig.fabric, g_memory - 1), -FI_EINVAL);
	OK(fi_fabric_efa_mem_free(g_rig.fabric, NULL));
	EQ(fi_fabric_efa_mem_alloc(g_rig.fabric, SIZE_MAX / 4, &(void *){ NULL }), -FI_ENOMEM);
	WAIT(!peer_mappings(), progress);
	barrier(progress);
}

/* It is mapped once it has been used for a while. */
static void callers_memory(void)
{
	memory_open();
	expose(LARGEST, REMOTE);
	each_size(true, nap);
	deny_process_vm();
	each_size(true, nap), each_size(false, nap);
}

static void memfd(void) { g_allocate = from_memfd, callers_memory(); }
static void posix_shm(void) { g_allocate = from_shm, callers_memory(); }
static void bad_accesses(void) { g_allocate = from_library, violations(); }
static void closed(void) { g_allocate = from_library, region_closed(); }
static void closed_under_stopped_writer(void) { g_allocate = from_library, region_closed_under_stopped_writer(); }
static void closed_under_killed_writer(void) { g_allocate = from_library, region_closed_under_killed_writer(); }

/* A reader of a file that shrinks would get SIGBUS. */
static void truncated_after_closing(void)
{
	int fd = memfd_create("mine", 0);

	memory_open();
	for (int round = 0; round < 20; round++) {
		struct op op = { 0 };

		if (g_rank == 1)
			g_memory = from_file(fd, LARGEST);
		g_job->flag = false;
		expose(LARGEST, REMOTE);
		for (int reads = 0; g_rank == 0 && !op.err; g_job->flag = ++reads > 2) {
			op = (struct op){ 0 };
			START(fi_read(g_node.ep, g_memory, LARGEST, g_mine.desc, THERE(0), &op));
			ENDS(&op);
		}
		if (g_rank == 1) {
			WAIT(g_job->flag, nap);
			window_close(g_mine);
			OK(ftruncate(fd, 0));
		}
		barrier(progress);
	}
}

static uint64_t fetch(enum fi_datatype type, enum fi_op how, size_t offset, uint64_t operand, uint64_t compare)
{
	struct op op = { 0 };
	uint64_t old = 0;

	START(how >= FI_CSWAP ? fi_compare_atomic(g_node.ep, &operand, 1, NULL, &compare, NULL, &old, NULL, THERE(offset), type, how, &op) :
				fi_fetch_atomic(g_node.ep, &operand, 1, NULL, &old, NULL, THERE(offset), type, how, &op));
	SUCCEEDS(&op);
	return old;
}

static uint64_t *words_open(void)
{
	g_allocate = from_library;
	memory_open();
	if (g_rank == 1)
		g_memory = from_library(4096);
	expose(4096, REMOTE);
	return (uint64_t *)g_memory;
}

/* The target never polls, and its own atomics share the word. */
/* One operation at a time, each with its completion, which is all that such a program polls for. */
static void killed_owner(void)
{
	struct op op = { 0 };
	uint64_t old, one = 1;

	words_open();
	for (int i = 0; g_rank == 0 && i < 1000; i++)
		fetch(FI_UINT64, FI_SUM, 0, 1, 0);
	barrier(nap);
	WAIT(g_rank == 0, nap);
	rank_kill(1);
	usleep(50000);
	START(fi_fetch_atomic(g_node.ep, &one, 1, NULL, &old, NULL, THERE(0), FI_UINT64, FI_SUM, &op));
	ENDS(&op);
	TRUE(op.err);
}

static void atomics(void)
{
	enum { ADDS = 100000 };
	uint64_t *words = words_open();

	if (g_rank == 0) {
		EQ(fetch(FI_UINT8, FI_SUM, 9, 0xff, 0), 0);
		EQ(fetch(FI_UINT8, FI_SUM, 9, 3, 0), 0xff);
		EQ(fetch(FI_INT16, FI_MIN, 10, 0xfffe, 0), 0);
		EQ(fetch(FI_FLOAT, FI_SUM, 12, 0x3f800000, 0), 0);
		EQ(fetch(FI_UINT64, FI_CSWAP, 16, 7, 1), 0);
		EQ(fetch(FI_UINT64, FI_CSWAP, 16, 8, 0), 0);
		EQ(fetch(FI_UINT64, FI_ATOMIC_READ, 16, 0, 0), 8);
	}
	barrier(nap);
	for (int i = 0; i < ADDS; i++) {
		if (g_rank == 0)
			fetch(i % 2 ? FI_UINT64 : FI_UINT32, FI_SUM, 0, 1, 0);
		else
			__atomic_fetch_add(words, 1, __ATOMIC_SEQ_CST);
	}
	barrier(nap);
	TRUE(g_rank == 0 || (words[0] == 2 * ADDS && words[1] == 0x3f800000fffe0200 && words[2] == 8));
}

/* An atomic does not overtake a message, so it waits for the target too. */
static void atomic_behind_a_message(void)
{
	uint64_t *words = words_open(), one = 1;

	if (g_rank == 0) {
		START(fi_tinject(g_node.ep, &(uint64_t){ 0 }, 8, g_peer, 0));
		START(fi_inject_atomic(g_node.ep, &one, 1, THERE(0), FI_UINT64, FI_SUM));
		progress_for(0.01);
	}
	barrier(nap);
	if (g_rank == 1) {
		EQ(*words, 0);
		receive_numbered(1, 8);
		WAIT(*(volatile uint64_t *)words == 1, progress);
	}
	barrier(progress);
}

static void child_has_its_own(void)
{
	char *at;
	int status;

	rank_bind(rank_hints(FI_RMA), 0);
	at = memset(from_library(1 << 20), 1, 1 << 20);
	if (!fork()) {
		TRUE(is_all((void *)at, 1, 1 << 20));
		memset(at, 2, 1 << 19);
		OK(fi_fabric_efa_mem_free(g_rig.fabric, at));
		memset(from_library(1 << 20), 3, 1 << 20);
		_exit(0);
	}
	TRUE(wait(&status) > 0 && !status && is_all((void *)at, 1, 1 << 20));
	from_library(1 << 20);
}

/* Enough of each size for both ways to be tried, expected or not, and with a receipt or not. */
static void long_messages(void)
{
	static const size_t sizes[] = { 65537, 300001, LARGEST };

	memory_open();
	if (g_rank == 1)
		g_mine = window_open(g_rig, g_memory, LARGEST, FI_RECV);
	for (size_t round = 0; round < 14 * COUNT(sizes); round++) {
		size_t size = sizes[round / 14];
		struct fi_msg_tagged msg = { &(struct iovec){ g_memory, size }, &g_mine.desc, 1, g_peer, 0, 0, NULL, 0 };
		struct op op = { 0 };

		prepare(0, size);
		msg.context = &op;
		if (g_rank == 1 && round % 3 == 0)
			progress_for(0.002);
		START(g_rank ? fi_trecvmsg(g_node.ep, &msg, FI_COMPLETION) :
			       fi_tsendmsg(g_node.ep, &msg, FI_COMPLETION | (round % 2 ? FI_DELIVERY_COMPLETE : 0)));
		SUCCEEDS(&op);
		holds(size);
		barrier(progress);
	}
}

static void long_mapped_messages(void) { g_allocate = from_library, long_messages(); }

static void long_messages_when_denied(int rank)
{
	if (g_rank == rank)
		deny_process_vm();
	long_messages();
}

static void long_messages_from_denied(void) { long_messages_when_denied(0); }
static void long_messages_to_denied(void) { long_messages_when_denied(1); }

/* Without system calls the receiver copies all of it, and so needs nothing more from the sender. */
static void mapped_message_from_idle_sender(void)
{
	struct op op = { 0 };

	deny_process_vm();
	g_allocate = from_library;
	memory_open();
	prepare(0, LARGEST);
	START(g_rank ? fi_trecv(g_node.ep, g_memory, LARGEST, NULL, ANY, 0, 0, &op) :
		       fi_tsend(g_node.ep, g_memory, LARGEST, g_mine.desc, g_peer, 0, &op));
	if (g_rank == 1)
		SUCCEEDS(&op);
	barrier(nap);
	SUCCEEDS(&op);
	holds(LARGEST);
}

/* The sender has been asked for its half, and polls only after the receiver has closed. */
static void no_push_after_closing(void)
{
	struct op op = { 0 };

	memory_open();
	prepare(0, LARGEST);
	START(g_rank ? fi_trecv(g_node.ep, g_memory, LARGEST, NULL, ANY, 0, 0, &op) :
		       fi_tsend(g_node.ep, g_memory, LARGEST, NULL, g_peer, 0, &op));
	if (g_rank == 1) {
		WAIT(*(volatile unsigned char *)g_memory != GUARD, progress);
		TRUE(!op.has_ended);
		OK(fi_close(&g_node.ep->fid));
		memset(g_memory, GUARD, LARGEST);
	}
	barrier(nap);
	if (g_rank == 0)
		FAILS(&op);
	barrier(nap);
	TRUE(g_rank == 0 || is_all(g_memory, GUARD, LARGEST));
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(library_memory, 2, "shm"),
		SCENARIO(memfd, 2, "shm"),
		SCENARIO(posix_shm, 2, "shm"),
		SCENARIO(bad_accesses, 2, "shm"),
		SCENARIO(closed, 2, "shm"),
		SCENARIO(closed_under_stopped_writer, 2, "shm"),
		SCENARIO(closed_under_killed_writer, 2, "shm"),
		SCENARIO(truncated_after_closing, 2, "shm"),
		SCENARIO(killed_owner, 2, "shm"),
		SCENARIO(atomics, 2, "shm"),
		SCENARIO(atomic_behind_a_message, 2, "shm"),
		SCENARIO(child_has_its_own, 1, "shm"),
		SCENARIO(long_messages, 2, "one-host shm"),
		SCENARIO(long_mapped_messages, 2, "shm"),
		SCENARIO(long_messages_from_denied, 2, "shm"),
		SCENARIO(long_messages_to_denied, 2, "shm"),
		SCENARIO(mapped_message_from_idle_sender, 2, "shm"),
		SCENARIO(no_push_after_closing, 2, "shm"),
	};

	return job_run(argc, argv, scenarios, COUNT(scenarios));
}

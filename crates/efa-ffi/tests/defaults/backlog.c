/* Very many messages or receives that wait. */

#include "rank.h"

static long resident_pages(void)
{
	FILE *file = fopen("/proc/self/statm", "r");
	long pages;

	EQ(fscanf(file, "%*d %ld", &pages), 1);
	fclose(file);
	return pages;
}

/* Rank 1 polls while the flood comes, and only then receives it. */
static void memory_goes_back(void)
{
	enum { MESSAGES = 40000, LEN = 4000 };
	static uint64_t message[LEN / 8];
	long before, held;

	pair_open(0);
	before = resident_pages();
	for (; g_rank == 0 && *message < MESSAGES; ++*message) {
		START(fi_tinject(g_node.ep, message, LEN, g_peer, 0));
		g_job->completions++;
	}
	/* This exchange follows the flood, so all of that has arrived. */
	pair_exchange(300);
	if (g_rank == 1) {
		held = resident_pages() - before;
		TRUE(held * sysconf(_SC_PAGESIZE) > MESSAGES * LEN / 2);
		receive_numbered(MESSAGES, LEN);
		WAIT(resident_pages() - before < held / 2, progress);
	}
	barrier(progress);
}

/* So many that a search for each would take many minutes, where the whole takes under a second. */
static void cancels(void)
{
	enum { RECEIVES = 500000 };
	struct op *ops = ops_alloc(RECEIVES);
	struct deadline deadline = { 0 };
	char byte;

	OK(setenv("FI_EFA_RX_SIZE", "500000", true));
	rank_bind(rank_hints(FI_TAGGED), 0);
	rank_enable(g_node.ep, 0);
	for (long i = 0; i < RECEIVES; i++)
		OK(fi_trecv(g_node.ep, &byte, 1, NULL, ANY, i % 2 ? i : 0, 0, &ops[i]));
	/* From the middle outwards, which is far from either end of a list. */
	for (long i = 0; i < RECEIVES; i++) {
		OK(fi_cancel(&g_node.ep->fid, &ops[RECEIVES / 2 + (i % 2 ? -(i + 1) : i) / 2]));
		deadline_check(&deadline, "the last fi_cancel", __FILE__, __LINE__);
	}
	for (long i = 0; i < RECEIVES; i++) {
		ENDS(&ops[i]);
		EQ(ops[i].err, FI_ECANCELED);
	}
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(memory_goes_back, 2, "two-hosts shm"),
		SCENARIO(cancels, 1, "one-host"),
	};

	return job_run(argc, argv, scenarios, COUNT(scenarios));
}

/* fi_close delivers the injects that were accepted, or else says that it has not. Rank 0 closes. */

#include "rank.h"

#define LEN 64
#define MOST 1000000

/* Injects until `most` are accepted or a while has passed with none. */
static long inject_numbered(long most)
{
	uint64_t message[LEN / 8] = { 0 };

	for (double end = now() + 0.2; (long)*message < most && now() < end;) {
		ssize_t rc = fi_tinject(g_node.ep, message, LEN, g_peer, 0);

		if (rc == -FI_EAGAIN) {
			progress();
			continue;
		}
		OK(rc);
		++*message, end = now() + 0.2;
	}
	return *message;
}

/* They fit in the receiver's queue, so the sender is gone before the receiver polls. */
static void few(void)
{
	pair_open(0);
	if (g_rank == 0) {
		EQ(inject_numbered(200), 200);
		OK(fi_close(&g_node.ep->fid));
		return;
	}
	WAIT(!rank_state(0), nap);
	receive_numbered(200, LEN);
}

/* The receiver's queue is full, and so is the sender's. */
static void inject_until_refused(void)
{
	pair_open(0);
	if (g_rank == 0) {
		g_job->count = inject_numbered(MOST);
		TRUE(g_job->count > 0 && g_job->count < MOST);
	}
	barrier(nap);
}

static void more_than_fit(void)
{
	inject_until_refused();
	if (g_rank == 0) {
		OK(fi_close(&g_node.ep->fid));
		return;
	}
	sleep(2);
	receive_numbered(g_job->count, LEN);
	WAIT(!rank_state(0), progress);
}

static void receiver_killed(void)
{
	inject_until_refused();
	if (g_rank == 1)
		pause();
	rank_kill(1);
	TRUE(fi_close(&g_node.ep->fid) < 0);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(few, 2, "two-hosts one-host shm udp"),
		SCENARIO(more_than_fit, 2, "two-hosts shm udp"),
		SCENARIO(receiver_killed, 2, "two-hosts shm udp"),
	};

	return job_run(argc, argv, scenarios, COUNT(scenarios));
}

/* A target that makes no call takes as much as its queues' sizes promise. Rank 1 is the target. */

#include "rank.h"

#define BURST 2000
#define WRITES 40000
#define LARGE_CQ 131072
#define WORDS 8
#define LEN (WORDS * sizeof(uint64_t))

static uint64_t *numbered(long count)
{
	uint64_t *messages = calloc(count, LEN);

	for (long i = 0; i < count; i++)
		messages[i * WORDS] = i;
	return messages;
}

static void all_succeed(struct op *ops, long count)
{
	for (long i = 0; i < count; i++)
		SUCCEEDS(&ops[i]);
}

static void takes_sends(long count)
{
	if (g_rank == 0) {
		uint64_t *out = numbered(count);
		struct op *ops = ops_alloc(count);

		for (long i = 0; i < count; i++)
			START(fi_tsend(g_node.ep, out + i * WORDS, LEN, NULL, g_peer, 0, &ops[i]));
		all_succeed(ops, count);
	}
	barrier(nap);
	if (g_rank == 1)
		receive_numbered(count, LEN);
	barrier(progress);
}

static uint64_t g_cells[WRITES];
static bool g_seen[WRITES];
static long g_landed;

static void landed(uint64_t data)
{
	TRUE(data < WRITES && !g_seen[data]);
	EQ(g_cells[data], data + 1);
	g_seen[data] = true;
	g_landed++;
}

static void takes_writes(long count)
{
	struct window mine = window_open(g_rig, g_cells, sizeof(g_cells), FI_WRITE | FI_REMOTE_WRITE);

	g_on_data = landed;
	if (g_rank == 1)
		g_job->window = mine;
	barrier(nap);
	if (g_rank == 0) {
		struct op *ops = ops_alloc(count);

		for (long i = 0; i < count; i++) {
			g_cells[i] = i + 1;
			START(fi_writedata(g_node.ep, &g_cells[i], 8, mine.desc, i, g_peer,
					   g_job->window.addr + 8 * i, g_job->window.key, &ops[i]));
		}
		all_succeed(ops, count);
	}
	barrier(nap);
	if (g_rank == 1)
		WAIT(g_landed == count, progress);
	barrier(progress);
}

static void sends(void)
{
	pair_open(0);
	takes_sends(BURST);
}

static void never_polled(void)
{
	rank_bind(rank_hints(FI_TAGGED), 0);
	pair_join();
	takes_sends(BURST);
}

/* With NIXL's options, each write with data uses up a receive, and waits for one for ever. */
static void nixl(void)
{
	struct fid *ep;

	rank_bind(rank_hints(FI_TAGGED | FI_RMA), 0);
	ep = &g_node.ep->fid;
	OK(fi_setopt(ep, FI_OPT_ENDPOINT, FI_OPT_EFA_USE_UNSOLICITED_WRITE_RECV, &(bool){ false }, sizeof(bool)));
	OK(fi_setopt(ep, FI_OPT_ENDPOINT, FI_OPT_EFA_RNR_RETRY, &(size_t){ 7 }, sizeof(size_t)));
	pair_join();
	pair_handshake();
	takes_writes(BURST);
	takes_sends(BURST);
}

static void direct(void)
{
	struct fi_info *hints = hints_for(FI_MSG);
	uint64_t *sent = numbered(BURST), *messages = g_rank == 0 ? sent : memset(malloc(BURST * LEN), 0xff, BURST * LEN);
	struct op *ops = ops_alloc(BURST);
	bool seen[BURST] = { 0 };
	void *desc;

	hints->mode = FI_CONTEXT2;
	hints->fabric_attr->name = strdup("efa-direct");
	hints->domain_attr->mr_mode = FI_MR_LOCAL;
	rank_bind(hints, 2 * BURST);
	pair_join();
	desc = window_open(g_rig, messages, BURST * LEN, FI_SEND | FI_RECV).desc;
	for (long i = 0; g_rank == 1 && i < BURST; i++)
		OK(fi_recv(g_node.ep, messages + i * WORDS, LEN, desc, ANY, &ops[i]));
	barrier(nap);
	if (g_rank == 0) {
		for (long i = 0; i < BURST; i++)
			START(fi_send(g_node.ep, messages + i * WORDS, LEN, desc, g_peer, &ops[i]));
		all_succeed(ops, BURST);
	}
	barrier(nap);
	/* The receiver has made no call since it posted, and has every byte. This fabric keeps no order. */
	for (long i = 0; i < BURST; i++) {
		uint64_t number = messages[i * WORDS];

		TRUE(number < BURST && !seen[number] && !memcmp(messages + i * WORDS, sent + number * WORDS, LEN));
		seen[number] = true;
	}
	all_succeed(ops, BURST);
	barrier(progress);
}

static void reported_rx_size(void)
{
	pair_open(0);
	takes_sends(g_rig.info->rx_attr->size);
}

static void asked_rx_size(void)
{
	struct fi_info *hints = rank_hints(FI_TAGGED);

	hints->rx_attr->size = 20000;
	rank_bind(hints, 0);
	pair_join();
	pair_handshake();
	takes_sends(20000);
}

static void asked_cq_size(void)
{
	rank_bind(rank_hints(FI_TAGGED | FI_RMA), LARGE_CQ);
	pair_join();
	pair_handshake();
	takes_writes(WRITES);
}

static void cq_size_variable(void)
{
	OK(setenv("FI_EFA_CQ_SIZE", "131072", true));
	pair_open(FI_RMA);
	takes_writes(WRITES);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(sends, 2, "two-hosts one-host shm udp"),
		SCENARIO(never_polled, 2, "two-hosts one-host shm udp"),
		SCENARIO(nixl, 2, "two-hosts"),
		SCENARIO(direct, 2, "two-hosts one-host"),
		SCENARIO(reported_rx_size, 2, "two-hosts"),
		SCENARIO(asked_rx_size, 2, "two-hosts"),
		SCENARIO(asked_cq_size, 2, "two-hosts"),
		SCENARIO(cq_size_variable, 2, "two-hosts"),
	};

	return job_run(argc, argv, scenarios, COUNT(scenarios));
}

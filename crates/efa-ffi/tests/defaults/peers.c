/* Peers that are stopped and go on, that die, and whose address is removed and inserted again. */

#include "rank.h"

#define LONG (2 << 20)
/* Longer than two probe intervals and the timeout. */
#define STOPPED_S 1.2

static void impatient_pair_open(void)
{
	OK(setenv("FI_EFA_PEER_TIMEOUT", "500ms", true));
	OK(setenv("FI_EFA_PROBE_INTERVAL", "100000", true));
	pair_open(FI_DIRECTED_RECV);
}

static void insert_again(void)
{
	OK(fi_av_remove(g_rig.av, &g_peer, 1, 0));
	g_peer = rank_insert(!g_rank, 0);
}

/* Rank 1 stops, with `count` messages for it on their way. Each ends once, well or not. */
static void stop_and_go_on(size_t count)
{
	static const size_t lens[] = { 8, 20000, LONG, 8 };
	static unsigned char buffers[COUNT(lens)][LONG];
	static struct op ops[COUNT(lens)];

	impatient_pair_open();
	if (g_rank == 1) {
		for (size_t i = 0; i < count; i++)
			START(fi_trecv(g_node.ep, buffers[i], lens[i], NULL, ANY, i, 0, &ops[i]));
		OK(raise(SIGSTOP));
	} else {
		WAIT(rank_state(1) == 'T', nap);
		for (size_t i = 0; i < count; i++)
			START(fi_tsend(g_node.ep, memset(buffers[i], 1 + i, lens[i]), lens[i], NULL, g_peer, i, &ops[i]));
		progress_for(STOPPED_S);
		OK(kill(g_job->pids[1], SIGCONT));
		for (size_t i = 0; i < count; i++)
			ENDS(&ops[i]);
	}
	barrier(progress);
	progress_for(0.2);
	for (size_t i = 0; i < count; i++)
		TRUE(!ops[i].has_ended || ops[i].err || is_all(buffers[i], 1 + i, lens[i]));
}

static void stopped_while_idle(void)
{
	stop_and_go_on(0);
	pair_exchange(300);
}

static void stopped_while_busy(void)
{
	stop_and_go_on(4);
	pair_exchange(300);
	pair_exchange(400);
}

static void stopped_and_inserted_again(void)
{
	stop_and_go_on(4);
	if (g_rank == 0)
		insert_again();
	barrier(progress);
	pair_exchange(300);
	pair_exchange(400);
}

static void receive_before_death(void)
{
	struct op op = { 0 };
	char byte;

	impatient_pair_open();
	if (g_rank == 1)
		pause();
	START(fi_trecv(g_node.ep, &byte, 1, NULL, g_peer, 0, 0, &op));
	rank_kill(1);
	FAILS(&op);
}

/* An adapter tells of a death only by failing a packet. */
static void receive_before_failed_send(void)
{
	struct op op = { 0 }, send = { 0 };
	char byte = 0;

	impatient_pair_open();
	if (g_rank == 1)
		pause();
	START(fi_trecv(g_node.ep, &byte, 1, NULL, g_peer, 0, 0, &op));
	rank_kill(1);
	START(fi_tsend(g_node.ep, "x", 1, NULL, g_peer, 0, &send));
	FAILS(&send);
	FAILS(&op);
}

/* What the peer had sent can still be received. */
static void receive_after_death(void)
{
	struct op last = { 0 }, probe = { 0 }, late = { 0 };
	static char bytes[LONG];

	impatient_pair_open();
	if (g_rank == 1) {
		START(fi_tsend(g_node.ep, "x", 1, NULL, g_peer, 0, &last));
		SUCCEEDS(&last);
	}
	barrier(progress);
	if (g_rank == 1)
		pause();
	progress_for(0.02);
	rank_kill(1);
	START(fi_tsend(g_node.ep, bytes, LONG, NULL, g_peer, 0, &probe));
	FAILS(&probe);
	START(fi_trecv(g_node.ep, bytes, 1, NULL, g_peer, 0, 0, &last));
	SUCCEEDS(&last);
	EQ(*bytes, 'x');
	START(fi_trecv(g_node.ep, bytes, 1, NULL, g_peer, 0, 0, &late));
	FAILS(&late);
}

/* Rank 0 inserts the server's address for each message, and removes it afterwards. */
static void client_forgets(void)
{
	rank_bind(rank_hints(FI_TAGGED), 0);
	pair_join();
	for (uint64_t number = 0; number < 3; number++) {
		struct op op = { 0 };
		uint64_t in = ~0ULL;

		START(g_rank == 0 ? fi_tsend(g_node.ep, &number, 8, NULL, g_peer, 0, &op) :
				    fi_trecv(g_node.ep, &in, 8, NULL, ANY, 0, 0, &op));
		SUCCEEDS(&op);
		TRUE(g_rank == 0 || in == number);
		barrier(progress);
		progress_for(0.02);
		if (g_rank == 0)
			insert_again();
		barrier(progress);
	}
}

static void stock_client_forgets(void)
{
	if (g_rank == 0)
		OK(setenv("FI_PROVIDER_PATH", "", true));
	client_forgets();
}

static void client_forgets_stock_server(void)
{
	if (g_rank == 1)
		OK(setenv("FI_PROVIDER_PATH", "", true));
	client_forgets();
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(stopped_while_idle, 2, "two-hosts shm udp"),
		SCENARIO(stopped_while_busy, 2, "two-hosts shm udp"),
		SCENARIO(stopped_and_inserted_again, 2, "two-hosts shm udp"),
		SCENARIO(receive_before_death, 2, "one-host shm udp"),
		SCENARIO(receive_before_failed_send, 2, "two-hosts"),
		SCENARIO(receive_after_death, 2, "two-hosts one-host shm udp"),
		SCENARIO(client_forgets, 2, "two-hosts one-host shm udp"),
		SCENARIO(stock_client_forgets, 2, "two-hosts"),
		SCENARIO(client_forgets_stock_server, 2, "two-hosts"),
	};

	return job_run(argc, argv, scenarios, COUNT(scenarios));
}

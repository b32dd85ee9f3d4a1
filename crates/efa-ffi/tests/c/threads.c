/* Threads use one endpoint as freely as each threading model allows, and lose nothing. */

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "rig.h"

#define MESSAGES 20000
#define THREADS 4

static struct node g_node;
static uint64_t g_out[THREADS][MESSAGES], g_in[THREADS][MESSAGES];
static atomic_int g_unread[2];
enum { TX, RX };

/* A context is the flag that its completion raises. */
static atomic_bool g_done[2][THREADS][MESSAGES];

static void reap(struct fid_cq *cq)
{
	struct fi_cq_tagged_entry entries[8];
	ssize_t count = fi_cq_read(cq, entries, COUNT(entries));

	TRUE(count > 0 || count == -FI_EAGAIN);
	if (count < 0)
		sched_yield();
	for (ssize_t i = 0; i < count; i++) {
		TRUE(!atomic_exchange((atomic_bool *)entries[i].op_context, true));
		g_unread[entries[i].flags & FI_RECV ? RX : TX]--;
	}
}

static void post(int side, uintptr_t tag, int i)
{
	struct fid_ep *ep = g_node.ep;
	void *done = &g_done[side][tag][i];
	ssize_t rc;

	do {
		rc = side == TX ? fi_tsend(ep, &g_out[tag][i], 8, NULL, g_node.addr, tag, done) :
				  fi_trecv(ep, &g_in[tag][i], 8, NULL, FI_ADDR_UNSPEC, tag, 0, done);
		if (rc || i % 16 == 0)
			reap(side == TX ? g_node.tx : g_node.rx);
	} while (rc == -FI_EAGAIN);
	OK(rc);
}

static void *both_sides(void *tag)
{
	for (int i = 0; i < MESSAGES; i++) {
		post(TX, (uintptr_t)tag, i);
		post(RX, (uintptr_t)tag, i);
	}
	while (g_unread[TX] || g_unread[RX])
		reap(g_node.tx);
	return NULL;
}

static void *one_side(void *argument)
{
	int side = (uintptr_t)argument;

	for (int i = 0; i < MESSAGES; i++)
		post(side, 0, i);
	while (g_unread[side])
		reap(side == TX ? g_node.tx : g_node.rx);
	return NULL;
}

static void run(void *(*work)(void *), int threads, int tags)
{
	pthread_t ids[THREADS];

	memset(g_in, 0, sizeof(g_in));
	memset(g_done, 0, sizeof(g_done));
	g_unread[TX] = g_unread[RX] = tags * MESSAGES;
	for (int i = 0; i < threads; i++)
		OK(pthread_create(&ids[i], NULL, work, CONTEXT(i)));
	for (int i = 0; i < threads; i++)
		OK(pthread_join(ids[i], NULL));
	OK(memcmp(g_in, g_out, tags * sizeof(*g_in)));
}

static void *wait_for_signal(void *cq)
{
	struct fi_cq_tagged_entry entry;

	EQ(fi_cq_sread(cq, &entry, 1, NULL, -1), -FI_EAGAIN);
	return NULL;
}

static void endpoints_come_and_go_under_a_reader(struct rig rig, struct fid_cq *cq)
{
	pthread_t reader;

	OK(pthread_create(&reader, NULL, wait_for_signal, cq));
	for (int i = 0; i < 50; i++)
		OK(fi_close(&node_open_with(rig, cq, cq, 0).ep->fid));
	OK(fi_cq_signal(cq));
	OK(pthread_join(reader, NULL));
}

int main(void)
{
	struct rig rig = rig_open(FI_THREAD_SAFE);

	for (int tag = 0; tag < THREADS; tag++)
		for (int i = 0; i < MESSAGES; i++)
			g_out[tag][i] = tag * MESSAGES + i + 1;

	g_node = node_open(rig);
	run(both_sides, THREADS, THREADS);
	endpoints_come_and_go_under_a_reader(rig, g_node.tx);
	node_close(g_node);
	rig_close(rig);

	/* Each of the endpoint's two queues has a thread of its own. */
	rig = rig_open(FI_THREAD_COMPLETION);
	g_node = node_open_with(rig, cq_open(rig, FI_CQ_FORMAT_TAGGED),
				cq_open(rig, FI_CQ_FORMAT_TAGGED), 0);
	run(one_side, 2, 1);
	node_close(g_node);
	rig_close(rig);
	return 0;
}

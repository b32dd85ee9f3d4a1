/* fi_cntr(3): what is counted, and that a counter alone drives its endpoints. */

#include <pthread.h>

#include "window.h"

#define CAPS (FI_MSG | FI_RMA | FI_ATOMIC)
#define MESSAGES 5000

static uint64_t g_cell;

static void by_hand(struct rig rig, enum fi_wait_obj wait_obj)
{
	struct fid_cntr *cntr = cntr_open(rig, wait_obj), *none = cntr_open(rig, FI_WAIT_NONE);

	OK(fi_cntr_add(cntr, 2)), OK(fi_cntr_adderr(cntr, 3));
	TRUE(fi_cntr_read(cntr) == 2 && fi_cntr_readerr(cntr) == 3);
	OK(fi_cntr_set(cntr, UINT64_MAX - 1)), OK(fi_cntr_seterr(cntr, 0));
	TRUE(fi_cntr_read(cntr) == UINT64_MAX - 1 && fi_cntr_readerr(cntr) == 0);
	OK(fi_cntr_wait(cntr, UINT64_MAX - 1, -1));
	EQ(fi_cntr_wait(cntr, UINT64_MAX, 1), -FI_ETIMEDOUT);
	CRASHES_STOCK(EQ(fi_cntr_wait(none, 1, -1), -FI_ENOSYS));
	OK(fi_close(&cntr->fid)), OK(fi_close(&none->fid));
}

static void yielding(struct rig rig)
{
	by_hand(rig, FI_WAIT_YIELD);
}

static void binding(struct rig rig)
{
	struct fi_cntr_attr attr = { .flags = 1 };
	struct fid_cntr *cntr = cntr_open(rig, FI_WAIT_NONE);
	struct node node = node_bind(rig, NULL);

	EQ(fi_cntr_open(rig.domain, &attr, &cntr, NULL), -FI_EINVAL);
	EQ(fi_ep_bind(node.ep, &cntr->fid, FI_TAGGED), -FI_EBADFLAGS);
	OK(fi_ep_bind(node.ep, &cntr->fid, 0));
	OK(fi_ep_bind(node.ep, &cntr->fid, FI_SEND));
	EQ(fi_ep_bind(node.ep, &cntr->fid, FI_SEND), -FI_EINVAL);
	EQ(fi_enable(node.ep), -FI_ENOCQ);
	OK(fi_ep_bind(node.ep, &cntr->fid, FI_RECV));
	node_enable(rig, &node);
	EQ(fi_close(&cntr->fid), -FI_EBUSY);
	node_close(node);
	OK(fi_close(&cntr->fid));
}

/* An endpoint with no queue talks to itself, and each kind has a counter of its own. */
static void each_kind(struct rig rig)
{
	enum { SEND, RECV, READ, WRITE };
	const uint64_t kinds[] = { FI_SEND, FI_RECV, FI_READ, FI_WRITE }, one = 1;
	struct window w = window_open(rig, &g_cell, 8, REMOTE);
	struct node node = node_bind(rig, NULL);
	struct fid_cntr *cntrs[COUNT(kinds)];
	uint64_t in[2];

	for (size_t i = 0; i < COUNT(kinds); i++)
		OK(fi_ep_bind(node.ep, &(cntrs[i] = cntr_open(rig, FI_WAIT_UNSPEC))->fid, kinds[i]));
	node_enable(rig, &node);
#define COUNTED(call, kind, total) do {                                \
	ssize_t rc;                                                     \
	while ((rc = (call)) == -FI_EAGAIN)                             \
		fi_cntr_read(cntrs[kind]);                              \
	OK(rc), OK(fi_cntr_wait(cntrs[kind], total, -1));               \
} while (0)
#define AT node.addr, w.addr, w.key
	COUNTED(fi_inject(node.ep, &one, 8, node.addr), SEND, 1);
	COUNTED(fi_recv(node.ep, in, 8, NULL, FI_ADDR_UNSPEC, NULL), RECV, 1);
	/* The endpoint's level of completion holds for injects too, so the counter is a flush. */
	COUNTED(fi_inject_write(node.ep, &one, 8, AT), WRITE, 1);
	EQ(g_cell, 1);
	COUNTED(fi_inject_atomic(node.ep, &one, 1, AT, FI_UINT64, FI_SUM), WRITE, 2);
	EQ(g_cell, 2);
	COUNTED(fi_fetch_atomic(node.ep, &one, 1, NULL, in, NULL, AT, FI_UINT64, FI_SUM, NULL), READ, 1);
	COUNTED(fi_read(node.ep, in + 1, 8, NULL, AT, NULL), READ, 2);
	TRUE(in[0] == 2 && in[1] == 3);

	OK(fi_read(node.ep, in, 16, NULL, AT, NULL));
	EQ(fi_cntr_wait(cntrs[READ], 3, -1), -FI_EAVAIL);
	for (size_t i = 0; i < COUNT(kinds); i++)
		TRUE(fi_cntr_read(cntrs[i]) == 1 + i / 2 && fi_cntr_readerr(cntrs[i]) == (i == READ));
	node_close(node);
	for (size_t i = 0; i < COUNT(kinds); i++)
		OK(fi_close(&cntrs[i]->fid));
	window_close(w);
}

/* Only what the library serves is counted at a target, and it serves all atomics. */
static void at_the_target(struct rig rig)
{
	struct fid_cntr *served = cntr_open(rig, FI_WAIT_NONE);
	struct window w = window_open(rig, &g_cell, 8, REMOTE);
	struct node a = node_open(rig), node = node_bind(rig, cq_open(rig, FI_CQ_FORMAT_TAGGED));
	const uint64_t one = 1;

	OK(fi_ep_bind(node.ep, &served->fid, REMOTE));
	node_enable(rig, &node);
	FINISH(fi_atomic(a.ep, &one, 1, NULL, AT, FI_UINT64, FI_SUM, NULL), a, node, FI_ATOMIC | FI_WRITE);
	EQ(fi_cntr_read(served), 1);
	node_close(a), node_close(node);
	OK(fi_close(&served->fid));
	window_close(w);
}

static struct node g_node;
static struct fid_cntr *g_received;
static uint64_t g_in[MESSAGES];

static void *await_all(void *unused)
{
	OK(fi_cntr_wait(g_received, MESSAGES, -1));
	return unused;
}

/* Sends have a queue and receives a counter, each with its own thread. */
static void counter_beside_a_queue(enum fi_threading threading)
{
	struct rig rig = rig_open_at(API, FI_MSG, threading);
	pthread_t waiter;

	rig.info->rx_attr->size = MESSAGES;
	g_node = node_bind(rig, NULL);
	OK(fi_ep_bind(g_node.ep, &(g_node.tx = cq_open(rig, FI_CQ_FORMAT_TAGGED))->fid, FI_TRANSMIT));
	OK(fi_ep_bind(g_node.ep, &(g_received = cntr_open(rig, FI_WAIT_UNSPEC))->fid, FI_RECV));
	node_enable(rig, &g_node);
	for (int i = 0; i < MESSAGES; i++)
		OK(fi_recv(g_node.ep, &g_in[i], 8, NULL, FI_ADDR_UNSPEC, NULL));
	OK(pthread_create(&waiter, NULL, await_all, NULL));
	for (uint64_t i = 0; i < MESSAGES; i++) {
		POST(fi_send(g_node.ep, &i, 8, NULL, g_node.addr, NULL), g_node.tx, NULL);
		EQ(next(g_node.tx, NULL).flags, FI_MSG | FI_SEND);
	}
	OK(pthread_join(waiter, NULL));
	for (int i = 0; i < MESSAGES; i++)
		EQ(g_in[i], i);
	node_close(g_node);
	OK(fi_close(&g_received->fid));
	rig_close(rig);
}

int main(void)
{
	struct rig rig = rig_open_at(API, CAPS, FI_THREAD_DOMAIN);

	rig.info->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	PART(by_hand(rig, FI_WAIT_UNSPEC));
	PART(yielding(rig));
	PART(binding(rig));
	PART(each_kind(rig));
	PART(at_the_target(rig));
	rig_close(rig);
	PART(counter_beside_a_queue(FI_THREAD_COMPLETION));
	PART(counter_beside_a_queue(FI_THREAD_SAFE));
	return 0;
}

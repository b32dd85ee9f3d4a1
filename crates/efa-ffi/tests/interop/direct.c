/*
 * Two processes on efa-direct exchange sends and writes, with and without CQ data, and verify every
 * byte. pair.h has the arguments.
 *
 * With the option `rx-cq-data` a write with data takes a receive. With `datagram` the endpoints are
 * FI_EP_DGRAM, and only send.
 */

#include "pair.h"

#include "../c/window.h"

enum kind { SEND, SENDDATA, WRITEDATA };

/* Its bytes differ, so that a wrong byte order shows. */
#define DATA 0x81020304u

static struct { unsigned char out[100000], in[100001]; } g_memory;
static struct window g_own, g_theirs;
static struct fi_context2 g_sent, g_received;
static bool g_is_datagram, g_takes_receive;

static void adjust(struct fi_info *hints)
{
	hints->mode = FI_CONTEXT2 | (g_is_datagram ? FI_MSG_PREFIX : 0) | (g_takes_receive ? FI_RX_CQ_DATA : 0);
	hints->ep_attr->type = g_is_datagram ? FI_EP_DGRAM : FI_EP_RDM;
	hints->fabric_attr->name = strdup(g_is_datagram ? "efa" : "efa-direct");
	hints->domain_attr->mr_mode |= FI_MR_LOCAL;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = 0;
}

static void yield(void)
{
	sched_yield();
}

static unsigned char byte_of(bool is_first, enum kind kind, size_t len, size_t index)
{
	return 1 + (is_first * 100 + kind * 31 + len + index) % 251;
}

static ssize_t post(enum kind kind, size_t len)
{
	struct fid_ep *ep = g_side.node.ep;
	void *out = g_memory.out;

	if (kind == SEND)
		return fi_send(ep, out, len, g_own.desc, g_side.peer, &g_sent);
	if (kind == SENDDATA)
		return fi_senddata(ep, out, len, g_own.desc, DATA + len, g_side.peer, &g_sent);
	return fi_writedata(ep, out, len, g_own.desc, DATA + len, g_side.peer,
			    g_theirs.addr + sizeof(g_memory.out), g_theirs.key, &g_sent);
}

/* Each side sends `payload` bytes to the other. */
static void exchange(enum kind kind, size_t payload)
{
	size_t prefix = g_side.rig.info->ep_attr->msg_prefix_size, len = prefix + payload;
	bool has_receive = kind != WRITEDATA || g_takes_receive, is_sent = false, is_received = false;
	struct fi_cq_tagged_entry entry;
	fi_addr_t from;

	for (size_t i = 0; i < len; i++)
		g_memory.out[i] = byte_of(g_side.is_first, kind, len, i);
	memset(g_memory.in, 0, sizeof(g_memory.in));
	if (has_receive)
		OK(fi_recv(g_side.node.ep, g_memory.in, kind == WRITEDATA ? 8 : len + 1, g_own.desc,
			   FI_ADDR_UNSPEC, &g_received));
	side_barrier(yield);
	OK(post(kind, len));
	while (!is_sent || !is_received) {
		if (!side_poll(&entry, &from))
			continue;
		if (entry.op_context == &g_sent) {
			TRUE(!is_sent && entry.flags & (kind == WRITEDATA ? FI_WRITE : FI_SEND));
			is_sent = true;
			continue;
		}
		TRUE(!is_received && entry.op_context == (has_receive ? &g_received : NULL));
		TRUE(entry.flags & (kind == WRITEDATA ? FI_REMOTE_WRITE : FI_RECV));
		EQ(!!(entry.flags & FI_REMOTE_CQ_DATA), kind != SEND);
		if (kind != SEND)
			EQ(entry.data, DATA + len);
		EQ(entry.len, len);
		EQ(from, g_side.peer);
		is_received = true;
	}
	for (size_t i = prefix; i < len; i++)
		EQ(g_memory.in[i], byte_of(!g_side.is_first, kind, len, i));
	OK(g_memory.in[len]);
}

static void play(const char *option)
{
	size_t lens[] = { 0, 1, 32, 33, 1000, g_side.rig.info->ep_attr->max_msg_size };
	size_t size = sizeof(*lens);

	(void)option;
	/* With FI_RMA, max_msg_size is that of a write. */
	if (!g_is_datagram)
		OK(fi_getopt(&g_side.node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MAX_MSG_SIZE, &lens[5], &size));
	g_own = window_open(g_side.rig, &g_memory, sizeof(g_memory),
			    FI_SEND | FI_RECV | (g_is_datagram ? 0 : FI_WRITE | FI_REMOTE_WRITE));
	side_swap(&g_own, &g_theirs, sizeof(g_own));
	for (enum kind kind = SEND; kind <= (g_is_datagram ? SENDDATA : WRITEDATA); kind++)
		for (size_t i = 0; i < COUNT(lens); i++)
			exchange(kind, lens[i]);
	if (!g_is_datagram)
		exchange(WRITEDATA, sizeof(g_memory.out));
	side_barrier(yield);
	window_close(g_own);
	side_close();
}

int main(int argc, char **argv)
{
	g_is_datagram = argc == 4 && !strcmp(argv[3], "datagram");
	g_takes_receive = argc == 4 && !strcmp(argv[3], "rx-cq-data");
	TRUE(argc != 4 || g_is_datagram || g_takes_receive);
	g_side.adjust = adjust;
	return pair_run(argc, argv, (struct script){ FI_MSG | (g_is_datagram ? 0 : FI_RMA), play });
}

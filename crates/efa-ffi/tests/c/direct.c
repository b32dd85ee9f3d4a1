/* Fabric efa-direct and datagram endpoints. */

#include "window.h"

#define BURST 300

static char g_out[1 << 16], g_in[1 << 16];
static struct node a, b;
/* The modes ask for descriptors and for contexts with room. Only the C provider needs them. */
static void *g_out_desc, *g_in_desc;
static struct fi_context2 g_contexts[3 + BURST];

#undef CONTEXT
#define CONTEXT(number) (is_stock() ? (void *)&g_contexts[number] : (void *)(uintptr_t)(number))

static void messages(struct rig rig)
{
	size_t prefix = rig.info->ep_attr->msg_prefix_size, most = rig.info->ep_attr->max_msg_size;
	struct fi_cq_tagged_entry entry;
	fi_addr_t from;

	OK(fi_recv(b.ep, g_in, sizeof(g_in), g_in_desc, FI_ADDR_UNSPEC, CONTEXT(1)));
	FINISH(fi_senddata(a.ep, g_out, prefix + most, g_out_desc, 7, b.addr, CONTEXT(2)), a, b, FI_MSG | FI_SEND);
	EQ(await(b.rx, a.tx, &entry, &from), 1);
	TRUE(entry.op_context == CONTEXT(1) && entry.len == prefix + most && entry.data == 7);
	EQ(from, a.addr);
	OK(memcmp(g_in + prefix, g_out + prefix, most));

	OK(fi_recv(b.ep, g_in, prefix + 1, g_in_desc, FI_ADDR_UNSPEC, CONTEXT(1)));
	POST(fi_inject(a.ep, g_out, prefix + 2, b.addr), a.tx, b.rx);
	EQ(next_error(b.rx, a.tx).err, FI_ETRUNC);
}

static void refusals(struct rig rig)
{
	size_t prefix = rig.info->ep_attr->msg_prefix_size, most = rig.info->ep_attr->max_msg_size;

	EQ(fi_send(a.ep, g_out, prefix + most + 1, g_out_desc, b.addr, CONTEXT(2)), -FI_EMSGSIZE);
	CRASHES_STOCK(EQ(fi_tinject(a.ep, "x", 1, b.addr, 0), -FI_ENOSYS));
	CRASHES_STOCK(EQ(fi_inject_atomic(a.ep, "x", 1, b.addr, 0, 0, FI_UINT8, FI_SUM), -FI_ENOSYS));
	EQ(fi_query_atomic(rig.domain, FI_UINT8, FI_SUM, NULL, 0), -FI_EOPNOTSUPP);
}

/* FI_PROGRESS_AUTO: every posted receive lets a message in, though nobody reads its queue. */
static void receiver_that_does_not_poll(size_t prefix)
{
	for (int i = 0; i < BURST; i++)
		OK(fi_recv(b.ep, g_in + i * 64, 64, g_in_desc, FI_ADDR_UNSPEC, CONTEXT(3 + i)));
	for (int i = 0; i < BURST; i++) {
		POST(fi_send(a.ep, g_out, prefix + 8, g_out_desc, b.addr, CONTEXT(2)), a.tx, NULL);
		next(a.tx, NULL);
	}
	for (int i = 0; i < BURST; i++)
		EQ(next(b.rx, NULL).len, prefix + 8);
}

/* The adapter scatters a message, and holds a sender back until a receive is posted. */
static void straight_into_the_buffers(size_t prefix, void *desc)
{
	struct iovec parts[] = { { g_in, prefix + 3 }, { g_in + 100, 2000 } };
	struct fi_msg msg = { parts, (void *[]){ desc, desc }, 2, FI_ADDR_UNSPEC, CONTEXT(1), 0 };
	struct fi_cq_tagged_entry entry;

	memset(g_in, 0, 4000);
	if (!prefix) {
		OK(fi_senddata(a.ep, g_out, 1003, g_out_desc, 9, b.addr, CONTEXT(2)));
		EQ(fi_cq_sread(a.tx, &entry, 1, NULL, 20), -FI_EAGAIN);
	}
	OK(fi_recvmsg(b.ep, &msg, FI_MORE));
	OK(fi_recv(b.ep, g_in + 3000, prefix + 8, desc, FI_ADDR_UNSPEC, CONTEXT(3)));
	if (prefix)
		OK(fi_senddata(a.ep, g_out, prefix + 1003, g_out_desc, 9, b.addr, CONTEXT(2)));
	next(a.tx, NULL);
	OK(memcmp(g_in + prefix, g_out + prefix, 3) | memcmp(g_in + 100, g_out + prefix + 3, 1000));
	OK(g_in[99] | g_in[1100]);
	FINISH(fi_send(a.ep, g_out, prefix + 8, g_out_desc, b.addr, CONTEXT(2)), a, a, FI_MSG | FI_SEND);
	OK(memcmp(g_in + 3000 + prefix, g_out + prefix, 8));
	for (int i = 0; i < 2; i++) {
		entry = next(b.rx, NULL);
		TRUE(entry.op_context == CONTEXT(1) ? entry.len == prefix + 1003 && entry.data == 9 :
						      entry.op_context == CONTEXT(3) && entry.len == prefix + 8);
	}
}

static void rma(struct rig rig)
{
	struct window out = window_open(rig, g_out, sizeof(g_out), FI_WRITE | FI_READ);
	struct window w = window_open(rig, g_in, sizeof(g_in), REMOTE);

#define WRITE fi_writedata(a.ep, g_out, sizeof(g_out), out.desc, 8, b.addr, w.addr, w.key, CONTEXT(1))
	if (rig.info->caps & FI_RMA) {
		struct fi_cq_tagged_entry entry;

		OK(fi_recv(b.ep, NULL, 0, g_in_desc, FI_ADDR_UNSPEC, CONTEXT(2)));
		FINISH(WRITE, a, b, FI_RMA | FI_WRITE);
		entry = next(b.rx, a.tx);
		EQ(entry.data, 8);
		TRUE(entry.op_context == (rig.info->mode & FI_RX_CQ_DATA ? CONTEXT(2) : NULL));
		OK(memcmp(g_in, g_out, sizeof(g_in)));
		strcpy(g_in, "back");
		FINISH(fi_read(a.ep, g_out, 5, out.desc, b.addr, w.addr, w.key, CONTEXT(1)), a, b, FI_RMA | FI_READ);
		OK(strcmp(g_out, "back"));
	} else {
		EQ(WRITE, -FI_EOPNOTSUPP);
	}
	window_close(out), window_close(w);
}

static void run(struct rig rig, const char *suffix, size_t prefix)
{
	struct fid_cntr *sent = cntr_open(rig, FI_WAIT_UNSPEC);
	struct window out = window_open(rig, g_out, sizeof(g_out), FI_SEND);
	struct window in = window_open(rig, g_in, sizeof(g_in), FI_RECV);
	struct fid_ep *none;

	if (is_stock())
		g_out_desc = out.desc, g_in_desc = in.desc;
	TRUE(strstr(rig.info->domain_attr->name, suffix));
	EQ(rig.info->ep_attr->msg_prefix_size, prefix);
	EQ(rig.info->domain_attr->data_progress, is_adapter(rig) ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL);
	EQ(rig.info->mode, FI_CONTEXT2 | (prefix ? FI_MSG_PREFIX : is_adapter(rig) ? FI_RX_CQ_DATA : 0));
	for (size_t i = 0; i < sizeof(g_out); i++)
		g_out[i] = i * 13 + i / 256 + prefix;
	a = node_bind(rig, cq_open(rig, FI_CQ_FORMAT_DATA)), b = node_bind(rig, cq_open(rig, FI_CQ_FORMAT_DATA));
	node_enable(rig, &b);
	OK(fi_ep_bind(a.ep, &sent->fid, FI_SEND));
	node_enable(rig, &a);
	if (is_adapter(rig))
		straight_into_the_buffers(prefix, in.desc);
	OK(fi_cntr_set(sent, 0));
	messages(rig);
	OK(fi_cntr_wait(sent, 2, -1));
	if (rig.info->domain_attr->data_progress == FI_PROGRESS_AUTO)
		receiver_that_does_not_poll(prefix);
	rma(rig);
	refusals(rig);
	rig.info->ep_attr->type = prefix ? FI_EP_RDM : FI_EP_DGRAM;
	EQ(fi_endpoint(rig.domain, rig.info, &none, NULL), -FI_EINVAL);
	node_close(a), node_close(b);
	window_close(out), window_close(in);
	OK(fi_close(&sent->fid));
	rig_close(rig);
}

static void direct(enum fi_threading threading)
{
	run(rig_of("efa-direct", FI_EP_RDM, threading), "-rdm", 0);
}

static void datagram(void)
{
	run(rig_of("efa", FI_EP_DGRAM, FI_THREAD_DOMAIN), "-dgrm", 40);
}

int main(void)
{
	PART(direct(FI_THREAD_DOMAIN));
	PART(direct(FI_THREAD_SAFE));
	PART(datagram());
	return 0;
}

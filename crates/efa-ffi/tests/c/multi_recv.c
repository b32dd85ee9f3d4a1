/* FI_MULTI_RECV: one buffer takes messages until less than the minimum is left. */

#include "rig.h"

static char g_buf[32];
static struct node a, b;

static void set_minimum(size_t least)
{
	OK(fi_setopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, sizeof(least)));
}

static void takes(size_t messages)
{
	for (size_t i = 0; i < messages; i++) {
		char text[10];
		struct fi_cq_tagged_entry entry;

		memset(text, 'a' + i, sizeof(text));
		POST(fi_inject(a.ep, text, sizeof(text), b.addr), a.tx, b.rx);
		entry = next(b.rx, a.tx);
		TRUE(entry.op_context == CONTEXT(1) && entry.buf == g_buf + 10 * i && entry.len == 10);
		OK(memcmp(entry.buf, text, sizeof(text)));
		EQ(entry.flags, FI_MSG | FI_RECV | (i + 1 == messages ? FI_MULTI_RECV : 0));
	}
}

int main(void)
{
	struct rig rig = rig_open_at(API, FI_MSG | FI_TAGGED | FI_MULTI_RECV, FI_THREAD_DOMAIN);
	struct iovec iov[] = { { g_buf, sizeof(g_buf) }, { g_buf, 1 } };
	struct fi_msg msg = { iov, NULL, 1, FI_ADDR_UNSPEC, CONTEXT(1), 0 };
	struct fi_msg_tagged tagged = { .msg_iov = iov, .iov_count = 1 };

	rig.info->rx_attr->op_flags = FI_MULTI_RECV;
	a = node_open(rig), b = node_bind(rig, cq_open(rig, FI_CQ_FORMAT_TAGGED));
	set_minimum(10);
	node_enable(rig, &b);
	OK(fi_recvmsg(b.ep, &msg, FI_MULTI_RECV));
	takes(3);
	set_minimum(13);
	OK(fi_recv(b.ep, g_buf, sizeof(g_buf), NULL, FI_ADDR_UNSPEC, CONTEXT(1)));
	takes(2);

	/* The default flags leave tagged receives alone. */
	OK(fi_trecv(b.ep, g_buf, sizeof(g_buf), NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
	POST(fi_tinject(a.ep, "x", 1, b.addr, 0), a.tx, b.rx);
	EQ(next(b.rx, a.tx).flags, FI_TAGGED | FI_RECV);
	EQ(fi_trecvmsg(b.ep, &tagged, FI_MULTI_RECV), -FI_EBADFLAGS);
	msg.iov_count = 2;
	EQ(fi_recvmsg(b.ep, &msg, FI_MULTI_RECV), -FI_EINVAL);
	node_close(a), node_close(b);
	rig_close(rig);
	return 0;
}

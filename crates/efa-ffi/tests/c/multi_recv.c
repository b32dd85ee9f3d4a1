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
	/* The C provider gives the buffer back in an entry of its own. */
	if (is_stock())
		EQ(next(b.rx, a.tx).flags, FI_MULTI_RECV);
}

static void minimum_set_before_enabling(void)
{
	struct iovec iov = { g_buf, sizeof(g_buf) };

	OK(fi_recvmsg(b.ep, &(struct fi_msg){ &iov, NULL, 1, FI_ADDR_UNSPEC, CONTEXT(1), 0 }, FI_MULTI_RECV));
	takes(3);
}

static void minimum_set_later(void)
{
	set_minimum(13);
	OK(fi_recv(b.ep, g_buf, sizeof(g_buf), NULL, FI_ADDR_UNSPEC, CONTEXT(1)));
	takes(2);
}

static void default_flags_leave_tagged_receives_alone(void)
{
	OK(fi_trecv(b.ep, g_buf, sizeof(g_buf), NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
	POST(fi_tinject(a.ep, "x", 1, b.addr, 0), a.tx, b.rx);
	EQ(next(b.rx, a.tx).flags, FI_TAGGED | FI_RECV);
}

static void bad_arguments(void)
{
	struct iovec iov[] = { { g_buf, sizeof(g_buf) }, { g_buf, 1 } };
	struct fi_msg msg = { iov, NULL, 2, FI_ADDR_UNSPEC, CONTEXT(1), 0 };
	struct fi_msg_tagged tagged = { .msg_iov = iov, .iov_count = 1 };

	EQ(fi_trecvmsg(b.ep, &tagged, FI_MULTI_RECV), -FI_EBADFLAGS);
	EQ(fi_recvmsg(b.ep, &msg, FI_MULTI_RECV), -FI_EINVAL);
}

int main(void)
{
	struct rig rig = rig_open_at(API, FI_MSG | FI_TAGGED | FI_MULTI_RECV, FI_THREAD_DOMAIN);

	rig.info->rx_attr->op_flags = FI_MULTI_RECV;
	a = node_open(rig), b = node_bind(rig, cq_open(rig, FI_CQ_FORMAT_TAGGED));
	set_minimum(10);
	node_enable(rig, &b);
	PART(minimum_set_before_enabling());
	PART(minimum_set_later());
	PART(default_flags_leave_tagged_receives_alone());
	PART(bad_arguments());
	node_close(a), node_close(b);
	rig_close(rig);
	return 0;
}

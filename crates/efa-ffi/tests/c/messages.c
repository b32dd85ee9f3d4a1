/* Every call of fi_msg(3) and fi_tagged(3), with and without locks. */

#include "rig.h"

#define TAG 0x1234
#define DATA 0xabcd
#define ANY FI_ADDR_UNSPEC

/* FI_CLAIM may write to its context. */
#undef CONTEXT
#define CONTEXT(number) ((void *)&g_contexts[number])

static struct fi_context g_contexts[4];
static struct node a, b;
static char g_out[] = "0123456789abcde", g_in[sizeof(g_out)];
static struct iovec g_outv[] = { { g_out, 1 }, { g_out + 1, 0 }, { g_out + 1, 7 }, { g_out + 8, 8 } };
static struct iovec g_inv[] = { { g_in, 5 }, { g_in + 5, 11 } };

#define SEND(call) POST(call, a.tx, b.rx)
#define LEN sizeof(g_out)

static void received(uint64_t flags)
{
	struct fi_cq_tagged_entry entry;
	fi_addr_t from;

	EQ(await(b.rx, a.tx, &entry, &from), 1);
	TRUE(entry.op_context == CONTEXT(2) && entry.len == LEN && from == a.addr);
	EQ(entry.flags, FI_RECV | flags);
	TRUE(!(flags & FI_TAGGED) || entry.tag == TAG);
	TRUE(!(flags & FI_REMOTE_CQ_DATA) || entry.data == DATA);
	OK(memcmp(g_in, g_out, LEN));
	memset(g_in, 0, LEN);
}

static void sent(uint64_t kind)
{
	struct fi_cq_tagged_entry entry = next(a.tx, b.rx);

	TRUE(entry.op_context == CONTEXT(1));
	EQ(entry.flags, FI_SEND | kind);
}

#define EXCHANGE(recv, send, flags) do { OK(recv); SEND(send); received(flags); } while (0)
#define REPORTED(recv, send, flags) do { EXCHANGE(recv, send, flags); sent((flags) & ~FI_REMOTE_CQ_DATA); } while (0)
#define SILENT(recv, send, flags) do { EXCHANGE(recv, send, flags); TRUE(is_empty(a.tx)); } while (0)

static void untagged(void)
{
	struct fi_msg in = { g_inv, NULL, 2, a.addr, CONTEXT(2), 0 };
	struct fi_msg out = { g_outv, NULL, 4, b.addr, CONTEXT(1), DATA };
	uint64_t with_data = FI_MSG | FI_REMOTE_CQ_DATA;

#define RECV fi_recv(b.ep, g_in, LEN, NULL, ANY, CONTEXT(2))
	REPORTED(RECV, fi_send(a.ep, g_out, LEN, NULL, b.addr, CONTEXT(1)), FI_MSG);
	REPORTED(fi_recvv(b.ep, g_inv, NULL, 2, ANY, CONTEXT(2)),
		 fi_sendv(a.ep, g_outv, NULL, 4, b.addr, CONTEXT(1)), FI_MSG);
	REPORTED(fi_recvmsg(b.ep, &in, 0), fi_sendmsg(a.ep, &out, FI_INJECT), FI_MSG);
	REPORTED(RECV, fi_sendmsg(a.ep, &out, FI_REMOTE_CQ_DATA), with_data);
	REPORTED(RECV, fi_senddata(a.ep, g_out, LEN, NULL, DATA, b.addr, CONTEXT(1)), with_data);
	SILENT(RECV, fi_inject(a.ep, g_out, LEN, b.addr), FI_MSG);
	SILENT(RECV, fi_injectdata(a.ep, g_out, LEN, DATA, b.addr), with_data);
}

static void tagged(void)
{
	struct fi_msg_tagged in = { g_inv, NULL, 2, a.addr, TAG ^ 0xf, 0xf, CONTEXT(2), 0 };
	struct fi_msg_tagged out = { g_outv, NULL, 4, b.addr, TAG, 0, CONTEXT(1), DATA };
	uint64_t with_data = FI_TAGGED | FI_REMOTE_CQ_DATA;

#define TRECV fi_trecv(b.ep, g_in, LEN, NULL, ANY, TAG ^ 1, 1, CONTEXT(2))
	REPORTED(TRECV, fi_tsend(a.ep, g_out, LEN, NULL, b.addr, TAG, CONTEXT(1)), FI_TAGGED);
	REPORTED(fi_trecvv(b.ep, g_inv, NULL, 2, ANY, TAG ^ 2, 2, CONTEXT(2)),
		 fi_tsendv(a.ep, g_outv, NULL, 4, b.addr, TAG, CONTEXT(1)), FI_TAGGED);
	REPORTED(fi_trecvmsg(b.ep, &in, 0), fi_tsendmsg(a.ep, &out, 0), FI_TAGGED);
	REPORTED(TRECV, fi_tsendmsg(a.ep, &out, FI_REMOTE_CQ_DATA), with_data);
	REPORTED(TRECV, fi_tsenddata(a.ep, g_out, LEN, NULL, DATA, b.addr, TAG, CONTEXT(1)), with_data);
	SILENT(TRECV, fi_tinject(a.ep, g_out, LEN, b.addr, TAG), FI_TAGGED);
	SILENT(TRECV, fi_tinjectdata(a.ep, g_out, LEN, DATA, b.addr, TAG), with_data);
}

/* Nothing follows the message, and it goes all the same. */
static void more_is_a_hint(void)
{
	struct fi_msg_tagged out = { g_outv, NULL, 4, b.addr, TAG, 0, CONTEXT(1), 0 };

	SILENT(TRECV, fi_tinject(a.ep, g_out, LEN, b.addr, TAG), FI_TAGGED);
	REPORTED(TRECV, fi_tsendmsg(a.ep, &out, FI_MORE), FI_TAGGED);
}

/* Sends a message that nothing expects, and waits until a peek with `flags` finds it. */
static void peek(struct fi_msg_tagged *msg, uint64_t flags)
{
	struct fi_cq_err_entry error = { 0 };
	struct fi_cq_tagged_entry entry;

	SEND(fi_tinject(a.ep, g_out, LEN, b.addr, TAG));
	for (;;) {
		OK(fi_trecvmsg(b.ep, msg, FI_PEEK | flags));
		if (await(b.rx, a.tx, &entry, NULL) == 1)
			break;
		EQ(fi_cq_readerr(b.rx, &error, 0), 1);
		drive(a.tx);
	}
	TRUE(entry.op_context == CONTEXT(2) && entry.len == LEN && entry.tag == TAG);
}

static void nothing_waits(void)
{
	struct fi_msg_tagged msg = { .addr = ANY, .ignore = ~0ULL, .context = CONTEXT(3) };
	struct fi_cq_err_entry error;

	OK(fi_trecvmsg(b.ep, &msg, FI_PEEK));
	error = next_error(b.rx, NULL);
	TRUE(error.err == FI_ENOMSG && error.op_context == CONTEXT(3));
}

static void peek_claim_discard(void)
{
	struct fi_msg_tagged msg = { g_inv, NULL, 2, ANY, TAG, 0, CONTEXT(2), 0 };

	peek(&msg, 0);
	OK(TRECV);
	received(FI_TAGGED);

	peek(&msg, FI_CLAIM);
	nothing_waits();
	OK(fi_trecvmsg(b.ep, &msg, FI_CLAIM));
	received(FI_TAGGED);
	CRASHES_STOCK(EQ(fi_trecvmsg(b.ep, &msg, FI_CLAIM), -FI_EINVAL));

	peek(&msg, FI_DISCARD);
	nothing_waits();

	peek(&msg, FI_CLAIM);
	OK(fi_trecvmsg(b.ep, &msg, FI_CLAIM | FI_DISCARD));
	TRUE(next(b.rx, NULL).op_context == CONTEXT(2) && g_in[0] == 0);
	nothing_waits();
	EQ(fi_trecvmsg(b.ep, &msg, FI_DISCARD), -FI_EBADFLAGS);
}

static void directed_receive_waits_for_its_peer(void)
{
	char unused[LEN];

	OK(fi_trecv(b.ep, unused, LEN, NULL, b.addr, TAG, 0, CONTEXT(3)));
	SILENT(TRECV, fi_tinject(a.ep, g_out, LEN, b.addr, TAG), FI_TAGGED);
	OK(fi_cancel(&b.ep->fid, CONTEXT(3)));
	EQ(next_error(b.rx, NULL).err, FI_ECANCELED);
	OK(fi_cancel(&b.ep->fid, CONTEXT(3)));
	TRUE(is_empty(b.rx));
}

/* MPICH's pipeline sends each chunk in this way. */
static void match_complete(void)
{
	struct fi_msg_tagged out = { g_outv, NULL, 4, b.addr, TAG, 0, CONTEXT(1), 0 };
	struct fi_msg plain = { g_outv, NULL, 4, b.addr, CONTEXT(1), 0 };

	SEND(fi_sendmsg(a.ep, &plain, FI_MATCH_COMPLETE));
	SEND(fi_tsendmsg(a.ep, &out, FI_MATCH_COMPLETE));
	/* Messages arrive in order, so both wait at the receiver once this one is there. */
	OK(fi_trecv(b.ep, NULL, 0, NULL, ANY, ~TAG, 0, CONTEXT(3)));
	SEND(fi_tinject(a.ep, NULL, 0, b.addr, ~TAG));
	TRUE(next(b.rx, a.tx).op_context == CONTEXT(3));
	bool is_early = !is_empty(a.tx);

	TRUE(!is_early);
	/* The control goes on after a failure, and would wait for the completion that was just read. */
	if (is_early)
		return;
	OK(RECV);
	received(FI_MSG), sent(FI_MSG);
	OK(TRECV);
	received(FI_TAGGED), sent(FI_TAGGED);
}

static void default_flags(void)
{
	struct fi_msg_tagged msg = { .addr = ANY, .tag = TAG, .context = CONTEXT(3) };
	uint64_t flags = FI_TRANSMIT | FI_DELIVERY_COMPLETE;
	struct fi_cq_err_entry error = { 0 };
	struct fi_cq_tagged_entry entry;

	OK(fi_control(&a.ep->fid, FI_SETOPSFLAG, &flags));
	flags = FI_TRANSMIT;
	OK(fi_control(&a.ep->fid, FI_GETOPSFLAG, &flags));
	EQ(flags, FI_DELIVERY_COMPLETE | FI_COMPLETION);

	/* The message has arrived, but is not delivered until a receive takes it. */
	SEND(fi_tsend(a.ep, g_out, LEN, NULL, b.addr, TAG, CONTEXT(1)));
	do {
		TRUE(is_empty(a.tx));
		OK(fi_trecvmsg(b.ep, &msg, FI_PEEK));
	} while (await(b.rx, a.tx, &entry, NULL) != 1 && fi_cq_readerr(b.rx, &error, 0) == 1);
	TRUE(is_empty(a.tx));
	OK(TRECV);
	received(FI_TAGGED);
	sent(FI_TAGGED);

	flags = FI_TRANSMIT | FI_RECV;
	EQ(fi_control(&a.ep->fid, FI_SETOPSFLAG, &flags), -FI_EINVAL);
	flags = FI_RECV | FI_PEEK;
	EQ(fi_control(&a.ep->fid, FI_SETOPSFLAG, &flags), -FI_EBADFLAGS);
}

static void bad_arguments(struct rig rig)
{
	struct fi_msg msg = { g_outv, NULL, 4, b.addr, CONTEXT(1), 0 };
	size_t too_long = rig.info->tx_attr->inject_size + 1;
	char *large = calloc(1, too_long);
	struct iovec five[5] = { 0 };

	EQ(fi_inject(a.ep, large, too_long, b.addr), -FI_EMSGSIZE);
	CRASHES_STOCK(EQ(fi_send(a.ep, g_out, LEN, NULL, 999, NULL), -FI_EINVAL));
	CRASHES_STOCK(EQ(fi_send(a.ep, g_out, LEN, NULL, ANY, NULL), -FI_EINVAL));
	CRASHES_STOCK(EQ(fi_send(a.ep, NULL, LEN, NULL, b.addr, NULL), -FI_EINVAL));
	CRASHES_STOCK(EQ(fi_sendv(a.ep, five, NULL, 5, b.addr, NULL), -FI_EINVAL));
	CRASHES_STOCK(EQ(fi_sendv(a.ep, NULL, NULL, 1, b.addr, NULL), -FI_EINVAL));
	CRASHES_STOCK(EQ(fi_sendmsg(a.ep, NULL, 0), -FI_EINVAL));
	EQ(fi_sendmsg(a.ep, &msg, FI_FENCE), -FI_EBADFLAGS);
	EQ(fi_recvmsg(b.ep, &msg, FI_PEEK), -FI_EBADFLAGS);
	EQ(fi_trecv(b.ep, g_in, LEN, NULL, 999, 0, 0, NULL), -FI_EINVAL);
	EQ(fi_cq_read(b.rx, NULL, 1), -FI_EINVAL);
	TRUE(is_empty(a.tx) && is_empty(b.rx));
	free(large);
}

static void undirected_receive_ignores_its_source(void)
{
	struct rig rig = rig_open_at(API, FI_TAGGED, FI_THREAD_DOMAIN);

	a = node_open(rig), b = node_open(rig);
	SILENT(fi_trecv(b.ep, g_in, LEN, NULL, 999, TAG, 0, CONTEXT(2)),
	       fi_tinject(a.ep, g_out, LEN, b.addr, TAG), FI_TAGGED);
	node_close(a), node_close(b);
	rig_close(rig);
}

int main(void)
{
	enum fi_threading models[] = { FI_THREAD_DOMAIN, FI_THREAD_SAFE };

	for (size_t i = 0; i < COUNT(models); i++) {
		struct rig rig = rig_open(models[i]);

		a = node_open(rig), b = node_open(rig);
		PART(untagged());
		PART(tagged());
		PART(more_is_a_hint());
		PART(peek_claim_discard());
		PART(directed_receive_waits_for_its_peer());
		PART(match_complete());
		PART(bad_arguments(rig));
		PART(default_flags());
		node_close(a), node_close(b);
		rig_close(rig);
	}
	PART(undirected_receive_ignores_its_source());
	return 0;
}

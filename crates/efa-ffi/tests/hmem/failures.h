/* A copy that fails ends its own operation with FI_EIO, and no other. */

#pragma once

#include "memory.h"

#define FAILS(node, other) EQ(next_error((node).tx, (other).rx).err, FI_EIO)

static void fail_after(long good)
{
	g_cuda->fail_from = g_cuda->copies + good, g_cuda->fail_until = LONG_MAX;
}

static void recover(void)
{
	g_cuda->fail_until = 0;
	message(&g_out[1], &g_in[1], 100, 0, true);
}

/* `good` copies succeed first. All of `len` is staged. */
static void failing_messages(size_t len, long good)
{
	fail_after(good);
	post_recv(&g_in[0], LEN);
	post_send(&g_out[1], len, 0);
	FAILS(a, b);
	/* A message that never began takes no receive, nor does one that the news of its end overtook. */
	bool may_skip = !good || getenv("EFA_EMU_REORDER");

	if (may_skip)
		linger(), OK(fi_cancel(&b.ep->fid, CONTEXT(1)));
	int err = next_error(b.rx, a.tx).err;

	/* A long message begins with a packet that needs no copy. */
	TRUE(((good || len == LEN) && err == FI_EIO) || (may_skip && err == FI_ECANCELED));
	recover();

	fail_after(good);
	post_recv(&g_in[1], LEN);
	post_send(&g_out[0], len, 0);
	TRUE(next_error(b.rx, a.tx).op_context == CONTEXT(1));
	next(a.tx, b.rx);
	recover();

	fail_after(good);
	post_send(&g_out[0], len, FI_DELIVERY_COMPLETE);
	linger();
	post_recv(&g_in[1], LEN);
	FAILS(b, a);
	FAILS(a, b);
	recover();
}

static void failing_rma(size_t len, long good)
{
	for (int side = 0; side < 2; side++) {
		fail_after(good);
		post_write(&g_out[side], &g_in[!side], len, FI_DELIVERY_COMPLETE | FI_REMOTE_CQ_DATA);
		FAILS(a, b);
		fail_after(good);
		post_read(&g_out[side], &g_in[!side], len);
		FAILS(a, b);
		recover();
	}
}

static ssize_t add(struct buffer *operand, struct buffer *result, struct buffer *target)
{
	return fi_fetch_atomic(a.ep, operand->at, 1, operand->desc, result->at + 8, result->desc, b.addr,
			       target->addr, target->key, FI_UINT64, FI_SUM, NULL);
}

static void failing_atomics(bool is_staged)
{
	uint64_t *operand = (uint64_t *)g_out[0].view, *target = (uint64_t *)g_in[1].view;

	fail_after(0);
	EQ(add(&g_out[1], &g_out[0], &g_in[0]), -FI_EIO);
	OK(add(&g_out[0], &g_out[1], &g_in[0]));
	if (is_staged)
		FAILS(a, b);
	else
		next(a.tx, b.rx);
	OK(add(&g_out[0], &g_out[0], &g_in[1]));
	FAILS(a, b);

	/* Only the sum's way back fails, once, after it has landed: it must not be added again. */
	*operand = 1, *target = 40;
	fail_after(1);
	g_cuda->fail_until = g_cuda->fail_from + 1, g_cuda->fails_late = true;
	OK(add(&g_out[0], &g_out[0], &g_in[1]));
	FAILS(a, b);
	EQ(*target, 41);
	g_cuda->fails_late = false;
	recover();
}

static void failures(bool is_staged)
{
	failing_atomics(is_staged);
	if (!is_staged)
		return;
	failing_messages(8, 0), failing_rma(8, 0), failing_messages(60000, 0), failing_rma(60000, 0);
	/* LEN takes two copies. */
	for (long good = 0; good < 2; good++) {
		g_cuda->fails_late = good;
		failing_messages(LEN, good), failing_rma(LEN, good);
	}
	g_cuda->fails_late = false;
}

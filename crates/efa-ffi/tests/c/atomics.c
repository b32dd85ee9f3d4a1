/* fi_atomic(3): every call, their order, and the queries. */

#include "window.h"

#define WROTE (FI_ATOMIC | FI_WRITE)
#define FETCHED (FI_ATOMIC | FI_READ)
#define AT b.addr, w.addr, w.key

static uint32_t g_cells[4096];
static struct node a, b;
static struct window w;
/* The C provider reads the array of a result's descriptors even if there is none. */
#define NO_DESCS (is_stock() ? (void *[2]){ 0 } : NULL)

#define HOLDS(array, ...) OK(memcmp(array, (uint32_t[]){ __VA_ARGS__ }, sizeof((uint32_t[]){ __VA_ARGS__ })))

/* Each fetch sees all that was posted before it. */
static void every_call(void)
{
	uint32_t in[] = { 1, 2, 3 }, same[] = { 5, 0, 15 }, old[3];
	struct fi_ioc ins[] = { { in, 1 }, { in + 1, 2 } }, olds[] = { { old, 2 }, { old + 2, 1 } };
	struct fi_ioc sames = { same, 3 };
	struct fi_rma_ioc ranges[] = { { w.addr, 2, w.key }, { w.addr + 8, 1, w.key } };
	struct fi_msg_atomic msg = { ins, NULL, 2, b.addr, ranges, 2, FI_UINT32, FI_SUM, NULL, 0 };

	FINISH(fi_atomic(a.ep, in, 3, NULL, AT, FI_UINT32, FI_ATOMIC_WRITE, NULL), a, b, WROTE);
	FINISH(fi_atomicv(a.ep, ins, NULL, 2, AT, FI_UINT32, FI_SUM, NULL), a, b, WROTE);
	FINISH(fi_atomicmsg(a.ep, &msg, FI_DELIVERY_COMPLETE), a, b, WROTE);
	HOLDS(g_cells, 3, 6, 9, 0);
	POST(fi_inject_atomic(a.ep, in, 3, AT, FI_UINT32, FI_SUM), a.tx, b.rx);
	FINISH(fi_fetch_atomic(a.ep, in, 3, NULL, old, NULL, AT, FI_UINT32, FI_SUM, NULL), a, b, FETCHED);
	HOLDS(old, 4, 8, 12);
	FINISH(fi_fetch_atomic(a.ep, in, 3, NULL, old, NULL, AT, FI_UINT32, FI_ATOMIC_READ, NULL),
	       a, b, FETCHED);
	HOLDS(old, 5, 10, 15);
	FINISH(fi_compare_atomic(a.ep, in, 3, NULL, same, NULL, old, NULL, AT, FI_UINT32, FI_CSWAP, NULL),
	       a, b, FETCHED);
	HOLDS(g_cells, 1, 10, 3, 0);
	FINISH(fi_fetch_atomicv(a.ep, ins, NULL, 2, olds, NO_DESCS, 2, AT, FI_UINT32, FI_PROD, NULL),
	       a, b, FETCHED);
	HOLDS(old, 1, 10, 3);
	FINISH(fi_fetch_atomicmsg(a.ep, &msg, olds, NO_DESCS, 2, 0), a, b, FETCHED);
	HOLDS(old, 1, 20, 9);
	FINISH(fi_compare_atomicv(a.ep, ins, NULL, 2, &sames, NO_DESCS, 1, olds, NO_DESCS, 2, AT, FI_UINT32,
				  FI_CSWAP_LT, NULL), a, b, FETCHED);
	HOLDS(old, 2, 22, 12);
	msg.op = FI_CSWAP_GT;
	FINISH(fi_compare_atomicmsg(a.ep, &msg, &sames, NO_DESCS, 1, olds, NO_DESCS, 2, 0), a, b, FETCHED);
	HOLDS(old, 2, 2, 12);
	HOLDS(g_cells, 1, 2, 3, 0);
}

static void read_needs_no_operand(void)
{
	uint32_t old = 0;

	g_cells[0] = 7;
	FINISH(fi_fetch_atomic(a.ep, NULL, 1, NULL, &old, NULL, AT, FI_UINT32, FI_ATOMIC_READ, NULL),
	       a, b, FETCHED);
	EQ(old, 7);
}

/* An operation is accepted, at the largest count, exactly if its query says so. */
static int query_agrees(struct rig rig, enum fi_datatype type, enum fi_op op, uint64_t form)
{
	static uint32_t in[COUNT(g_cells)], old[COUNT(g_cells)];
	struct fi_atomic_attr attr = { .count = 1 };
	int answer = fi_query_atomic(rig.domain, type, op, &attr, form);
	size_t count = 1;

	EQ(form == FI_COMPARE_ATOMIC ? fi_compare_atomicvalid(a.ep, type, op, &count) :
	   form ? fi_fetch_atomicvalid(a.ep, type, op, &count) : fi_atomicvalid(a.ep, type, op, &count),
	   answer);
	EQ(count, attr.count);
#define CALL(count) (form == FI_COMPARE_ATOMIC ?                                                 \
	fi_compare_atomic(a.ep, in, count, NULL, in, NULL, old, NULL, AT, type, op, NULL) : form ? \
	fi_fetch_atomic(a.ep, in, count, NULL, old, NULL, AT, type, op, NULL) :                    \
	fi_atomic(a.ep, in, count, NULL, AT, type, op, NULL))
	if (answer) {
		EQ(answer, -FI_EOPNOTSUPP);
		EQ(CALL(1), answer);
		return 0;
	}
	TRUE(count * attr.size <= sizeof(in));
	FINISH(CALL(count), a, b, form ? FETCHED : WROTE);
	EQ(CALL(count + 1), -FI_EMSGSIZE);
	return 1;
}

static void queries(struct rig rig)
{
	const uint64_t forms[] = { 0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC };
	/* 8 integer types with all operations, 2 real ones with no bitwise ones, 1 with no order. */
	const int offered[] = { 8 * 11 + 2 * 8 + 6, 8 * 12 + 2 * 9 + 7, 8 * 7 + 2 * 6 + 2 };

	for (size_t i = 0; i < COUNT(forms); i++) {
		int found = 0;

		for (int type = 0; type < 20; type++)
			for (int op = 0; op < 22; op++)
				found += query_agrees(rig, type, op, forms[i]);
		EQ(found, offered[i]);
	}
	OK(fi_query_atomic(rig.domain, FI_UINT64, FI_SUM, NULL, 0));
	EQ(fi_query_atomic(rig.domain, FI_UINT64, FI_SUM, NULL, forms[1] | forms[2]), -FI_EBADFLAGS);
	EQ(fi_query_atomic(rig.domain, FI_UINT64, FI_SUM, NULL, FI_TAGGED), -FI_EINVAL);
}

static void bad_arguments(void)
{
	uint32_t one = 1, old[2];
	struct fi_ioc in = { &one, 1 }, olds = { old, 2 };

	CRASHES_STOCK(EQ(fi_atomic(a.ep, &one, SIZE_MAX / 2, NULL, AT, FI_UINT32, FI_SUM, NULL), -FI_EMSGSIZE));
	EQ(fi_fetch_atomic(a.ep, &one, 1, NULL, NULL, NULL, AT, FI_UINT32, FI_SUM, NULL), -FI_EINVAL);
	EQ(fi_fetch_atomicv(a.ep, &in, NULL, 1, &olds, NO_DESCS, 1, AT, FI_UINT32, FI_SUM, NULL), -FI_EINVAL);
	CRASHES_STOCK(EQ(fi_atomicmsg(a.ep, NULL, 0), -FI_EINVAL));
	CRASHES_STOCK(EQ(fi_atomicvalid(a.ep, FI_UINT32, FI_SUM, NULL), -FI_EINVAL));
}

static void out_of_bounds(void)
{
	uint32_t one = 1, old[1];

	POST(fi_fetch_atomic(a.ep, &one, 1, NULL, old, NULL, b.addr, w.addr + sizeof(g_cells), w.key,
			     FI_UINT32, FI_SUM, CONTEXT(1)), a.tx, b.rx);
	TRUE(next_error(a.tx, b.rx).op_context == CONTEXT(1));
}

int main(void)
{
	struct rig rig = rig_open_at(API, FI_ATOMIC, FI_THREAD_DOMAIN);

	a = node_open(rig), b = node_open(rig);
	w = window_open(rig, g_cells, sizeof(g_cells), REMOTE);
	PART(every_call());
	PART(read_needs_no_operand());
	PART(queries(rig));
	PART(bad_arguments());
	PART(out_of_bounds());
	node_close(a), node_close(b);
	window_close(w);
	rig_close(rig);
	return 0;
}

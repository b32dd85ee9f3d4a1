/* Descriptors that libefa would never write, and what only the newest adapters have. */

#include "rig.h"


#include <stdatomic.h>

static struct end a, b;
static struct efadv_wq_attr sq, rq;

/* Offsets in a WQE. The buffer descriptors are a length, a key and an address. */
enum { CTRL1 = 2, CTRL2 = 3, LENGTH = 6, CTRL3 = 14, RESERVED = 20, REQ_ID_EX = 26, BUFFER = 32 };

static void ring_doorbell(struct efadv_wq_attr *queue, uint32_t count)
{
	atomic_store((_Atomic uint32_t *)queue->doorbell, count);
}

/* The status in the ring's CQE at `index`, or -1. libefa would take it for a request of its own. */
static int status_at(int index)
{
	struct efadv_cq_attr cq;
	quiesce();
	CHECK(!efadv_query_cq(ibv_cq_ex_to_cq(a.cq), &cq, sizeof(cq)));
	uint8_t *cqe = cq.buffer + index * cq.entry_size;
	return cqe[3] & 1 ? cqe[2] : -1;
}

/* Lets libefa post one good request, and returns the next WQE: a copy that is not announced yet. */
static uint8_t *second_wqe(enum op op)
{
	open_pair(&a, &b, (struct shape){ 0 });
	CHECK(!efadv_query_qp_wqs(a.qp, &sq, &rq, sizeof(sq)));
	CHECK(!post(&b, 1, part(&b, 0, 64)) && !post(&b, 2, part(&b, 0, 64)) && !outcome(&a, op, part(&a, 0, 8)));
	return memcpy(sq.buffer + sq.entry_size, sq.buffer, sq.entry_size);
}

/* The status of a request of which some bits were flipped. */
static int flipped(enum op op, int at, uint8_t bits)
{
	second_wqe(op)[at] ^= bits;
	ring_doorbell(&sq, 2);
	return status_at(1);
}

static void a_malformed_wqe_fails_its_queue_pair(void)
{
	struct { int at; uint8_t bits; const char *why; } *mistake, mistakes[] = {
		{ CTRL2, 1, "phase bit" }, { CTRL1, 0x80, "meta_desc" }, { CTRL2, 4, "first or last" },
		{ CTRL2, 8, "first or last" }, { CTRL1, 0x40, "reserved" }, { CTRL2, 2, "reserved" },
		{ CTRL3, 2, "reserved" }, { RESERVED, 1, "reserved" }, { REQ_ID_EX, 1, "16 bits" },
		{ BUFFER + 7, 1, "24 bits" }, { 0 },
	};
	overhear();
	CHECK(!flipped(SEND, CTRL3, 1) && !heard("fails"));
	for (mistake = mistakes; mistake->why; mistake++) {
		CHECK(flipped(SEND, mistake->at, mistake->bits) == QP_ERROR && heard(mistake->why));
		CHECK(next(&b).id == 1 && outcome(&b, WRITE, part(&b, 0, 8)) == NO_QP);
	}
}

static void a_bad_operation_or_length_fails_alone(void)
{
	CHECK(flipped(SEND, CTRL1, 3) == UNSUPPORTED);
	CHECK(flipped(READ, CTRL1, 0x10) == UNSUPPORTED);
	CHECK(flipped(WRITE, CTRL1, 0x20) == UNSUPPORTED);
	CHECK(flipped(SEND, LENGTH, 2) == LOCAL_LENGTH);
	CHECK(flipped(WRITE, LENGTH, 1) == LOCAL_LENGTH);
	CHECK(flipped(WRITE, BUFFER, 1) == LOCAL_LENGTH);
	CHECK(!outcome(&b, WRITE, part(&b, 0, 8)));

	uint8_t *wqe = second_wqe(SEND);
	wqe[CTRL1] |= 0x20;
	wqe[LENGTH] = 33;
	ring_doorbell(&sq, 2);
	CHECK(status_at(1) == LOCAL_LENGTH);
}

static void a_request_may_ask_for_no_completion(void)
{
	second_wqe(SEND)[CTRL2] ^= 0x10;
	ring_doorbell(&sq, 2);
	CHECK(next(&b).id == 1 && next(&b).id == 2 && status_at(1) == -1);
}

static void the_depth_of_a_send_queue_is_checked(void)
{
	overhear();
	open_pair(&a, &b, (struct shape){ .patient = true });
	CHECK(!efadv_query_qp_wqs(a.qp, &sq, &rq, sizeof(sq)) && sq.num_entries == DEPTH);
	for (int i = 0; i < DEPTH; i++)
		CHECK(!ring(&a, SEND, i, part(&a, 0, 8)));
	CHECK(is_quiet(&a));
	sq.buffer[CTRL2] ^= 1;
	ring_doorbell(&sq, DEPTH + 1);
	CHECK(status_at(0) == QP_ERROR && heard("more requests are outstanding") && status_at(DEPTH) == FLUSHED);
}

static void a_malformed_receive_fails_its_queue_pair(void)
{
	enum { FLAGS = 15, RESERVED_BIT = 1, FIRST = 0x40, LAST = 0x80 };
	overhear();
	for (int *bit = (int[]){ RESERVED_BIT, FIRST, LAST, 0 }; *bit; bit++) {
		open_pair(&a, &b, (struct shape){ 0 });
		CHECK(!efadv_query_qp_wqs(b.qp, &sq, &rq, sizeof(sq)) && !post(&b, 1, part(&b, 0, 8)));
		rq.buffer[FLAGS] ^= *bit;
		CHECK(outcome(&a, SEND, part(&a, 0, 8)) == BAD_STATUS && next(&b).error == QP_ERROR);
		CHECK(heard("fails on a receive") && outcome(&a, SEND, part(&a, 0, 8)) == NO_QP);
	}
}

static void a_wide_wqe_holds_a_write_and_a_long_id(void)
{
	char data[80] = { 1, [79] = 2 };
	setenv("EFA_EMU_PROFILE", "p6", 1);
	a = open_end((struct shape){ 0 });
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = ibv_cq_ex_to_cq(a.cq), .recv_cq = ibv_cq_ex_to_cq(a.cq), .cap = { 16, 16, 1, 1, 80 },
		.qp_type = IBV_QPT_DRIVER, .sq_sig_all = 1, .pd = a.pd, .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
	};
	struct efadv_qp_init_attr efa = { .flags = EFADV_QP_FLAGS_INLINE_WRITE };
	CHECK(a.qp = efadv_create_qp_ex(a.context, &attr, &efa, sizeof(efa)));
	bring_up(&a, (struct shape){ 0 }, QKEY);
	aim(&a, a.self);
	ibv_wr_start(a.qpx);
	a.qpx->wr_id = 0x0123456789abcdef;
	ibv_wr_rdma_write(a.qpx, a.self.rkey, a.self.buffer);
	ibv_wr_set_inline_data(a.qpx, data, sizeof(data));
	ibv_wr_set_ud_addr(a.qpx, a.ah, a.self.qpn, QKEY);
	CHECK(!ibv_wr_complete(a.qpx) && next(&a).id == 0x0123456789abcdef && !memcmp(a.buffer, data, 80));
}

static struct ibv_comp_cntr *counter(struct end *end, uint32_t ops)
{
	struct ibv_comp_cntr *cntr = ibv_create_comp_cntr(end->context, &(struct ibv_comp_cntr_init_attr){ 0 });
	CHECK(cntr && !ibv_qp_attach_comp_cntr(end->qp, cntr, &(struct ibv_qp_attach_comp_cntr_attr){ .op_mask = ops }));
	return cntr;
}

static bool counts(struct ibv_comp_cntr *cntr, uint64_t successes, uint64_t errors)
{
	uint64_t found[2];
	CHECK(!ibv_read_comp_cntr(cntr, found) && !ibv_read_err_comp_cntr(cntr, found + 1));
	return found[0] == successes && found[1] == errors;
}

static void counters_count_their_own_operations(void)
{
	struct ibv_comp_cntr *cntrs[6];
	setenv("EFA_EMU_PROFILE", "p6", 1);
	a = open_end((struct shape){ 0 });
	CHECK(a.qp = new_qp(&a, (struct shape){ 0 }));
	for (int op = 0; op < 6; op++)
		cntrs[op] = counter(&a, 1 << op);
	struct ibv_qp_attach_comp_cntr_attr again = { .op_mask = IBV_QP_ATTACH_COMP_CNTR_OP_SEND };
	CHECK(ibv_qp_attach_comp_cntr(a.qp, cntrs[1], &again) == EBUSY);
	bring_up(&a, (struct shape){ 0 }, QKEY);
	aim(&a, a.self);
	CHECK(ibv_qp_attach_comp_cntr(a.qp, cntrs[1], &again) == EINVAL);
	CHECK(outcome(&a, SEND, part(&a, 0, 8)) == RNR);
	for (int i = 0; i < 5; i++)
		CHECK(!outcome(&a, i < 2 ? READ : WRITE, part(&a, 0, 8)));
	CHECK(!post(&a, 1, part(&a, 0, 8)) && !ring(&a, SEND, 1, part(&a, 8, 8)) && !next(&a).error && !next(&a).error);
	CHECK(counts(cntrs[0], 1, 1) && counts(cntrs[1], 1, 0) && counts(cntrs[2], 2, 0));
	CHECK(counts(cntrs[3], 2, 0) && counts(cntrs[4], 3, 0) && counts(cntrs[5], 3, 0));
	CHECK(!ibv_set_comp_cntr(cntrs[0], 40) && !ibv_inc_err_comp_cntr(cntrs[0], 4) && counts(cntrs[0], 40, 5));
	CHECK(ibv_destroy_comp_cntr(cntrs[0]) == EBUSY && !ibv_destroy_qp(a.qp) && !ibv_destroy_comp_cntr(cntrs[0]));
}

int main(void)
{
	RUN(a_malformed_wqe_fails_its_queue_pair);
	RUN(a_bad_operation_or_length_fails_alone);
	RUN(a_request_may_ask_for_no_completion);
	RUN(the_depth_of_a_send_queue_is_checked);
	RUN(a_malformed_receive_fails_its_queue_pair);
	RUN(a_wide_wqe_holds_a_write_and_a_long_id);
	RUN(counters_count_their_own_operations);
}


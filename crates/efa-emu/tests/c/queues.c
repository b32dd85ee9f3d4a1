/* Queues, packets and addresses, within one process. */

#include "rig.h"

static struct end a, b;

static void a_packet_is_gathered_and_scattered(void)
{
	open_pair(&a, &b, (struct shape){ 0 });
	for (int i = 0; i < SIZE; i++)
		a.buffer[i] = i % 251 + 1;
	for (uint32_t len = 0; len <= MTU; len += len < 600 ? 1 : 347) {
		struct ibv_sge from[] = { part(&a, 0, len / 2), part(&a, len / 2, len - len / 2) };
		struct ibv_sge to[] = { part(&b, 0, len / 3), part(&b, MTU, MTU) };
		struct ibv_recv_wr wr = { .wr_id = len, .sg_list = to, .num_sge = 2 }, *bad;
		memset(b.buffer, 0, 2 * MTU);
		CHECK(!ibv_post_recv(b.qp, &wr, &bad));
		ibv_wr_start(a.qpx);
		ibv_wr_send(a.qpx);
		ibv_wr_set_sge_list(a.qpx, 2, from);
		ibv_wr_set_ud_addr(a.qpx, a.ah, b.self.qpn, QKEY);
		CHECK(!ibv_wr_complete(a.qpx) && !next(&a).error);
		struct completion got = next(&b);
		CHECK(got.id == len && got.len == len && got.opcode == IBV_WC_RECV && !got.flags);
		CHECK(!memcmp(b.buffer, a.buffer, len / 3) && !b.buffer[len / 3]);
		CHECK(!memcmp(b.buffer + MTU, a.buffer + len / 3, len - len / 3));
		CHECK(!b.buffer[MTU + len - len / 3]);
	}
}

static void inline_data_is_taken_at_once_and_bounded(void)
{
	open_pair(&a, &b, (struct shape){ 0 });
	CHECK(!post(&b, 1, part(&b, 0, 64)));
	for (int len = 33; len >= 32; len--) {
		char text[33] = "taken when it is set";
		ibv_wr_start(a.qpx);
		ibv_wr_send(a.qpx);
		ibv_wr_set_inline_data(a.qpx, text, len);
		ibv_wr_set_ud_addr(a.qpx, a.ah, b.self.qpn, QKEY);
		text[0] = 0;
		CHECK(ibv_wr_complete(a.qpx) == (len == 33 ? EINVAL : 0));
	}
	CHECK(next(&b).len == 32 && !strcmp(b.buffer, "taken when it is set"));
}

static void a_slot_is_freed_when_its_completion_is_polled(void)
{
	open_pair(&a, &b, (struct shape){ 0 });
	for (int i = 0; i < DEPTH; i++)
		CHECK(!post(&b, i, part(&b, 0, 8)) && !ring(&a, SEND, i, part(&a, 0, 8)));
	CHECK(ring(&a, SEND, 0, part(&a, 0, 8)) == ENOMEM && post(&b, 0, part(&b, 0, 8)) == ENOMEM);
	CHECK(!next(&a).error && !next(&b).error);
	CHECK(!post(&b, 0, part(&b, 0, 8)) && !ring(&a, SEND, 0, part(&a, 0, 8)));
	CHECK(ring(&a, SEND, 0, part(&a, 0, 8)) == ENOMEM && post(&b, 0, part(&b, 0, 8)) == ENOMEM);
	FAILS(new_qp(&a, (struct shape){ .depth = 4097 }), EINVAL);
}

static void a_batch_waits_for_the_doorbell_and_fails_whole(void)
{
	open_pair(&a, &b, (struct shape){ 0 });
	CHECK(!post(&b, 1, part(&b, 0, 8)));
	ibv_wr_start(a.qpx);
	add(&a, SEND, 1, part(&a, 0, 8));
	ibv_wr_abort(a.qpx);

	ibv_wr_start(a.qpx);
	for (int i = 0; i <= DEPTH; i++)
		add(&a, SEND, 2, part(&a, 0, 8));
	CHECK(ibv_wr_complete(a.qpx) == ENOMEM);

	ibv_wr_start(a.qpx);
	add(&a, SEND, 3, part(&a, 0, 8));
	add(&a, READ, 3, part(&a, 0, 8));
	ibv_wr_set_sge_list(a.qpx, 2, (struct ibv_sge[]){ part(&a, 0, 8), part(&a, 8, 8) });
	CHECK(ibv_wr_complete(a.qpx) == EINVAL);

	ibv_wr_start(a.qpx);
	add(&a, SEND, 4, part(&a, 0, 8));
	CHECK(is_quiet(&a) && is_quiet(&b));
	CHECK(!ibv_wr_complete(a.qpx) && next(&a).id == 4);
	struct completion got = next(&b);
	CHECK(got.imm == 4 && got.flags == IBV_WC_WITH_IMM && is_quiet(&a));
}

static void without_a_receive_a_send_fails_or_waits(void)
{
	open_pair(&a, &b, (struct shape){ 0 });
	CHECK(outcome(&a, SEND, part(&a, 0, 8)) == RNR);
	CHECK(!post(&b, 1, part(&b, 0, 8)) && is_quiet(&b));
	CHECK(!outcome(&a, SEND, part(&a, 0, 8)) && next(&b).id == 1);

	open_pair(&a, &b, (struct shape){ .patient = true });
	CHECK(!ring(&a, SEND, 5, part(&a, 0, 8)) && !usleep(50000) && is_quiet(&a));
	CHECK(!outcome(&a, READ, part(&a, 0, 8)));
	/* The message arrives although the sender makes no further call. */
	CHECK(!post(&b, 1, part(&b, 0, 8)) && next(&b).imm == 5 && next(&a).id == 5);
}

static void lengths_are_checked(void)
{
	open_pair(&a, &b, (struct shape){ 0 });
	CHECK(!post(&b, 1, part(&b, 0, 8)));
	CHECK(outcome(&a, SEND, part(&a, 0, MTU + 1)) == LOCAL_LENGTH && is_quiet(&b));
	CHECK(outcome(&a, SEND, part(&a, 0, 9)) == REMOTE_LENGTH && next(&b).error == LOCAL_LENGTH);
}

static void an_unknown_sender_shows_its_gid(void)
{
	setenv("EFA_EMU_ADAPTERS", "2", 1);
	a = open_end((struct shape){ .adapter = 1 });
	b = open_end((struct shape){ 0 });
	aim(&a, b.self);
	aim(&b, b.self);
	CHECK(!post(&b, 1, part(&b, 0, 8)) && !outcome(&a, SEND, part(&a, 0, 8)));
	aim(&b, a.self);
	struct completion got = next(&b);
	CHECK(got.slid == 0xffff && !got.sgid_result && !memcmp(&got.sgid, &a.self.gid, 16));

	struct efadv_ah_attr ah, again;
	CHECK(!efadv_query_ah(b.ah, &ah, sizeof(ah)));
	struct ibv_ah *twin = new_ah(&b, a.self.gid);
	CHECK(!efadv_query_ah(twin, &again, sizeof(again)) && ah.ahn == again.ahn && !ibv_destroy_ah(twin));
	CHECK(!post(&b, 1, part(&b, 0, 8)) && !outcome(&a, SEND, part(&a, 0, 8)));
	got = next(&b);
	CHECK(got.slid == ah.ahn && got.sgid_result == -ENOENT && got.src_qp == a.self.qpn);
}

static void addresses_are_checked(void)
{
	open_pair(&a, &b, (struct shape){ 0 });
	struct ibv_ah *own = a.ah;
	union ibv_gid gid = { .raw = { 0xfe, 0x80, [8] = 1 } };
	a.peer.qkey++;
	CHECK(outcome(&a, SEND, part(&a, 0, 8)) == NO_QP);
	a.peer = b.self;
	a.peer.qpn = 200;
	CHECK(outcome(&a, SEND, part(&a, 0, 8)) == NO_QP);
	a.ah = b.ah;
	CHECK(outcome(&a, SEND, part(&a, 0, 8)) == BAD_AH);
	CHECK((a.ah = new_ah(&a, gid)) && outcome(&a, SEND, part(&a, 0, 8)) == UNREACHABLE);
	FAILS(new_ah(&a, (union ibv_gid){ 0 }), EINVAL);

	for (int count = 3; count < 1024; count++) {
		gid.global.interface_id++;
		CHECK(new_ah(&a, gid));
	}
	gid.global.interface_id++;
	FAILS(new_ah(&a, gid), ENOMEM);
	CHECK(!ibv_destroy_ah(own) && new_ah(&a, gid));
}

static void a_qpn_is_reused_with_another_qkey(void)
{
	open_pair(&a, &b, (struct shape){ 0 });
	CHECK(!post(&b, 1, part(&b, 0, 8)) && !outcome(&a, SEND, part(&a, 0, 8)));
	CHECK(next(&b).id == 1 && !ibv_destroy_qp(b.qp) && outcome(&a, SEND, part(&a, 0, 8)) == NO_QP);
	start_qp(&b, (struct shape){ 0 }, QKEY + 1);
	
	CHECK(b.self.qpn == a.peer.qpn && !post(&b, 2, part(&b, 0, 8)));
	CHECK(outcome(&a, SEND, part(&a, 0, 8)) == NO_QP);
	a.peer = b.self;
	CHECK(!outcome(&a, SEND, part(&a, 0, 8)) && next(&b).id == 2);
}

static void ud_has_a_header_and_drops_in_silence(void)
{
	open_pair(&a, &b, (struct shape){ .ud = true });
	strcpy(a.buffer, "payload");
	CHECK(!outcome(&a, SEND, part(&a, 0, 8)) && !post(&b, 1, part(&b, 0, 48)));
	a.peer.qkey++;
	CHECK(!outcome(&a, SEND, part(&a, 0, 8)) && is_quiet(&b));

	struct ibv_sge sge = part(&a, 0, 8);
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .wr.ud = { a.ah, b.self.qpn, QKEY },
	};
	struct ibv_wc wc[2];
	CHECK(!ibv_post_send(a.qp, &wr, &bad) && !next(&a).error);
	CHECK(ibv_poll_cq(ibv_cq_ex_to_cq(b.cq), 2, wc) == 1 && wc->wr_id == 1 && !wc->status);
	CHECK(wc->byte_len == 48 && !strcmp(b.buffer + 40, "payload"));
	a.peer.qkey--;
	CHECK(!post(&b, 1, part(&b, 0, 47)) && !outcome(&a, SEND, sge) && next(&b).error == LOCAL_LENGTH);
}



static void a_full_completion_queue_is_overwritten(void)
{
	open_pair(&a, &b, (struct shape){ .cqe = 4 });
	for (int i = 0; i < 4; i++)
		CHECK(!ring(&a, READ, i, part(&a, 0, 8)));
	CHECK(next(&a).id == 0 && !ring(&a, READ, 4, part(&a, 0, 8)) && !ring(&a, READ, 5, part(&a, 0, 8)));
	/* The CQE that would be next now has the other phase. */
	CHECK(is_quiet(&a));
}

static void states_are_kept_and_an_error_state_flushes(void)
{
	open_pair(&a, &b, (struct shape){ .patient = true });
	CHECK(!post(&a, 1, part(&a, 0, 8)) && !ring(&a, SEND, 2, part(&a, 0, 8)));
	CHECK(!ibv_modify_qp(a.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE));
	CHECK(next(&a).error == FLUSHED && next(&a).error == FLUSHED && is_quiet(&a));
	CHECK(ring(&a, SEND, 2, part(&a, 0, 8)) == EINVAL && outcome(&b, SEND, part(&b, 0, 8)) == NO_QP);

	CHECK((a.qp = new_qp(&a, (struct shape){ 0 })) && post(&a, 1, part(&a, 0, 8)) == EINVAL);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTS, .port_num = 1, .qkey = 1u << 31 };
	CHECK(ibv_modify_qp(a.qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN) == EINVAL);
	attr.qp_state = IBV_QPS_INIT;
	CHECK(ibv_modify_qp(a.qp, &attr, IBV_QP_STATE) == EINVAL);
	CHECK(ibv_modify_qp(a.qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY) == EPERM);
}

static void an_armed_queue_raises_one_event(void)
{
	open_pair(&a, &b, (struct shape){ .channel = true });
	for (int i = 0; i < 3; i++)
		CHECK(!post(&b, i, part(&b, 0, 8)));
	CHECK(!ring(&a, SEND, 0, part(&a, 0, 8)) && !is_readable(&a, 0) && !is_readable(&b, 0));
	CHECK(!next(&a).error && !next(&b).error);
	CHECK(!ibv_req_notify_cq(ibv_cq_ex_to_cq(a.cq), 0) && !ibv_req_notify_cq(ibv_cq_ex_to_cq(b.cq), 0));
	CHECK(!is_readable(&a, 0) && !is_readable(&b, 0));
	CHECK(!ring(&a, SEND, 1, part(&a, 0, 8)) && !ring(&a, SEND, 2, part(&a, 0, 8)));
	take_event(&a);
	take_event(&b);
	CHECK(!is_readable(&a, 0) && !is_readable(&b, 0));

	/* An unread CQE raises an event at once, which destroying its queue takes back. */
	CHECK(!ibv_req_notify_cq(ibv_cq_ex_to_cq(a.cq), 0) && is_readable(&a, 0));
	CHECK(!ibv_destroy_qp(a.qp) && !ibv_destroy_cq(ibv_cq_ex_to_cq(a.cq)) && !is_readable(&a, 0));
}

static void what_is_in_use_cannot_be_destroyed(void)
{
	a = open_end((struct shape){ .channel = true });
	CHECK(ibv_destroy_cq(ibv_cq_ex_to_cq(a.cq)) == EBUSY);
	CHECK(!ibv_destroy_qp(a.qp) && ibv_dealloc_pd(a.pd) == EBUSY);
	CHECK(!ibv_dereg_mr(a.mr) && !ibv_dealloc_pd(a.pd) && !ibv_destroy_cq(ibv_cq_ex_to_cq(a.cq)));
	CHECK(!ibv_destroy_comp_channel(a.channel) && !ibv_close_device(a.context));
}

static void a_closed_context_leaves_nothing(void)
{
	open_pair(&a, &b, (struct shape){ 0 });
	CHECK(!ibv_close_device(b.context) && outcome(&a, READ, part(&a, 0, 8)) == NO_QP);
}

static void a_waiting_send_is_aborted_with_its_target(void)
{
	open_pair(&a, &b, (struct shape){ .patient = true });
	CHECK(!ring(&a, SEND, 1, part(&a, 0, 8)) && is_quiet(&a) && !ibv_destroy_qp(b.qp));
	start_qp(&b, (struct shape){ 0 }, QKEY);
	CHECK(!post(&b, 1, part(&b, 0, 8)) && next(&a).error == ABORTED && is_quiet(&b));
}

int main(void)
{
	RUN(a_packet_is_gathered_and_scattered);
	RUN(inline_data_is_taken_at_once_and_bounded);
	RUN(a_slot_is_freed_when_its_completion_is_polled);
	RUN(a_batch_waits_for_the_doorbell_and_fails_whole);
	RUN(without_a_receive_a_send_fails_or_waits);
	RUN(lengths_are_checked);
	RUN(an_unknown_sender_shows_its_gid);
	RUN(addresses_are_checked);
	RUN(a_qpn_is_reused_with_another_qkey);
	RUN(ud_has_a_header_and_drops_in_silence);
	RUN(a_full_completion_queue_is_overwritten);
	RUN(states_are_kept_and_an_error_state_flushes);
	RUN(an_armed_queue_raises_one_event);
	RUN(what_is_in_use_cannot_be_destroyed);
	RUN(a_closed_context_leaves_nothing);
	RUN(a_waiting_send_is_aborted_with_its_target);
}

/* NCCL's plug-in with the protocol SENDRECV: tagged messages, and a read of its own memory as a flush. */

#include "nccl.h"

enum { WINDOW = 4, SLOT = MAX_LEN + PAGE, TAG = 1, FLUSH_LEN = 4 };

static struct rail g_rail;
static struct memory g_out, g_in, g_host;
static struct region g_out_mr, g_in_mr, g_host_mr;

/* A connection begins with an untagged message of host memory. */
static void connect_to_peer(void)
{
	struct op send = { 0 }, recv = { 0 };

	START(fi_recv(g_rail.ep, g_host.at + KIB, KIB, g_host_mr.desc, FI_ADDR_UNSPEC, &recv));
	fill(g_host, 0, 600, 0);
	START(fi_send(g_rail.ep, g_host.at, 600, g_host_mr.desc, g_rail.peer, &send));
	ENDS(&send, FI_SEND);
	ENDS(&recv, FI_RECV);
	TRUE(take(g_host, KIB, 600, 0));
}

static void flush(size_t offset)
{
	struct op read = { 0 };

	memset(g_host.view, 0, FLUSH_LEN);
	START(fi_read(g_rail.ep, g_host.at, FLUSH_LEN, g_host_mr.desc, g_rail.self, (uintptr_t)g_in.at + offset,
		      g_in_mr.key, &read));
	ENDS(&read, FI_READ);
	OK(memcmp(g_host.view, g_in.view + offset, FLUSH_LEN));
}

static void recvs_start(struct op *recvs)
{
	EACH(i, WINDOW)
		START(fi_trecv(g_rail.ep, g_in.at + i * SLOT, MAX_LEN, g_in_mr.desc, FI_ADDR_UNSPEC, TAG, 0, &recvs[i]));
}

static void transfer(size_t len, bool is_expected)
{
	struct op sends[WINDOW] = { 0 }, recvs[WINDOW] = { 0 };

	if (is_expected)
		recvs_start(recvs);
	barrier(progress);
	EACH(i, WINDOW) {
		fill(g_out, i * SLOT, len, len + i);
		START(fi_tsend(g_rail.ep, g_out.at + i * SLOT, len, g_out_mr.desc, g_rail.peer, TAG, &sends[i]));
	}
	if (!is_expected) {
		/* This goes after them, so they have come when it has. */
		connect_to_peer();
		recvs_start(recvs);
	}
	EACH(i, WINDOW) {
		ENDS(&sends[i], FI_SEND);
		ENDS(&recvs[i], FI_RECV);
		EQ(recvs[i].entry.len, len);
		flush(i * SLOT);
		TRUE(take(g_in, i * SLOT, len, len + i));
	}
}

static void traffic(void)
{
	static const size_t lens[] = { 0, 1, 128, 4 * KIB, 9000, 64 * KIB + 1, 512 * KIB, MAX_LEN };

	connect_to_peer();
	EACH(i, COUNT(lens))
		transfer(lens[i], true), transfer(lens[i], false);
}

static void replay(void)
{
	struct fi_info *hints = hints_of(FI_TAGGED | FI_MSG | FI_RMA | FI_READ | FI_HMEM | BOTH_COMMS,
					 FI_CONTEXT | FI_CONTEXT2, GPU_MR_MODE | FI_MR_ENDPOINT, FI_THREAD_SAFE);
	const uint64_t access = FI_SEND | FI_RECV | FI_REMOTE_READ;
	struct rig rig;

	hints->domain_attr->mr_key_size = 2;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	rig = domain_open(offers_for(g_cuda->exports_dmabuf ? FI_VERSION(1, 20) : FI_VERSION(1, 18), hints, "efa"));
	g_rail = nccl_rail_open(rig, polled_cq_open(rig, FI_CQ_FORMAT_TAGGED, CQ_SIZE), false);
	g_host_mr = region_open(rig, g_host = host_alloc(PAGE), FI_SEND | FI_RECV | FI_READ, BY_ADDRESS);
	g_out_mr = region_open(rig, g_out = gpu_alloc(WINDOW * SLOT), access, BY_DMABUF);
	g_in_mr = region_open(rig, g_in = gpu_alloc(WINDOW * SLOT), access, BY_DMABUF);
	WITHOUT_CUDA_CALLS(traffic());
	region_close(g_in_mr), region_close(g_out_mr), region_close(g_host_mr);
	rail_close(g_rail), domain_close(rig);
}

int main(int argc, char **argv)
{
	return replay_run(argc, argv, replay);
}

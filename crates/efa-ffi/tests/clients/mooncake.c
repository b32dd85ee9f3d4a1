/*
 * Mooncake's transport `efa` (3b5a59413) with GPU memory: plain writes and reads, and no message. The
 * target hears of a write by other means, once it has completed. It permits CUDA calls, but the
 * adapter needs none.
 */

#include "replay.h"

enum { SLICES = 32, STRIDE = 68 * KIB };

static struct rail g_rail;
static struct memory g_out, g_in;
static struct region g_out_mr, g_in_mr;

static void write_and_read(size_t len)
{
	struct op ops[SLICES] = { 0 };

	EACH(i, SLICES) {
		fill(g_out, i * STRIDE, len, len + i);
		START(fi_write(g_rail.ep, g_out.at + i * STRIDE, len, g_out_mr.desc, g_rail.peer,
			       g_in_mr.peer_addr + i * STRIDE, g_in_mr.peer_key, &ops[i]));
	}
	EACH(i, SLICES)
		ENDS(&ops[i], FI_WRITE);
	barrier(progress);
	EACH(i, SLICES) {
		TRUE(take(g_in, i * STRIDE, len, len + i));
		START(fi_read(g_rail.ep, g_in.at + i * STRIDE, len, g_in_mr.desc, g_rail.peer,
			      g_out_mr.peer_addr + i * STRIDE, g_out_mr.peer_key, &ops[i]));
	}
	EACH(i, SLICES) {
		ENDS(&ops[i], FI_READ);
		TRUE(take(g_in, i * STRIDE, len, len + i));
	}
	barrier(progress);
}

static void traffic(void)
{
	write_and_read(64 * KIB), write_and_read(1), write_and_read(PAGE);
}

static void replay(void)
{
	struct fi_info *hints = hints_of(FI_MSG | FI_RMA | RMA_ACCESS | FI_HMEM, FI_CONTEXT, GPU_MR_MODE, FI_THREAD_SAFE);
	struct rig rig;

	/* It finds the adapters through libibverbs, and derives the domains' names from theirs. */
	hints->fabric_attr->prov_name = strdup("efa"), hints->domain_attr->name = strdup("efa_0-rdm");
	rig = domain_open(offers_for(FI_VERSION(1, 18), hints, "efa"));
	OK(fi_av_open(rig.domain, &(struct fi_av_attr){ .type = FI_AV_TABLE, .count = 65536 }, &g_rail.av, NULL));
	g_rail.cq = polled_cq_open(rig, FI_CQ_FORMAT_DATA, 4096);
	OK(fi_endpoint(rig.domain, rig.info, &g_rail.ep, NULL));
	OK(fi_ep_bind(g_rail.ep, &g_rail.av->fid, 0));
	OK(fi_ep_bind(g_rail.ep, &g_rail.cq->fid, FI_TRANSMIT));
	OK(fi_ep_bind(g_rail.ep, &g_rail.cq->fid, FI_RECV));
	OK(fi_enable(g_rail.ep));
	g_out_mr = region_open(rig, g_out = gpu_alloc(SLICES * STRIDE), RMA_ACCESS, BY_ADDRESS);
	g_in_mr = region_open(rig, g_in = gpu_alloc(SLICES * STRIDE), RMA_ACCESS, BY_ADDRESS);
	rail_join(&g_rail);
	WITHOUT_CUDA_CALLS(traffic());
	OK(fi_av_remove(g_rail.av, &g_rail.peer, 1, 0));
	rail_close(g_rail);
	region_close(g_in_mr), region_close(g_out_mr), domain_close(rig);
}

int main(int argc, char **argv)
{
	return replay_run(argc, argv, replay);
}

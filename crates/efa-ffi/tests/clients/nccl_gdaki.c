/*
 * NCCL's plug-in with GDAKI: kernels write WQEs themselves, and watch hardware counters in their own
 * memory. conda's C provider is built without such counters.
 */

#include "nccl.h"
#include "../emulated/gpu.h"

enum { SLOT = 64 * KIB };

static struct fi_efa_ops_gda *g_ops;

struct counter { struct fid_cntr *cntr; struct memory memory; };

static struct counter counter_open(struct rig rig)
{
	struct counter counter = { .memory = gpu_alloc(PAGE) };
	struct fi_efa_comp_cntr_init_attr attr = {
		.flags = FI_EFA_COMP_CNTR_INIT_WITH_COMP_EXTERNAL_MEM,
		.comp_cntr_ext_mem = { .type = FI_EFA_MEMORY_LOCATION_DMABUF, .dmabuf.fd = counter.memory.fd },
	};

	if (!is_stock())
		OK(g_ops->cntr_open_ext(rig.domain, &(struct fi_cntr_attr){ .events = FI_CNTR_EVENTS_COMP }, &counter.cntr,
					NULL, &attr));
	return counter;
}

static void counter_close(struct counter counter, uint64_t count)
{
	if (!counter.cntr)
		return;
	WAIT(*(volatile uint64_t *)counter.memory.view == count, nap);
	OK(fi_close(&counter.cntr->fid));
}

static struct rail rail_open(struct rig rig, struct counter writes, struct counter signals)
{
	struct fi_info *hints = hints_of(FI_MSG | FI_RMA | FI_HMEM, FI_CONTEXT2, GPU_MR_MODE, FI_THREAD_SAFE);
	struct rail rail;

	hints->addr_format = FI_ADDR_EFA;
	hints->domain_attr->control_progress = hints->domain_attr->data_progress = FI_PROGRESS_AUTO;
	hints->fabric_attr->prov_name = strdup(rig.info->fabric_attr->prov_name);
	hints->fabric_attr->name = strdup(rig.info->fabric_attr->name);
	hints->domain_attr->name = strdup(rig.info->domain_attr->name);
	rig.info = offers_for(FI_VERSION(1, 18), hints, "efa-direct");
	TRUE(!rig.info->next);
	OK(fi_cq_open(rig.domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_DATA, .size = CQ_SIZE }, &rail.cq, NULL));
	OK(fi_av_open(rig.domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &rail.av, NULL));
	rail_bind(&rail, rig);
	if (writes.cntr) {
		OK(fi_ep_bind(rail.ep, &writes.cntr->fid, FI_WRITE));
		OK(fi_ep_bind(rail.ep, &signals.cntr->fid, FI_REMOTE_WRITE));
	}
	OK(fi_enable(rail.ep));
	rail_join(&rail);
	return rail;
}

static void put(struct gpu *gpu, struct target peer, struct range from, struct region to, size_t offset)
{
	struct range remote = { from.len, to.peer_key, to.peer_addr + offset };

	post(gpu, peer, 0, (struct send_wqe){ .op = OP_WRITE, .count = 1, .ranges = { remote, from } });
	doorbell(&gpu->sq);
	complete(gpu, 1, gpu, 0);
	OK(gpu->sent->status);
}

static void replay(void)
{
	struct memory out = gpu_alloc(SLOT), values = gpu_alloc(PAGE), in = gpu_alloc(2 * SLOT), scratch = host_alloc(PAGE);
	struct region out_mr, values_mr, in_mr, scratch_mr;
	struct counter writes, signals;
	struct cq_ring ring = { 0 };
	struct gpu gpu = { .tx = &ring, .rx = &ring };
	struct target peer;
	struct rail rail;
	struct rig rig;

	rdma_domains_open(&rig, 1);
	OK(fi_open_ops(&rig.domain->fid, FI_EFA_GDA_OPS, 0, (void **)&g_ops, NULL));
	writes = counter_open(rig), signals = counter_open(rig);
	rail = rail_open(rig, writes, signals);
	OK(g_ops->query_qp_wqs(rail.ep, &gpu.sq.attr, &gpu.rq.attr));
	OK(g_ops->query_cq(rail.cq, &ring.attr));
	TRUE(ring.attr.num_entries >= CQ_SIZE);
	OK(g_ops->query_addr(rail.ep, rail.self, &gpu.self.ahn, &gpu.self.qpn, &gpu.self.qkey));
	OK(g_ops->query_addr(rail.ep, rail.peer, &peer.ahn, &peer.qpn, &peer.qkey));
	scratch_mr = region_open(rig, scratch, FI_WRITE | FI_REMOTE_WRITE, BY_ADDRESS);
	values_mr = region_open(rig, values, FI_WRITE, BY_DMABUF);
	out_mr = region_open(rig, out, RMA_ACCESS, BY_DMABUF);
	in_mr = region_open(rig, in, RMA_ACCESS, BY_DMABUF);

	fill(out, 0, SLOT - 1, 1), fill(values, 0, 8, 2), fill(scratch, 0, 4, 3);
	put(&gpu, peer, (struct range){ SLOT - 1, g_ops->get_mr_lkey(out_mr.mr), (uintptr_t)out.at }, in_mr, 0);
	/* For its own buffers the plug-in takes `fi_mr_key` for the local key too. */
	put(&gpu, peer, (struct range){ 8, values_mr.key, (uintptr_t)values.at }, in_mr, SLOT);
	put(&gpu, peer, (struct range){ 4, scratch_mr.key, (uintptr_t)scratch.at }, scratch_mr, KIB);
	barrier(nap);
	TRUE(take(in, 0, SLOT - 1, 1) && take(in, SLOT, 8, 2) && take(scratch, KIB, 4, 3));

	rail_close(rail);
	counter_close(writes, 3), counter_close(signals, 3);
	region_close(in_mr), region_close(out_mr), region_close(values_mr), region_close(scratch_mr);
	domain_close(rig);
}

int main(int argc, char **argv)
{
	return replay_run(argc, argv, replay);
}

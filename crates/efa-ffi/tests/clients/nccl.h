/* How NCCL's plug-in (aws-ofi-nccl 2daf7d30) finds its rails and opens an endpoint on each. */

#pragma once

#include "replay.h"

enum { CQ_SIZE = 12288, EAGER_LEN = 8192, RAILS = 2 };

/* The version is the plug-in's if it has dmabufs and was built for libfabric 2.5 or later. */
static inline uint32_t rdma_api(void)
{
	return g_cuda->exports_dmabuf ? FI_VERSION(2, 5) : FI_VERSION(1, 18);
}

static inline struct fi_info *rdma_hints(uint64_t more_caps, uint64_t more_mode, int more_mr_mode)
{
	struct fi_info *hints = hints_of(FI_MSG | FI_RMA | FI_HMEM | BOTH_COMMS | more_caps,
					 FI_CONTEXT | FI_CONTEXT2 | more_mode, GPU_MR_MODE | more_mr_mode,
					 FI_THREAD_COMPLETION);

	hints->domain_attr->mr_key_size = 2, hints->domain_attr->cq_data_size = 4;
	return hints;
}

/* The rails of the protocol RDMA, which groups them by their places on PCI. */
static inline void rdma_domains_open(struct rig *rigs, size_t count)
{
	struct fi_info *info = offers_for(rdma_api(), rdma_hints(0, 0, FI_MR_ENDPOINT), "efa-direct");

	EACH(i, count) {
		TRUE(info && !strcmp(info->fabric_attr->name, "efa-direct"));
		EQ(info->nic->bus_attr->bus_type, FI_BUS_PCI);
		EQ(info->domain_attr->data_progress, FI_PROGRESS_AUTO);
		rigs[i] = domain_open(fi_dupinfo(info));
		info = info->next;
	}
}

static inline struct rail nccl_rail_open(struct rig rig, struct fid_cq *cq, bool is_rdma)
{
	struct rail rail = { .cq = cq };
	size_t len = sizeof(bool), longest = EAGER_LEN;
	bool is_emulated;

	OK(fi_av_open(rig.domain, &(struct fi_av_attr){ 0 }, &rail.av, NULL));
	rail_bind(&rail, rig);
	OK(set_flag(rail.ep, FI_OPT_SHARED_MEMORY_PERMITTED, false));
	forbid_cuda_calls(rail.ep);
	if (is_rdma) {
		OK(fi_getopt(&rail.ep->fid, FI_OPT_ENDPOINT, FI_OPT_EFA_EMULATED_WRITE, &is_emulated, &len));
		TRUE(len == sizeof(bool) && !is_emulated);
	}
	/* Where these are refused, NCCL does without its protocols of low latency. On p5en it does not ask. */
	if (!is_rdma)
		EQ(set_flag(rail.ep, FI_OPT_EFA_SENDRECV_IN_ORDER_ALIGNED_128_BYTES, true), -FI_EOPNOTSUPP);
	else if (strcmp(rig.info->nic->device_attr->device_id, "0xefa2"))
		OK(set_flag(rail.ep, FI_OPT_EFA_WRITE_IN_ORDER_ALIGNED_128_BYTES, true));
	if (is_rdma)
		OK(fi_setopt(&rail.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MAX_MSG_SIZE, &longest, sizeof(longest)));
	OK(fi_enable(rail.ep));
	rail_join(&rail);
	return rail;
}

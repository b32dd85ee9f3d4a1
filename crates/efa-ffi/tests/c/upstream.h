/*
 * What a program that was written for the C provider sees. Its header comes only with builds of
 * libfabric that have that provider, so elsewhere this declares as much of it as the tests use.
 */

#pragma once

#if __has_include(<rdma/fi_ext_efa.h>)
#include <rdma/fi_ext_efa.h>
#endif

#include <stdbool.h>

#include <rdma/fi_domain.h>

#ifndef FI_EFA_FEATURE_OPS
#define FI_EFA_FEATURE_OPS "efa feature ops"
struct fi_efa_feature_ops { bool (*query)(const char *); };
#endif

#ifndef FI_EFA_DOMAIN_OPS
#define FI_EFA_DOMAIN_OPS "efa domain ops"
enum { FI_EFA_MR_ATTR_RECV_IC_ID = 1, FI_EFA_MR_ATTR_RDMA_READ_IC_ID = 2, FI_EFA_MR_ATTR_RDMA_RECV_IC_ID = 4 };
struct fi_efa_mr_attr { uint16_t ic_id_validity, recv_ic_id, rdma_read_ic_id, rdma_recv_ic_id; };
struct fi_efa_ops_domain { int (*query_mr)(struct fid_mr *, struct fi_efa_mr_attr *); };
#endif

#ifndef FI_EFA_GDA_OPS
#define FI_EFA_GDA_OPS "efa gda ops"
enum { FI_EFA_CQ_INIT_FLAGS_EXT_MEM_DMABUF = 1 };
#define HAS_WQ_CAPS
enum { FI_EFA_WQ_CAPS_64_BIT_REQ_ID = 1 };
struct fi_efa_wq_attr { uint8_t *buffer; uint32_t entry_size, num_entries, *doorbell, max_batch; uint16_t caps; };
struct fi_efa_cq_attr { uint8_t *buffer; uint32_t entry_size, num_entries; };
struct fi_efa_cq_init_attr {
	uint64_t flags;
	struct { uint8_t *buffer; uint64_t length, offset; uint32_t fd; } ext_mem_dmabuf;
};
enum { FI_EFA_MEMORY_LOCATION_VA, FI_EFA_MEMORY_LOCATION_DMABUF };
enum { FI_EFA_COMP_CNTR_INIT_WITH_COMP_EXTERNAL_MEM = 1, FI_EFA_COMP_CNTR_INIT_WITH_ERR_EXTERNAL_MEM = 2 };
struct fi_efa_memory_location {
	uint8_t *ptr;
	struct { uint64_t offset; int32_t fd; uint32_t reserved; } dmabuf;
	uint8_t type, reserved[7];
};
struct fi_efa_comp_cntr_init_attr {
	uint64_t comp_mask;
	uint32_t flags, reserved;
	struct fi_efa_memory_location comp_cntr_ext_mem, err_cntr_ext_mem;
};
struct fi_efa_ops_gda {
	int (*query_addr)(struct fid_ep *, fi_addr_t, uint16_t *, uint16_t *, uint32_t *);
	int (*query_qp_wqs)(struct fid_ep *, struct fi_efa_wq_attr *, struct fi_efa_wq_attr *);
	int (*query_cq)(struct fid_cq *, struct fi_efa_cq_attr *);
	int (*cq_open_ext)(struct fid_domain *, struct fi_cq_attr *, struct fi_efa_cq_init_attr *,
			   struct fid_cq **, void *);
	uint64_t (*get_mr_lkey)(struct fid_mr *);
	int (*cntr_open_ext)(struct fid_domain *, struct fi_cntr_attr *, struct fid_cntr **, void *,
			     struct fi_efa_comp_cntr_init_attr *);
};
#endif

#ifndef FI_EFA_WR_HIGH_PPS
#define FI_EFA_WR_HIGH_PPS (1ULL << 60)
#endif

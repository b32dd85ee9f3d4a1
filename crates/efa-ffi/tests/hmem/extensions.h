/* The extensions that take device memory. */

#pragma once

#include "memory.h"

#include "../c/group.h"

/* `has_dmabuf` says whether the adapter reaches the GPUs. The numbers are the emulator's. */
static inline void interconnects(bool has_dmabuf)
{
	struct fi_efa_mr_attr attr;

	OK(fi_domain_efa_query_mr(g_rig.domain, g_in[1].mr, &attr));
	if (!has_dmabuf) {
		EQ(attr.ic_id_validity, 0);
		return;
	}
	EQ(attr.ic_id_validity,
	   FI_EFA_MR_ATTR_RECV_IC_ID | FI_EFA_MR_ATTR_RDMA_READ_IC_ID | FI_EFA_MR_ATTR_RDMA_RECV_IC_ID);
	TRUE(attr.recv_ic_id == 1 && attr.rdma_read_ic_id == 2 && attr.rdma_recv_ic_id == 3);
}

/* From one GPU to the other, on four rails. */
static inline void rail_groups(void)
{
	struct buffer *from = &g_out[1], *to = &g_in[1];
	const uint32_t pages[] = { 2, 0, 1 };
	struct fi_efa_transfer counted;
	struct group here, there;

	group_open(g_rig, &here, from->at, LEN, FI_HMEM_CUDA), group_open(g_rig, &there, to->at, LEN, FI_HMEM_CUDA);
	group_meet(&here, &there), group_meet(&there, &here);
	prepare(from, to, LEN);
	TRANSFER(fi_rails_efa_write(here.rails, &here.transfer, 0, 0, LEN), here, there, FI_RMA | FI_WRITE);
	ARRIVED(from, to, LEN);
	prepare(from, to, LEN);
	TRANSFER(fi_rails_efa_read(there.rails, &there.transfer, 0, 0, LEN), there, here, FI_RMA | FI_READ);
	ARRIVED(from, to, LEN);
	prepare(from, to, 3 * 4096);
	counted = here.transfer, counted.flags = FI_REMOTE_CQ_DATA, counted.data = 42;
	OK(fi_rails_efa_expect(there.rails, 42, 1, NULL));
	OK(fi_rails_efa_write_pages(here.rails, &counted, 4096, pages, pages, COUNT(pages)));
	EQ(group_next(&there, &here).data, 42);
	ARRIVED(from, to, 3 * 4096);
	OK(group_next(&here, &there).err);
	prepare(from, to, 100);
	OK(fi_rails_efa_recv(there.rails, to->at, 100, there.mr, FI_ADDR_UNSPEC, 0, 0, NULL));
	TRANSFER(fi_rails_efa_send(here.rails, from->at, 100, here.mr, here.transfer.peer, 0, NULL),
		 here, there, FI_TAGGED | FI_SEND);
	EQ(group_next(&there, &here).len, 100);
	ARRIVED(from, to, 100);
	group_close(&here), group_close(&there);
}

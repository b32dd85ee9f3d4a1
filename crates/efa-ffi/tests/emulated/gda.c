/* "efa gda ops" gives the numbers that libibverbs gave the provider, and refuses what needs rings. */

#define _GNU_SOURCE
#include <dlfcn.h>

#include <infiniband/verbs.h>

#include "../c/window.h"

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static struct ibv_ah *g_last_ah;
static struct ibv_mr *g_last_mr;

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	return g_last_ah = REAL(ibv_create_ah)(pd, attr);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *at, size_t len, uint64_t iova, unsigned access)
{
	return g_last_mr = REAL(ibv_reg_mr_iova2)(pd, at, len, iova, access);
}

static void query_addr(struct rig rig, struct fi_efa_ops_gda *ops, struct node node)
{
	struct { uint8_t gid[16]; uint16_t qpn, pad; uint32_t qkey; uint64_t reserved; } name;
	struct rig other = rig_open(FI_THREAD_SAFE);
	struct node rdm = node_open(other), idle = node_bind(rig, NULL);
	size_t len = sizeof(name);
	uint16_t ahn, qpn;
	uint32_t qkey;
	fi_addr_t peer;

	OK(fi_getname(&node.ep->fid, &name, &len));
	for (int host = 1; host < 4; host++) {
		name.gid[13] = host, name.qpn = 100 + host, name.qkey = 0x10000 + host;
		EQ(fi_av_insert(rig.av, &name, 1, &peer, 0, NULL), 1);
		OK(ops->query_addr(node.ep, peer, &ahn, &qpn, &qkey));
		/* The emulator keeps a handle's number there. */
		TRUE(ahn == g_last_ah->handle && qpn == name.qpn && qkey == name.qkey);
	}
	EQ(ops->query_addr(node.ep, peer + 1, &ahn, &qpn, &qkey), -FI_EINVAL);
	EQ(ops->query_addr(node.ep, peer, NULL, &qpn, &qkey), -FI_EINVAL);
	EQ(ops->query_addr(NULL, peer, &ahn, &qpn, &qkey), -FI_EINVAL);
	EQ(ops->query_addr(rdm.ep, rdm.addr, &ahn, &qpn, &qkey), -FI_EINVAL);
	EQ(ops->query_addr(idle.ep, peer, &ahn, &qpn, &qkey), -FI_EOPBADSTATE);
	node_close(idle), node_close(rdm);
	rig_close(other);
}

int main(void)
{
	static char memory[64];
	struct rig rig = rig_of("efa-direct", FI_EP_RDM, FI_THREAD_SAFE);
	struct node node = node_open(rig);
	struct window window = window_open(rig, memory, sizeof(memory), FI_SEND);
	struct fi_efa_ops_gda *ops;
	struct fid_cq *cq = NULL;
	struct fid_cntr *cntr = NULL;
	void *attr = memory;

	OK(fi_open_ops(&rig.domain->fid, FI_EFA_GDA_OPS, 0, (void **)&ops, NULL));
	EQ(ops->get_mr_lkey(window.mr), g_last_mr->lkey);
	EQ(ops->get_mr_lkey(NULL), FI_KEY_NOTAVAIL);
	query_addr(rig, ops, node);

	EQ(ops->query_qp_wqs(node.ep, attr, attr), -FI_EOPNOTSUPP);
	EQ(ops->query_cq(node.tx, attr), -FI_EOPNOTSUPP);
	EQ(ops->cq_open_ext(rig.domain, attr, attr, &cq, NULL), -FI_EOPNOTSUPP);
	EQ(ops->cntr_open_ext(rig.domain, attr, &cntr, NULL, attr), -FI_EOPNOTSUPP);
	TRUE(!cq && !cntr);
	window_close(window), node_close(node);
	rig_close(rig);
	return 0;
}

/* The C provider's three tables, as a program that was built against its header uses them. */

#include "window.h"

static char g_memory[4096];

#define OPEN(object, name, ops) fi_open_ops(&(object)->fid, name, 0, (void **)&(ops), NULL)

static void features(struct rig rig, bool is_direct)
{
	struct fi_efa_feature_ops *ops;

	OK(OPEN(rig.fabric, FI_EFA_FEATURE_OPS, ops));
	TRUE(ops->query("efa-rs") && !ops->query("no such feature") && !ops->query(NULL));
	/* It turns on the eager messages of NCCL's plug-in, which go wrong under manual progress. */
	EQ(ops->query("mixed_hmem_iov"), is_direct);
	EQ(OPEN(rig.fabric, FI_EFA_GDA_OPS, ops), -FI_EINVAL);
	CRASHES_STOCK(EQ(OPEN(rig.fabric, NULL, ops), -FI_EINVAL));
	EQ(OPEN(rig.domain, FI_EFA_FEATURE_OPS, ops), -FI_EINVAL);
}

/* hmem/extensions.h has the memory for which there are some. */
static void query_mr(struct rig rig, size_t len)
{
	struct window window = window_open(rig, g_memory, len, REMOTE);
	struct fi_efa_ops_domain *ops;
	struct fi_efa_mr_attr attr;

	OK(OPEN(rig.domain, FI_EFA_DOMAIN_OPS, ops));
	CRASHES_STOCK(EQ(ops->query_mr(NULL, &attr), -FI_EINVAL));
	CRASHES_STOCK(EQ(ops->query_mr((struct fid_mr *)rig.av, &attr), -FI_EINVAL));
	CRASHES_STOCK(EQ(ops->query_mr(window.mr, NULL), -FI_EINVAL));
	memset(&attr, 0xff, sizeof(attr));
	OK(ops->query_mr(window.mr, &attr));
	OK(attr.ic_id_validity | attr.recv_ic_id | attr.rdma_read_ic_id | attr.rdma_recv_ic_id);
	window_close(window);
}

static void empty_region(struct rig rig)
{
	query_mr(rig, 0);
}

/* emulated/gda.c has the rest. */
static void gda_is_for_adapters(struct rig rig, bool is_direct)
{
	struct fi_efa_ops_gda *ops;

	EQ(OPEN(rig.domain, FI_EFA_GDA_OPS, ops), is_direct && is_adapter(rig) ? 0 : -FI_EOPNOTSUPP);
}

int main(void)
{
	for (int is_direct = 0; is_direct < 2; is_direct++) {
		struct rig rig = rig_of(is_direct ? "efa-direct" : "efa", FI_EP_RDM, FI_THREAD_SAFE);

		PART(features(rig, is_direct));
		PART(query_mr(rig, sizeof(g_memory)));
		PART(empty_region(rig));
		PART(gda_is_for_adapters(rig, is_direct));
		rig_close(rig);
	}
	return 0;
}

/* fi_getopt and fi_setopt, and FI_RM_DISABLED. */

#include "rig.h"

static struct fid_ep *g_ep;

#define SET(name, type, value) fi_setopt(&g_ep->fid, FI_OPT_ENDPOINT, name, &(type){ value }, sizeof(type))
#define GET(name, type) ({                                                   \
	type value_ = 0;                                                      \
	size_t len_ = sizeof(type);                                           \
	OK(fi_getopt(&g_ep->fid, FI_OPT_ENDPOINT, name, &value_, &len_));     \
	EQ(len_, sizeof(type));                                               \
	value_;                                                               \
})
#define KEPT(name, type, value) do { OK(SET(name, type, value)); EQ(GET(name, type), value); } while (0)

static void sizes(struct rig rig)
{
	size_t inject = rig.info->tx_attr->inject_size;

	for (int name = FI_OPT_MAX_MSG_SIZE; name <= FI_OPT_INJECT_ATOMIC_SIZE; name++) {
		if (name >= FI_OPT_INJECT_MSG_SIZE) {
			EQ(GET(name, size_t), inject);
			EQ(SET(name, size_t, inject + 1), -FI_EINVAL);
		}
		KEPT(name, size_t, 100);
	}
	KEPT(FI_OPT_MIN_MULTI_RECV, size_t, 64);
	KEPT(FI_OPT_FI_HMEM_P2P, int, FI_HMEM_P2P_PREFERRED);
	EQ(SET(FI_OPT_CUDA_API_PERMITTED, bool, false), -FI_EINVAL);
	KEPT(FI_OPT_EFA_HOMOGENEOUS_PEERS, bool, true);
}

static void before_enabling(struct rig rig, uint32_t api)
{
	bool has_rdma = !GET(FI_OPT_EFA_EMULATED_READ, bool);

	TRUE(is_adapter(rig) || !has_rdma);
	TRUE(GET(FI_OPT_EFA_EMULATED_ATOMICS, bool));
	EQ(SET(FI_OPT_EFA_EMULATED_WRITE, bool, true), -FI_ENOPROTOOPT);
	if (api < FI_VERSION(1, 18)) {
		EQ(SET(FI_OPT_EFA_USE_DEVICE_RDMA, bool, false), -FI_ENOPROTOOPT);
	} else {
		EQ(SET(FI_OPT_EFA_USE_DEVICE_RDMA, bool, true), has_rdma ? 0 : -FI_EOPNOTSUPP);
		setenv("FI_EFA_USE_DEVICE_RDMA", "1", 1);
		EQ(SET(FI_OPT_EFA_USE_DEVICE_RDMA, bool, false), -FI_EINVAL);
		unsetenv("FI_EFA_USE_DEVICE_RDMA");
		OK(SET(FI_OPT_EFA_USE_DEVICE_RDMA, bool, false));
		TRUE(GET(FI_OPT_EFA_EMULATED_READ, bool) && GET(FI_OPT_EFA_EMULATED_WRITE, bool));
	}
	KEPT(FI_OPT_TX_SIZE, size_t, 16);
	KEPT(FI_OPT_EFA_RNR_RETRY, size_t, 0);
	KEPT(FI_OPT_SHARED_MEMORY_PERMITTED, bool, false);
	KEPT(FI_OPT_EFA_USE_UNSOLICITED_WRITE_RECV, bool, false);
	OK(SET(FI_OPT_EFA_WRITE_IN_ORDER_ALIGNED_128_BYTES, bool, false));
	EQ(SET(FI_OPT_EFA_WRITE_IN_ORDER_ALIGNED_128_BYTES, bool, true), -FI_EOPNOTSUPP);
	EQ(SET(FI_OPT_EFA_SENDRECV_IN_ORDER_ALIGNED_128_BYTES, bool, true), -FI_EOPNOTSUPP);
}

static void bad_arguments(void)
{
	size_t value, len = 1;

	EQ(SET(FI_OPT_RX_SIZE, size_t, 0), -FI_EINVAL);
	EQ(SET(FI_OPT_EFA_RNR_RETRY, size_t, 8), -FI_EINVAL);
	EQ(SET(FI_OPT_SHARED_MEMORY_PERMITTED, size_t, 0), -FI_EINVAL);
	EQ(SET(FI_OPT_CM_DATA_SIZE, size_t, 0), -FI_ENOPROTOOPT);
	EQ(fi_setopt(&g_ep->fid, FI_OPT_ENDPOINT, FI_OPT_TX_SIZE, NULL, 8), -FI_EINVAL);
	EQ(fi_getopt(&g_ep->fid, FI_OPT_ENDPOINT, FI_OPT_TX_SIZE, &value, &len), -FI_ETOOSMALL);
	EQ(fi_getopt(&g_ep->fid, 1, FI_OPT_TX_SIZE, &value, &len), -FI_ENOPROTOOPT);
}

static void all_options(uint32_t api)
{
	struct rig rig = rig_open_at(api, FI_MSG, FI_THREAD_DOMAIN);
	struct node node = node_bind(rig, cq_open(rig, FI_CQ_FORMAT_TAGGED));

	g_ep = node.ep;
	bad_arguments();
	before_enabling(rig, api);
	node_enable(rig, &node);
	sizes(rig);
	OK(SET(FI_OPT_SHARED_MEMORY_PERMITTED, bool, false));
	EQ(SET(FI_OPT_SHARED_MEMORY_PERMITTED, bool, true), -FI_EOPBADSTATE);
	EQ(SET(FI_OPT_EFA_RNR_RETRY, size_t, 1), -FI_EINVAL);
	node_close(node);
	rig_close(rig);
}

/* A peer that never reads its queue runs out of receives. Only an adapter says so. */
static void receiver_not_ready(void)
{
	struct fi_info *hints = hints_for(FI_MSG | FI_REMOTE_COMM);
	struct fi_cq_tagged_entry entry;
	struct node a, b;
	struct rig rig;
	ssize_t rc;

	hints->domain_attr->resource_mgmt = FI_RM_DISABLED;
	rig = rig_open_for(API, hints);
	EQ(rig.info->domain_attr->resource_mgmt, FI_RM_DISABLED);
	a = node_bind(rig, cq_open(rig, FI_CQ_FORMAT_TAGGED)), b = node_open(rig);
	g_ep = a.ep;
	TRUE(!GET(FI_OPT_SHARED_MEMORY_PERMITTED, bool));
	OK(SET(FI_OPT_EFA_RNR_RETRY, size_t, 0));
	node_enable(rig, &a);
	if (is_adapter(rig)) {
		do
			POST(fi_send(a.ep, "x", 1, NULL, b.addr, NULL), a.tx, NULL);
		while ((rc = await(a.tx, NULL, &entry, NULL)) == 1);
		EQ(next_error(a.tx, NULL).err, FI_ENORX);
	}
	node_close(a), node_close(b);
	rig_close(rig);
}

int main(void)
{
	unsetenv("FI_EFA_USE_DEVICE_RDMA");
	PART(all_options(API));
	PART(all_options(fi_version()));
	PART(receiver_not_ready());
	return 0;
}

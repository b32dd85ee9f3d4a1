/* How each kind of accelerator memory is registered, and which options that allows. It needs an adapter with RDMA. */

#include "memory.h"

#include "../c/transcript.h"

#define CAPS (FI_MSG | FI_RMA)
#define SET(ep, name, type, value) fi_setopt(&(ep)->fid, FI_OPT_ENDPOINT, name, &(type){ value }, sizeof(type))
/* Runs a part in a process of its own, since runtimes are loaded once and some answers are kept. */
#define APART(body) do { if (is_chosen(#body)) transcript(body); } while (0)

static struct standin *g_runtime;
static int g_iface;

/* `words` are those of EFA_TEST_STANDIN. Only this runtime has an accelerator. */
static void load(int iface, const char *words)
{
	const char *name = iface == FI_HMEM_CUDA ? "libcuda.so.1" : iface == FI_HMEM_ROCR ? "libhsa-runtime64.so.1" : "libnrt.so.1";

	if (iface != FI_HMEM_CUDA)
		setenv("CUDA_VISIBLE_DEVICES", "", 1);
	setenv("EFA_TEST_STANDIN", words, 1), g_iface = iface;
	TRUE(g_runtime = dlsym(dlopen(name, RTLD_NOW), "g_standin"));
}

static void start(const char *fabric)
{
	g_rig = rig_open_for(FI_VERSION(1, 20), hmem_hints(CAPS, fabric));
	a = node_open(g_rig), b = node_open(g_rig);
}

/* It starts within a page, and in the second page of a GPU. */
static struct buffer allocate(void)
{
	struct buffer it = { .is_gpu = true };

	it.at = g_runtime->alloc(ALLOCATED, 0, &it.view, &it.fd) + 70000, it.view += 70000;
	return it;
}

static struct buffer region(uint64_t access)
{
	struct buffer it = allocate();

	OK(try_register(it.at, LEN, g_iface, access, &it.mr));
	note_keys(&it);
	return it;
}

static struct buffer host_region(void)
{
	struct buffer it = { 0 };

	buffer_open(&it, -1, ALL_ACCESS);
	return it;
}

static bool is_staged(struct buffer it) { return it.key >> 32; }

/* With remote access alone, as NIXL registers, the adapter moves every byte. */
static void adapter_moves_all(void)
{
	struct buffer from = region(REMOTE), to = region(REMOTE);
	long calls = g_runtime->calls;

	TRUE(!is_staged(from) && !is_staged(to));
	write_and_read(&from, &to, LEN);
	message(&from, &to, LEN, 0, true);
	EQ(g_runtime->calls, calls);
	OK(fi_close(&from.mr->fid) || fi_close(&to.mr->fid));
}

static void each_path(const char *variable)
{
	struct buffer it = allocate();

	start("efa");
	g_runtime->exports_dmabuf = true;
	adapter_moves_all();
	setenv(variable, " Off", 1);
	if (g_iface == FI_HMEM_NEURON)
		EQ(try_register(it.at, LEN, g_iface, REMOTE, &it.mr), -FI_EOPNOTSUPP);
	else
		TRUE(is_staged(region(REMOTE)));
	unsetenv(variable);
	g_runtime->exports_dmabuf = false, g_runtime->has_peer_memory = true;
	adapter_moves_all();
	g_runtime->has_peer_memory = false;
}

static void staged_transfers(void)
{
	struct buffer from = region(ALL_ACCESS), to = region(ALL_ACCESS), host = host_region();

	TRUE(is_staged(from) && is_staged(to));
	message(&from, &to, 100, 0, true), message(&from, &to, LEN, 0, true), write_and_read(&from, &to, LEN);
	EQ(try_register(host.at, 8, g_iface, FI_RECV, &host.mr), -FI_EINVAL);
}

static void cuda(void)
{
	setenv("FI_LOG_LEVEL", "warn", 1);
	load(FI_HMEM_CUDA, ""), each_path("FI_HMEM_CUDA_USE_DMABUF"), staged_transfers();
}

static void staging_is_logged_once(void)
{
	const char *log = transcript(cuda);

	EQ(occurrences(log, "CUDA memory is staged"), 1);
	TRUE(strstr(log, "no dmabuf (FI_HMEM_CUDA_USE_DMABUF is off) and no peer memory ("));
}

static void rocr(void)
{
	load(FI_HMEM_ROCR, "rocr"), each_path("FI_HMEM_ROCR_USE_DMABUF"), staged_transfers();
	long allocations = g_runtime->allocations;
	struct fid_ep *ep = node_bind(g_rig, NULL).ep;

	EQ(SET(ep, FI_OPT_CUDA_API_PERMITTED, bool, false), -FI_EINVAL);
	EQ(SET(ep, FI_OPT_FI_HMEM_P2P, int, FI_HMEM_P2P_REQUIRED), -FI_EOPNOTSUPP);
	g_runtime->exports_dmabuf = true;
	OK(SET(ep, FI_OPT_FI_HMEM_P2P, int, FI_HMEM_P2P_REQUIRED));
	EQ(g_runtime->allocations, allocations);
}

static void neuron(void)
{
	load(FI_HMEM_NEURON, "neuron"), each_path("FI_HMEM_NEURON_USE_DMABUF");
	struct fid_ep *ep = node_bind(g_rig, NULL).ep;
	struct fid_mr *none;

	EQ(SET(ep, FI_OPT_FI_HMEM_P2P, int, FI_HMEM_P2P_DISABLED), -FI_EOPNOTSUPP);
	OK(SET(ep, FI_OPT_FI_HMEM_P2P, int, FI_HMEM_P2P_REQUIRED));
	EQ(try_register(&none, 8, FI_HMEM_CUDA, FI_RECV, &none), -FI_ENOSYS);

	/* A receive with a range that is not registered is copied, which the runtime can do. An inject is not. */
	g_runtime->exports_dmabuf = true;
	start("efa-direct");
	struct buffer host = host_region(), it = region(ALL_ACCESS);
	char header[8];

	prepare(&host, &it, 108);
	OK(fi_recvv(b.ep, (struct iovec[]){ { header, 8 }, { it.at, 100 } }, (void *[]){ NULL, it.desc }, 2, FI_ADDR_UNSPEC, NULL));
	post_send(&host, 108, 0);
	EQ(next(b.rx, a.tx).len, 108);
	TRUE(!memcmp(it.view, host.view + 8, 100) && g_runtime->copies == 1);
	EQ(fi_sendmsg(a.ep, &(struct fi_msg){ &(struct iovec){ it.at, 8 }, &it.desc, 1, b.addr, NULL, 0 }, FI_INJECT), -FI_EOPNOTSUPP);
}

static void sync_memops(void)
{
	load(FI_HMEM_CUDA, "dmabuf"), start("efa");
	struct buffer plain = region(FI_RECV), vmm;

	vmm.at = g_runtime->alloc_vmm(ALLOCATED, 0, &vmm.view, &vmm.fd);
	TRUE(g_runtime->is_synced(plain.at) && !g_runtime->is_synced(vmm.at));
	OK(try_register(vmm.at, ALLOCATED, FI_HMEM_CUDA, FI_RECV, &vmm.mr));
	TRUE(g_runtime->is_synced(vmm.at) && !g_runtime->is_thread_changed());
}

static void gdrcopy(void)
{
	load(FI_HMEM_CUDA, "gdrcopy"), start("efa");
	struct buffer from = region(ALL_ACCESS), to = region(ALL_ACCESS), host = host_region(), other;
	long calls = g_runtime->calls;

	EQ(g_runtime->mappings, 2);
	message(&from, &to, 100, 0, true), write_and_read(&from, &to, 100);
	TRUE(g_runtime->calls == calls && g_runtime->gdr_copies >= 6);

	/* A descriptor outlives its mapping, whose number then goes to other memory. */
	OK(fi_close(&to.mr->fid));
	EQ(g_runtime->mappings, 1);
	for (int round = 0; round < 2; round++) {
		other = round ? region(ALL_ACCESS) : from;
		prepare(&host, &to, 100), other.view[0] = 0;
		post_recv(&to, 100), post_send(&host, 100, 0);
		EQ(next_error(b.rx, a.tx).err, FI_EIO);
		next(a.tx, b.rx);
		TRUE(!to.view[0] && !other.view[0]);
	}
	setenv("FI_HMEM_CUDA_USE_GDRCOPY", "no", 1);
	to = region(ALL_ACCESS);
	EQ(g_runtime->mappings, 2);
	message(&host, &to, 100, 0, true);
	EQ(g_runtime->copies, 1);
}

static void options_of(const char *fabric)
{
	bool is_rdm = !strcmp(fabric, "efa"), is_permitted;

	load(FI_HMEM_CUDA, ""), start(fabric);
	struct node node = node_bind(g_rig, cq_open(g_rig, FI_CQ_FORMAT_MSG));

	EQ(SET(node.ep, FI_OPT_CUDA_API_PERMITTED, bool, false), -FI_EOPNOTSUPP);
	EQ(SET(node.ep, FI_OPT_FI_HMEM_P2P, int, FI_HMEM_P2P_REQUIRED), -FI_EOPNOTSUPP);
	g_runtime->has_peer_memory = true;
	EQ(SET(node.ep, FI_OPT_FI_HMEM_P2P, int, FI_HMEM_P2P_DISABLED), is_rdm ? 0 : -FI_EOPNOTSUPP);
	EQ(SET(node.ep, FI_OPT_CUDA_API_PERMITTED, bool, false), is_rdm ? -FI_EOPNOTSUPP : 0);
	OK(SET(node.ep, FI_OPT_FI_HMEM_P2P, int, FI_HMEM_P2P_REQUIRED));
	OK(SET(node.ep, FI_OPT_CUDA_API_PERMITTED, bool, false));
	EQ(SET(node.ep, FI_OPT_FI_HMEM_P2P, int, FI_HMEM_P2P_DISABLED), -FI_EOPNOTSUPP);
	OK(fi_getopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_CUDA_API_PERMITTED, &is_permitted, &(size_t){ 1 }));
	TRUE(!is_permitted && !g_runtime->allocations && !g_runtime->is_thread_changed());
	node_enable(g_rig, &node);
	EQ(SET(node.ep, FI_OPT_CUDA_API_PERMITTED, bool, true), -FI_EOPBADSTATE);
}

static void options(void) { options_of("efa"); }
static void direct_options(void) { options_of("efa-direct"); }

/* Returns how many of the provider's entries have FI_HMEM when there are no hints. */
static int offers(void)
{
	struct fi_info *all;
	int count = 0;

	OK(fi_getinfo(API, NULL, NULL, 0, NULL, &all));
	for (struct fi_info *it = all; it; it = it->next) {
		bool has_hmem = it->caps & it->tx_attr->caps & it->rx_attr->caps & FI_HMEM;

		if (strcmp(it->fabric_attr->prov_name, "efa"))
			continue;
		EQ(!!(it->domain_attr->mr_mode & FI_MR_HMEM), has_hmem);
		TRUE(!has_hmem || it->ep_attr->type == FI_EP_RDM);
		count += has_hmem;
	}
	fi_freeinfo(all);
	return count;
}

static void no_hints(void)
{
	load(FI_HMEM_NEURON, "neuron");
	TRUE(offers() >= 2);
	setenv("FI_HMEM", "system;cuda", 1);
	EQ(offers(), 0);
	setenv("FI_HMEM", "system; NEURON", 1);
	TRUE(offers() >= 2);
}

static void careless_attributes(void)
{
	load(FI_HMEM_CUDA, "dmabuf");
	g_rig = rig_open_at(API, CAPS, FI_THREAD_SAFE), a = node_open(g_rig), b = node_open(g_rig);
	struct buffer gpu = region(ALL_ACCESS), host = { .at = calloc(1, 200) };

	/* Without FI_HMEM, the runtime decides whether `iface` is meant. */
	host.view = host.at;
	OK(try_register(host.at, 200, FI_HMEM_CUDA, FI_MSG | FI_RMA | REMOTE, &host.mr));
	note_keys(&host);
	message(&host, &gpu, 100, 0, true), write_and_read(&gpu, &host, 100);

	/* NVSHMEM's API is older than `iface`. */
	g_rig = rig_open_for(FI_VERSION(1, 5), hmem_hints(CAPS, "efa"));
	TRUE(g_runtime->is_synced(region(ALL_ACCESS).at));
}

static void dmabuf_without_address(void)
{
	load(FI_HMEM_CUDA, ""), start("efa-direct");
	struct buffer host = host_region(), it = allocate();
	struct fi_mr_dmabuf dmabuf = { it.fd, 70000, LEN, NULL };
	struct fi_mr_attr attr = { .mr_iov = (void *)&dmabuf, .iov_count = 1, .access = ALL_ACCESS };

	OK(fi_mr_regattr(g_rig.domain, &attr, FI_MR_DMABUF, &it.mr));
	it.at = (char *)70000, note_keys(&it);
	write_and_read(&host, &it, LEN), write_and_read(&it, &host, 8);
	message(&host, &it, 8, 0, true), message(&it, &host, 8, 0, true);
	EQ(fi_sendmsg(a.ep, &(struct fi_msg){ &(struct iovec){ it.at, 8 }, &it.desc, 1, b.addr, NULL, 0 }, FI_INJECT), -FI_EOPNOTSUPP);
}

int main(void)
{
	alarm(DEADLINE_S);
	PART(staging_is_logged_once());
	APART(rocr);
	APART(neuron);
	APART(sync_memops);
	APART(gdrcopy);
	APART(options);
	APART(direct_options);
	APART(no_hints);
	APART(careless_attributes);
	APART(dmabuf_without_address);
	return 0;
}

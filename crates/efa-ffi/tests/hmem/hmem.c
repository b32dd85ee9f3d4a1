/* FI_HMEM, on a stand-in driver whose memory kills the process if the CPU touches it. */

#include "extensions.h"
#include "failures.h"

#include <pthread.h>

#include "../c/transcript.h"

#define CAPS (FI_MSG | FI_RMA | FI_ATOMIC | FI_MULTI_RECV)
#define SET(name, type, value) fi_setopt(&a.ep->fid, FI_OPT_ENDPOINT, name, &(type){ value }, sizeof(type))

static const size_t g_sizes[] = { 0, 8, 5000, 60000, 200000, LEN };
/* The adapter has RDMA. */
static bool g_has_rdma;

/* Returns whether the provider satisfies `hints`, and frees them. */
static bool is_offered(struct fi_info *hints)
{
	struct fi_info *info = NULL;
	int rc = fi_getinfo(API, NULL, NULL, 0, hints, &info);
	bool has_hmem = !rc && info->caps & info->tx_attr->caps & info->rx_attr->caps & FI_HMEM;

	TRUE(!rc || rc == -FI_ENODATA);
	EQ(!rc && info->domain_attr->mr_mode & FI_MR_HMEM, has_hmem);
	fi_freeinfo(info), fi_freeinfo(hints);
	return has_hmem;
}

static void without_a_gpu(void)
{
	setenv("CUDA_VISIBLE_DEVICES", "", 1), setenv("FI_LOG_LEVEL", "info", 1);
	EQ(is_offered(hmem_hints(CAPS, "efa")), !is_adapter(rig_open(FI_THREAD_SAFE)));
}

static void offers(void)
{
	struct fi_info *hints = hmem_hints(CAPS, "efa");

	TRUE(strstr(transcript(without_a_gpu), "CUDA_ERROR_NO_DEVICE"));
	hints->caps = 0;
	TRUE(!is_offered(fi_dupinfo(hints)));
	g_rig = rig_open_for(API, hints);
	a = node_open(g_rig);
	size_t len = sizeof(bool);

	OK(fi_getopt(&a.ep->fid, FI_OPT_ENDPOINT, FI_OPT_EFA_EMULATED_READ, &g_has_rdma, &len));
	g_has_rdma = !g_has_rdma;
	node_close(a), rig_close(g_rig);
	TRUE(!dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));

	TRUE(is_offered(hmem_hints(CAPS, "efa")) && is_offered(hmem_hints(FI_MSG, "efa-direct")));
	(hints = hmem_hints(CAPS, "efa"))->domain_attr->mr_mode &= ~FI_MR_HMEM;
	TRUE(!is_offered(hints));
	find_driver();
}

static void several_ranges(size_t part)
{
	struct iovec out[3], in[2] = { { g_in[1].at, part + 5 }, { g_in[0].at, 2 * part } };
	void *out_descs[3], *in_descs[] = { g_in[1].desc, g_in[0].desc };
	char *sent = malloc(3 * part);

	prepare(&g_out[0], &g_in[0], 3 * part), prepare(&g_out[1], &g_in[1], 3 * part);
	for (size_t i = 0; i < 3; i++) {
		out[i] = (struct iovec){ g_out[i % 2].at + i * part, part }, out_descs[i] = g_out[i % 2].desc;
		memcpy(sent + i * part, g_out[i % 2].view + i * part, part);
	}
	OK(fi_recvv(b.ep, in, in_descs, 2, FI_ADDR_UNSPEC, NULL));
	POST(fi_sendv(a.ep, out, out_descs, 3, b.addr, NULL), a.tx, b.rx);
	EQ(next(b.rx, a.tx).len, 3 * part);
	next(a.tx, b.rx);
	OK(memcmp(g_in[1].view, sent, part + 5) || memcmp(g_in[0].view, sent + part + 5, 2 * part - 5));
	free(sent);
}

static void multi_receive(void)
{
	static const size_t lens[] = { 8, 60000, 100000 };
	struct fi_msg msg = { &(struct iovec){ g_in[1].at, 160008 }, &g_in[1].desc, 1, FI_ADDR_UNSPEC, NULL, 0 };

	prepare(&g_out[1], &g_in[1], 160008);
	OK(fi_recvmsg(b.ep, &msg, FI_MULTI_RECV | FI_COMPLETION));
	for (size_t i = 0, offset = 0; i < COUNT(lens); offset += lens[i++]) {
		post_send(&g_out[1], lens[i], 0);
		TRUE(next(b.rx, a.tx).buf == g_in[1].at + offset);
		next(a.tx, b.rx);
		OK(memcmp(g_in[1].view + offset, g_out[1].view, lens[i]));
	}
}

/* Operands, values to compare, results and target are all on a GPU. */
static void atomics(size_t count)
{
	struct buffer *out = &g_out[1], *in = &g_in[1];
	uint64_t *ours = (uint64_t *)out->view, *target = (uint64_t *)in->view;

	for (size_t i = 0; i < count; i++)
		ours[i] = 500 + i, ours[8 + i] = 10 + i % 2 + i, target[i] = 10 + i;
	FINISH(fi_compare_atomic(a.ep, out->at, count, out->desc, out->at + 64, out->desc, out->at + 128, out->desc,
				 b.addr, in->addr, in->key, FI_UINT64, FI_CSWAP, NULL), a, b, FI_ATOMIC | FI_READ);
	for (size_t i = 0; i < count; i++)
		TRUE(ours[16 + i] == 10 + i && target[i] == (i % 2 ? 10 + i : 500 + i));
}

static void *on_another_thread(void *nothing)
{
	message(&g_out[1], &g_in[1], 100, 0, true);
	TRUE(!g_cuda->is_thread_changed());
	return nothing;
}

/* A long transfer between GPUs makes copies only if it is staged. */
static void long_transfers(bool is_staged)
{
	long before = g_cuda->copies;

	message(&g_out[1], &g_in[1], 60000, 0, true), message(&g_out[1], &g_in[1], LEN, 0, true);
	prepare(&g_out[1], &g_in[1], LEN);
	post_write(&g_out[1], &g_in[1], LEN, FI_REMOTE_CQ_DATA);
	EQ(next(b.rx, a.tx).data, 7);
	ARRIVED(&g_out[1], &g_in[1], LEN);
	next(a.tx, b.rx);
	prepare(&g_out[1], &g_in[1], LEN);
	post_read(&g_out[1], &g_in[1], LEN);
	next(a.tx, b.rx);
	ARRIVED(&g_out[1], &g_in[1], LEN);
	EQ(g_cuda->copies > before, is_staged);
}

static void transfers(bool is_staged)
{
	pthread_t thread;

	all_open(hmem_hints(CAPS, "efa"), ALL_ACCESS);
	TRUE(g_cuda->is_synced(g_in[1].at));
	EQ(g_in[1].key >> 32 != 0, is_staged);
	EQ(g_rig.info->domain_attr->mr_key_size, 8);
	for (int pair = 1; pair < 4; pair++) {
		struct buffer *from = &g_out[pair / 2], *to = &g_in[pair % 2];

		for (size_t i = 0; i < COUNT(g_sizes); i++) {
			message(from, to, g_sizes[i], 0, true), message(from, to, g_sizes[i], 0, false);
			write_and_read(from, to, g_sizes[i]);
		}
		message(from, to, 100, FI_INJECT, true);
		prepare(from, to, 100);
		post_write(from, to, 100, FI_INJECT | FI_DELIVERY_COMPLETE);
		next(a.tx, b.rx);
		ARRIVED(from, to, 100);
	}
	several_ranges(10), several_ranges(10000), several_ranges(LEN / 3);
	multi_receive();
	atomics(1), atomics(5);
	OK(pthread_create(&thread, NULL, on_another_thread, NULL) || pthread_join(thread, NULL));
	long_transfers(is_staged);
	interconnects(!is_staged);
	rail_groups();
	failures(is_staged);
	all_close();
}

static int register_dmabuf(struct buffer *it, int fd, void *base)
{
	struct fi_mr_dmabuf dmabuf = { fd, SKEW, LEN, base };
	struct fi_mr_attr attr = { .mr_iov = (void *)&dmabuf, .iov_count = 1, .access = ALL_ACCESS, .iface = FI_HMEM_CUDA };

	return fi_mr_regattr(g_rig.domain, &attr, FI_MR_DMABUF, &it->mr);
}

/* The driver exports nothing here, so only the caller's dmabufs let the adapter in. */
static void regions_and_options(void)
{
	struct buffer *gpus[] = { &g_out[1], &g_in[1] }, none;

	all_open(hmem_hints(CAPS, "efa"), ALL_ACCESS);
	for (size_t i = 0; i < COUNT(gpus); i++) {
		OK(fi_close(&gpus[i]->mr->fid));
		OK(register_dmabuf(gpus[i], gpus[i]->fd, gpus[i]->at - SKEW));
		note_keys(gpus[i]);
	}
	message(&g_out[1], &g_in[1], 8, 0, true), linger();
	long_transfers(!g_has_rdma);
	if (!g_has_rdma)
		EQ(register_dmabuf(&none, g_in[1].fd, NULL), -FI_EOPNOTSUPP);
	if (g_has_rdma)
		EQ(register_dmabuf(&none, -1, g_in[1].at - SKEW), -FI_EBADF);
	EQ(try_register(g_in[0].at, 8, FI_HMEM_CUDA, FI_RECV, &none.mr), -FI_EINVAL);
	EQ(try_register(g_in[1].at, ALLOCATED, FI_HMEM_CUDA, FI_RECV, &none.mr), -FI_EINVAL);
	EQ(try_register(g_in[1].at, 8, FI_HMEM_NEURON, FI_RECV, &none.mr), -FI_ENOSYS);
	EQ(try_register(g_in[1].at, 8, 99, FI_RECV, &none.mr), -FI_EINVAL);

	OK(SET(FI_OPT_CUDA_API_PERMITTED, bool, true));
	EQ(SET(FI_OPT_CUDA_API_PERMITTED, bool, false), -FI_EOPBADSTATE);
	all_close();
}

static void direct(void)
{
	bool has_rma = is_offered(hmem_hints(FI_MSG | FI_RMA, "efa-direct"));
	struct fid_mr *none;

	all_open(hmem_hints(has_rma ? FI_MSG | FI_RMA : FI_MSG, "efa-direct"), ALL_ACCESS);
	for (size_t len = 8; len < 6000; len += 5000)
		message(&g_out[1], &g_in[1], len, 0, true), message(&g_out[1], &g_in[1], len, 0, false);
	several_ranges(10), several_ranges(1500);
	fail_after(0);
	if (g_has_rdma) {
		/* The adapter reads and writes the GPU's memory, so no copy can fail. */
		message(&g_out[1], &g_in[1], 8, 0, true), message(&g_out[1], &g_in[1], 5000, 0, false);
	} else {
		post_send(&g_out[1], 8, 0);
		FAILS(a, b);
		post_recv(&g_in[1], 8), post_send(&g_out[0], 8, 0);
		FAILS(b, a);
		next(a.tx, b.rx);
	}
	recover();
	if (has_rma) {
		write_and_read(&g_out[1], &g_in[1], 8), write_and_read(&g_out[1], &g_in[1], LEN);
		g_cuda->exports_dmabuf = false;
		EQ(try_register(g_in[1].at, LEN, FI_HMEM_CUDA, REMOTE, &none), -FI_EOPNOTSUPP);
	}
	all_close();
}

int main(void)
{
	alarm(DEADLINE_S);
	offers();
	regions_and_options();
	transfers(true);
	g_cuda->exports_dmabuf = true;
	if (g_has_rdma) {
		transfers(false);
		setenv("FI_HMEM_DISABLE_P2P", "1", 1);
		TRUE(!is_offered(hmem_hints(FI_MSG | FI_RMA, "efa-direct")));
		all_open(hmem_hints(CAPS, "efa"), ALL_ACCESS);
		long_transfers(true);
		all_close();
		unsetenv("FI_HMEM_DISABLE_P2P");
	}
	direct();
	return 0;
}

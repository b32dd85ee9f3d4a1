/*
 * efa-direct between two processes that forbid CUDA calls: no operation makes one.
 * The first is on emulated host 1, and the second on EFA_TEST_SECOND_HOST.
 */

#include "memory.h"

#include <sys/socket.h>
#include <sys/wait.h>

#define LONGEST (64ul << 20)
#define MAX_RANGES 4

/* The parent posts, and the child receives. `a` is this process's endpoint. */
static bool g_is_parent;
static int g_socket;
static fi_addr_t g_peer;
static struct buffer g_gpu, g_host;
static struct fi_rma_iov g_theirs;

static void swap(const void *ours, void *theirs, size_t len)
{
	EQ(write(g_socket, ours, len), len);
	EQ(recv(g_socket, theirs, len, MSG_WAITALL), len);
}

static void meet(void)
{
	char byte = 0;

	swap(&byte, &byte, 1);
}

/* Ranges with gaps between them: 'g' on the GPU, 'h' on the host, and 'u' there but with no descriptor. */
struct ranges {
	struct iovec iov[MAX_RANGES];
	void *desc[MAX_RANGES];
	char *view[MAX_RANGES];
	size_t count;
};

/* A header or a trailer beside the GPU's bytes has up to 8. */
static struct ranges ranges(const char *kinds, size_t len)
{
	struct ranges it = { .count = strlen(kinds) };

	for (size_t i = 0, offset = 0; i < it.count; offset += it.iov[i++].iov_len + 3) {
		struct buffer *memory = kinds[i] == 'g' ? &g_gpu : &g_host;
		size_t part = i == it.count - 1 ? len : kinds[i] == 'g' ? len / 2 : len < 8 ? len : 8;

		it.iov[i] = (struct iovec){ memory->at + offset, part }, it.view[i] = memory->view + offset;
		it.desc[i] = kinds[i] == 'u' ? NULL : memory->desc, len -= part;
	}
	return it;
}

/* Each call has other bytes. With `is_check`, they are compared and not stored. */
static void pattern(struct ranges *it, unsigned round, bool is_check)
{
	static char cycle[251 * 1024];
	size_t phase = round;

	for (size_t i = 0; !cycle[sizeof cycle - 1]; i++)
		cycle[i] = 1 + i % 251;
	for (size_t i = 0; i < it->count; i++) {
		for (size_t done = 0, step; done < it->iov[i].iov_len; done += step, phase += step) {
			step = it->iov[i].iov_len - done < 200000 ? it->iov[i].iov_len - done : 200000;
			if (is_check)
				OK(memcmp(it->view[i] + done, cycle + phase % 251, step));
			else
				memcpy(it->view[i] + done, cycle + phase % 251, step);
		}
	}
}

static unsigned g_round;

static ssize_t try_send(struct ranges it, uint64_t flags)
{
	return fi_sendmsg(a.ep, &(struct fi_msg){ it.iov, it.desc, it.count, g_peer, NULL, 7 }, flags | FI_COMPLETION);
}

static ssize_t try_recv(struct ranges it)
{
	return fi_recvv(a.ep, it.iov, it.desc, it.count, FI_ADDR_UNSPEC, CONTEXT(1));
}

static ssize_t try_rma(struct ranges it, size_t len, uint64_t flags)
{
	struct fi_msg_rma msg = { it.iov, it.desc, it.count, g_peer, &g_theirs, 1, NULL, 0 };

	g_theirs.len = len;
	return flags & FI_READ ? fi_readmsg(a.ep, &msg, FI_COMPLETION) : fi_writemsg(a.ep, &msg, flags | FI_COMPLETION);
}

static void send_message(const char *from, const char *to, size_t len, uint64_t flags)
{
	struct ranges it = ranges(g_is_parent ? from : to, len);

	pattern(&it, ++g_round + !g_is_parent, false);
	POST(g_is_parent ? try_send(it, flags | FI_REMOTE_CQ_DATA) : try_recv(it), a.tx, NULL);
	struct fi_cq_tagged_entry entry = next(a.tx, NULL);

	TRUE(g_is_parent || (entry.len == len && entry.data == 7));
	pattern(&it, g_round, true);
}

static void rma(const char *local, size_t len, uint64_t flags)
{
	struct ranges it = ranges(g_is_parent ? local : "g", len);
	bool is_source = g_is_parent == !(flags & FI_READ);

	pattern(&it, ++g_round + !is_source, false);
	meet();
	if (g_is_parent) {
		POST(try_rma(it, len, flags), a.tx, NULL);
		next(a.tx, NULL);
	}
	meet();
	pattern(&it, g_round, true);
}

static void register_gpu(void)
{
	struct fi_rma_iov ours;

	OK(try_register(g_gpu.at, LONGEST + 64, FI_HMEM_CUDA, ALL_ACCESS, &g_gpu.mr));
	note_keys(&g_gpu);
	ours = (struct fi_rma_iov){ g_gpu.addr, 0, g_gpu.key };
	swap(&ours, &g_theirs, sizeof ours);
}

static void start(void)
{
	struct fi_info *hints = hmem_hints(FI_MSG | FI_RMA, "efa-direct");
	char ours[ADDR_LEN], theirs[ADDR_LEN];

	setenv("EFA_TEST_STANDIN", "dmabuf", 1);
	g_rig = rig_open_for(API, hints);
	find_driver();
	a = node_bind(g_rig, cq_open(g_rig, FI_CQ_FORMAT_TAGGED));
	OK(fi_setopt(&a.ep->fid, FI_OPT_ENDPOINT, FI_OPT_CUDA_API_PERMITTED, &(bool){ false }, sizeof(bool)));
	node_enable(g_rig, &a);
	OK(fi_getname(&a.ep->fid, ours, &(size_t){ sizeof ours }));
	swap(ours, theirs, ADDR_LEN);
	EQ(fi_av_insert(g_rig.av, theirs, 1, &g_peer, 0, NULL), 1);
	buffer_open(&g_host, -1, ALL_ACCESS);
	g_gpu.at = g_cuda->alloc(LONGEST + 64, 1, &g_gpu.view, &g_gpu.fd);
	register_gpu();
}

static void by_the_adapter(void)
{
	static const char *sources[] = { "g", "hg", "ug", "huhg", "gh", "guu", "gg" }, *targets[] = { "g", "hg", "ghg" };
	size_t longest;

	OK(fi_getopt(&a.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MAX_MSG_SIZE, &longest, &(size_t){ sizeof longest }));
	/* The first message finds no route, and so takes the general path. */
	const size_t lens[] = { 8, 0, 1, 32, 33, 300, 4096, 8200, longest };

	for (size_t i = 0; i < COUNT(lens); i++)
		for (size_t j = 0; j < COUNT(sources); j++)
			send_message(sources[j], targets[(i + j) % COUNT(targets)], lens[i], 0);
	for (size_t len = 0; len <= LONGEST; len = len ? 4 * len : 1)
		rma("g", len, 0), rma("g", len, FI_READ);
	for (size_t len = 20; len < LEN; len *= 200)
		rma("hg", len, 0), rma("ghg", len, 0), rma("ghg", len, FI_READ);
}

static void what_needs_a_copy(void)
{
	EQ(try_send(ranges("g", 8), FI_INJECT), -FI_EOPNOTSUPP);
	EQ(try_rma(ranges("g", 8), 8, FI_INJECT), -FI_EOPNOTSUPP);
	EQ(try_send(ranges("hgh", 100), 0), -FI_EOPNOTSUPP);
	EQ(try_recv(ranges("ug", 100)), -FI_EOPNOTSUPP);
	TRUE(is_empty(a.tx));

	/* A cancelled receive would leave a host buffer posted in front of the GPU's. */
	if (!g_is_parent) {
		OK(try_recv(ranges("u", 8)));
		OK(fi_cancel(&a.ep->fid, CONTEXT(1)));
		TRUE(is_empty(a.rx));
	}
	meet();
	if (g_is_parent)
		OK(try_send(ranges("g", 8), 0));
	next(a.tx, NULL);
	send_message("g", "g", 8, 0);
}

static void by_gdrcopy(void)
{
	send_message("g", "ug", 100, FI_INJECT), send_message("hgh", "ug", 5000, 0), rma("g", 100, FI_INJECT);
	TRUE(g_cuda->gdr_copies >= 2);
}

int main(void)
{
	int sockets[2], status = 0;
	long calls;

	TRUE(getenv("EFA_TEST_SECOND_HOST") && !socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
	g_is_parent = fork();
	g_socket = sockets[g_is_parent], close(sockets[!g_is_parent]);
	setenv("EFA_EMU_HOST", g_is_parent ? "1" : getenv("EFA_TEST_SECOND_HOST"), 1);
	start();
	calls = g_cuda->calls;
	by_the_adapter(), what_needs_a_copy();
	EQ(g_cuda->calls, calls);

	OK(fi_close(&g_gpu.mr->fid));
	g_cuda->has_gdrcopy = true;
	register_gpu();
	calls = g_cuda->calls;
	by_gdrcopy();
	EQ(g_cuda->calls, calls);
	meet();
	node_close(a);
	if (g_is_parent)
		wait(&status);
	return !!status;
}

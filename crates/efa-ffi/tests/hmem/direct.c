/* efa-direct between two processes that forbid CUDA calls: no operation makes one. */

#include "pair.h"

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
	long calls;

	fork_pair();
	setenv("EFA_TEST_STANDIN", "dmabuf", 1);
	open_endpoint(FI_MSG | FI_RMA, "efa-direct");
	OK(SET(FI_OPT_CUDA_API_PERMITTED, bool, false));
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
	return join_pair();
}

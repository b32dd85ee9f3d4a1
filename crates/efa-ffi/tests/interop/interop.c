/*
 * Two processes, each on efa-rs or on the C provider, exchange messages of every size class and
 * kind, and verify every byte. pair.h has the arguments, and docs/testing.md says more.
 *
 * With the option `exhausted` the second process has no registration left for a receive, so it can fetch nothing.
 */

#include "pair.h"
#include "round.h"

#include <dlfcn.h>
#include <errno.h>

static bool g_is_exhausted;

/* Either provider registers through one of these. Really using up the adapter's keys is slow. */
void *ibv_reg_mr_iova2(void *pd, void *at, size_t len, uint64_t iova, unsigned access)
{
	__typeof__(ibv_reg_mr_iova2) *real = dlsym(dlopen("libibverbs.so.1", RTLD_LAZY), __func__);

	errno = ENOMEM;
	return g_is_exhausted ? NULL : real(pd, at, len, iova, access);
}

void *ibv_reg_mr(void *pd, void *at, size_t len, int access)
{
	return ibv_reg_mr_iova2(pd, at, len, (uintptr_t)at, access);
}

static void play(const char *option)
{
	bool is_first = g_side.is_first, is_exhausted = !strcmp(option, "exhausted");

	directions_initialize(MAX_RTM_HEADER, FI_SEND, FI_RECV);
	/* Before any handshake, so that requests carry the raw address. */
	round_play((struct round){ .kind = TAGGED, .sends = is_first, .receives = !is_first });
	g_is_exhausted = is_exhausted && !is_first;
	for (unsigned kind = 0; kind < KINDS; kind++)
		round_play((struct round){
			.kind = kind, .sends = true, .receives = true, .is_exhausted = is_exhausted });
	if (is_exhausted)
		return;
	directions_finalize();
	side_close();
}

int main(int argc, char **argv)
{
	TRUE(argc != 4 || !strcmp(argv[3], "one-host") || !strcmp(argv[3], "exhausted"));
	return pair_run(argc, argv, (struct script){ FI_MSG | FI_TAGGED | FI_DIRECTED_RECV, play });
}

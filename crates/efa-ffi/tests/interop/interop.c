/*
 * Two processes, each on efa-rs or on the C provider, exchange messages of every size class and
 * kind, and verify every byte. pair.h has the arguments, and docs/testing.md says more.
 *
 * With the option `exhausted` the second process has no registration left for a receive, so it can fetch nothing.
 */

#include "pair.h"
#include "round.h"

/* Registers until the adapter refuses. The regions last as long as the process. */
static void exhaust_registrations(void)
{
	static char byte;
	struct fid_mr *mr;
	int count = 0;

	while (!fi_mr_reg(g_side.rig.domain, &byte, 1, FI_SEND, 0, 0, 0, &mr, NULL))
		TRUE(++count < 1 << 20);
}

static void play(const char *option)
{
	bool is_first = g_side.is_first, is_exhausted = !strcmp(option, "exhausted");

	directions_initialize(MAX_RTM_HEADER, FI_SEND, FI_RECV);
	/* Before any handshake, so that requests carry the raw address. */
	round_play((struct round){ .kind = TAGGED, .sends = is_first, .receives = !is_first });
	if (is_exhausted && !is_first)
		exhaust_registrations();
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

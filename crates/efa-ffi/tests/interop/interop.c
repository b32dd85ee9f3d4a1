/*
 * Two processes under `efa emu`, each on efa-rs or on the C provider, exchange messages of every
 * size class and kind, and verify every byte. docs/interop.md says more.
 *
 *   interop FIRST SECOND [OPTION]
 *
 * A side is `ours`, which FI_PROVIDER_PATH must lead to, or `stock`. FIRST makes the first contact.
 *
 *   one-host    the sides share an emulated host, and ours keeps shared memory on
 *   exhausted   no registration is left for a receive, so nothing can be fetched
 */

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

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

static void play(bool is_first, bool is_exhausted)
{
	rounds_initialize(is_first);
	/* Before any handshake, so that requests carry the raw address. */
	round_play((struct round){ .kind = TAGGED, .sends = is_first, .receives = !is_first });
	if (is_exhausted)
		exhaust_registrations();
	for (unsigned kind = 0; kind < KINDS; kind++)
		round_play((struct round){
			.kind = kind, .sends = true, .receives = true, .is_exhausted = is_exhausted });
	if (is_exhausted)
		return;
	rounds_finalize();
	side_close();
}

static pid_t start(const char *provider, bool is_first, const char *option, const int sockets[2])
{
	bool is_ours = !strcmp(provider, "ours"), is_one_host = !strcmp(option, "one-host");
	pid_t child = fork();

	TRUE(child >= 0 && (is_ours || !strcmp(provider, "stock")));
	if (child)
		return child;
	OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
	OK(close(sockets[!is_first]));
	/* Neither libfabric nor the emulator has read its settings yet. */
	OK(setenv("EFA_EMU_HOST", is_first || is_one_host ? "1" : "2", true));
	OK(setenv("FI_EFA_ENABLE_SHM_TRANSFER", is_ours && is_one_host ? "1" : "0", false));
	if (!is_ours)
		OK(setenv("FI_PROVIDER_PATH", "", true));
	side_open(is_ours, sockets[is_first]);
	play(is_first, !strcmp(option, "exhausted"));
	exit(0);
}

int main(int argc, char **argv)
{
	const char *option = argc == 4 ? argv[3] : "";
	int sockets[2], status;
	pid_t first, ended;

	TRUE(argc == 3 || !strcmp(option, "one-host") || !strcmp(option, "exhausted"));
	OK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
	first = start(argv[1], true, option, sockets);
	start(argv[2], false, option, sockets);
	while ((ended = wait(&status)) > 0) {
		if (!status)
			continue;
		fprintf(stderr, "the %s side (%s) %s\n", ended == first ? "first" : "second",
			argv[ended == first ? 1 : 2],
			WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "failed");
		return 1;
	}
	return 0;
}

/*
 * Starts the two processes. Each program here is run under `efa emu` as
 *
 *   PROGRAM FIRST SECOND [OPTION]
 *
 * A side is `ours`, which FI_PROVIDER_PATH must lead to, or `stock`. FIRST makes the first contact.
 * With the option `one-host` the sides share an emulated host, and ours keeps shared memory on.
 */

#pragma once

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "side.h"

struct script {
	uint64_t caps;
	void (*play)(const char *option);
};

static pid_t pair_start(struct script script, const char *provider, bool is_first,
			const char *option, const int sockets[2])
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
	side_open(script.caps, is_ours, is_first, sockets[is_first]);
	script.play(option);
	exit(0);
}

static int pair_run(int argc, char **argv, struct script script)
{
	const char *option = argc == 4 ? argv[3] : "";
	int sockets[2], status;
	pid_t first, ended;

	TRUE(argc == 3 || argc == 4);
	OK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
	first = pair_start(script, argv[1], true, option, sockets);
	pair_start(script, argv[2], false, option, sockets);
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

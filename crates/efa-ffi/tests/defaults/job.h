/*
 * The processes of a scenario, and what they tell each other without the fabric.
 *
 *   PROGRAM SCENARIO [two-hosts]
 *
 * With `two-hosts`, under `efa emu`, each rank has an emulated host of its own.
 */

#pragma once

#define _GNU_SOURCE
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>

#include "../c/window.h"

#define MAX_RANKS 16
#define MAX_ENDPOINTS 32
#define JOB_DEADLINE_S 100
/* How long a wait may see no completion. */
#define PATIENCE_S deadline_s(20)

/* xtask reads these lines, and runs the scenario in each of its places. */
#define SCENARIO(play, ranks, places) { #play, ranks, play }

struct scenario {
	const char *name;
	int ranks;
	void (*play)(void);
};

static struct {
	pid_t pids[MAX_RANKS];
	char names[MAX_RANKS][MAX_ENDPOINTS][ADDR_LEN];
	atomic_int arrivals, killed;
	/* Of all ranks together. */
	atomic_long completions;
	/* For the scenario. */
	atomic_long count;
	atomic_bool flag;
	struct window window;
} *g_job;

static int g_rank, g_ranks;

static inline double now(void)
{
	struct timespec time;

	OK(clock_gettime(CLOCK_MONOTONIC, &time));
	return time.tv_sec + time.tv_nsec / 1e9;
}

static inline void nap(void)
{
	usleep(100);
}

struct deadline {
	long completions;
	double at;
};

static inline void deadline_check(struct deadline *deadline, const char *what, const char *file, int line)
{
	if (!deadline->at || deadline->completions != g_job->completions)
		*deadline = (struct deadline){ g_job->completions, now() + PATIENCE_S };
	if (now() > deadline->at) {
		fprintf(stderr, "%s:%d: rank %d hangs after %ld completions in all, waiting for %s\n", file,
			line, g_rank, deadline->completions, what);
		raise(SIGALRM);
	}
}

#define WAIT(claim, meanwhile) \
	for (struct deadline deadline_ = { 0 }; !(claim); (meanwhile)()) \
		deadline_check(&deadline_, #claim, __FILE__, __LINE__)

/* Returns once every rank has come here. The others' deadlines and the alarm bound it. */
static inline void barrier(void (*meanwhile)(void))
{
	int all = (g_job->arrivals++ / g_ranks + 1) * g_ranks;

	while (g_job->arrivals < all)
		meanwhile();
}

/* As /proc has it, or 0 once the process is no more. */
static inline char rank_state(int rank)
{
	char path[64], state = 0;
	FILE *file;

	sprintf(path, "/proc/%d/stat", g_job->pids[rank]);
	if ((file = fopen(path, "r"))) {
		if (fscanf(file, "%*d (%*[^)]) %c", &state) != 1)
			state = 0;
		fclose(file);
	}
	return state;
}

static inline void rank_kill(int rank)
{
	g_job->killed = g_job->pids[rank];
	OK(kill(g_job->pids[rank], SIGKILL));
	WAIT(!rank_state(rank), nap);
}

static void rank_start(const struct scenario *scenario, int rank, bool has_own_host)
{
	pid_t child = fork();
	char host[16];

	TRUE(child >= 0);
	if (child)
		return;
	OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
	alarm(JOB_DEADLINE_S);
	g_job->pids[g_rank = rank] = getpid();
	/* Neither libfabric nor the emulator has read its settings yet. */
	sprintf(host, "%d", has_own_host ? 1 + rank : 1);
	OK(setenv("EFA_EMU_HOST", host, true));
	scenario->play();
	exit(0);
}

/* Ends as a shell would report the first rank that fails. */
static int job_run(int argc, char **argv, const struct scenario *scenarios, size_t count)
{
	const struct scenario *scenario = scenarios;
	pid_t ended;
	int status;

	TRUE(argc == 2 || argc == 3);
	while (strcmp(scenario->name, argv[1]))
		TRUE(++scenario < scenarios + count);
	g_job = mmap(NULL, sizeof(*g_job), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	TRUE(g_job != MAP_FAILED);
	g_ranks = scenario->ranks;
	for (int rank = 0; rank < g_ranks; rank++)
		rank_start(scenario, rank, argc == 3 && !strcmp(argv[2], "two-hosts"));
	while ((ended = wait(&status)) > 0)
		if (status && ended != g_job->killed)
			return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
	return 0;
}

/* FI_EFA_FORK_SAFE, with libibverbs answering as on a kernel that does not copy pinned pages. */

#include "pair.h"

#include <errno.h>

#define WARNING "Set FI_EFA_FORK_SAFE=1"

static enum { DISABLED, ENABLED, UNNEEDED } g_status;
static bool g_is_too_late;

int ibv_is_fork_initialized(void)
{
	return g_status;
}

int ibv_fork_init(void)
{
	if (g_status == DISABLED && g_is_too_late)
		return EINVAL;
	if (g_status == DISABLED)
		g_status = ENABLED;
	return 0;
}

/* Only where children lose registered pages is the cache off. */
static void sends_and_forks(void)
{
	pair_open();
	for (int i = 1; i <= 2; i++) {
		if (fork() == 0)
			_exit(0);
		TRUE(wait(NULL) > 0);
		sends_register(1, g_status == ENABLED ? i : 1);
	}
	pair_close();
}

static void asks_in_time(void)
{
	setenv("FI_EFA_FORK_SAFE", "1", 1);
	sends_and_forks();
	TRUE(g_status != DISABLED);
}

static void asks_too_late(void)
{
	struct fi_fabric_attr attr = { .name = "efa", .prov_name = "efa", .api_version = API };
	struct fid_fabric *fabric;

	g_is_too_late = true;
	setenv("FI_LOG_LEVEL", "warn", 1);
	setenv("FI_EFA_FORK_SAFE", "1", 1);
	TRUE(fi_fabric(&attr, &fabric, NULL) < 0);
}

int main(void)
{
	EQ(occurrences(transcript(sends_and_forks), WARNING), 1);
	EQ(occurrences(transcript(asks_in_time), WARNING), 0);
	TRUE(strstr(transcript(asks_too_late), "set RDMAV_FORK_SAFE=1 instead"));
	/* What libibverbs makes of RDMAV_FORK_SAFE. */
	g_status = ENABLED;
	EQ(occurrences(transcript(sends_and_forks), WARNING), 0);
	g_status = UNNEEDED;
	EQ(occurrences(transcript(sends_and_forks), WARNING), 0);
	EQ(occurrences(transcript(asks_in_time), WARNING), 0);
	return 0;
}

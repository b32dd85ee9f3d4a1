/*
 * The connection id lets its holder send to an endpoint, so no name that the process makes holds it.
 * The job needs a network namespace and a /dev/shm of its own.
 */

#include "rank.h"

#include <glob.h>

#define CONNID_AT 20

static void holds_no_connid(const char *text, const char *where)
{
	for (int rank = 0; rank < g_ranks; rank++) {
		char forms[4][16];
		uint32_t connid;

		memcpy(&connid, g_job->names[rank][0] + CONNID_AT, sizeof(connid));
		sprintf(forms[0], "%u", connid), sprintf(forms[1], "%u", __builtin_bswap32(connid));
		sprintf(forms[2], "%06x", connid), sprintf(forms[3], "%06x", __builtin_bswap32(connid));
		for (size_t i = 0; i < COUNT(forms); i++) {
			bool is_shown = strcasestr(text, forms[i]);

			if (is_shown)
				fprintf(stderr, "%s shows the connection id %s: %s\n", where, forms[i], text);
			TRUE(!is_shown);
		}
	}
}

static void look_at_lines(const char *path)
{
	FILE *file = fopen(path, "r");
	char line[4096];

	while (file && fgets(line, sizeof(line), file))
		holds_no_connid(line, path);
	if (file)
		fclose(file);
}

static void look_at_name(const char *path)
{
	char target[4096] = "";

	holds_no_connid(path, "a file's name");
	if (readlink(path, target, sizeof(target) - 1) > 0)
		holds_no_connid(target, path);
}

static size_t each(const char *pattern, void (*look)(const char *path))
{
	glob_t found = { 0 };
	size_t count;

	glob(pattern, GLOB_PERIOD, NULL, &found);
	for (count = 0; count < found.gl_pathc; count++)
		look(found.gl_pathv[count]);
	globfree(&found);
	return count;
}

static void no_connid(void)
{
	pair_open(FI_RMA);
	window_open(g_rig, malloc(4096), 4096, REMOTE);
	TRUE(each("/proc/net/unix", look_at_lines));
	TRUE(each("/proc/self/maps", look_at_lines));
	TRUE(each("/proc/self/task/[0-9]*/comm", look_at_lines));
	TRUE(each("/proc/self/fd/*", look_at_name));
	each("/dev/shm/*", look_at_name);
	barrier(nap);
}

/* The C provider compares all of an address with one that it builds from a packet. */
static void no_more_than_a_packet_tells(void)
{
	const char zeros[8] = { 0 };

	pair_open(FI_RMA);
	OK(memcmp(g_job->names[g_rank][0] + CONNID_AT + 4, zeros, sizeof(zeros)));
	barrier(nap);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(no_connid, 2, "one-host shm udp"),
		SCENARIO(no_more_than_a_packet_tells, 2, "one-host"),
	};

	return job_run(argc, argv, scenarios, COUNT(scenarios));
}

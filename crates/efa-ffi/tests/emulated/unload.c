/* A program unloads libfabric with or without a domain open, and then unmaps what it had sent. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <rdma/fabric.h>

/* This program is not linked with libfabric, whose other calls are inline. */
static void *g_libfabric;
#define LOADED(name) ((__typeof__(name) *)dlsym(g_libfabric, #name))
#define fi_getinfo LOADED(fi_getinfo)
#define fi_freeinfo LOADED(fi_freeinfo)
#define fi_fabric LOADED(fi_fabric)
#define fi_allocinfo() LOADED(fi_dupinfo)(NULL)

#include "pair.h"
#include "sandbox.h"

static bool is_loaded(const char *library)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[4096];
	bool is_found = false;

	while (fgets(line, sizeof(line), maps))
		is_found |= strstr(line, library) != NULL;
	fclose(maps);
	return is_found;
}

static bool g_has_hooks, g_closes;

static void unloads(void)
{
	TRUE(g_libfabric = dlopen("libfabric.so.1", RTLD_NOW));
	pair_open();
	sends_register(2, 1);
	TRUE(is_loaded("libefa-fi.so"));
	if (g_closes)
		pair_close();
	OK(dlclose(g_libfabric));
	/* The provider has to stay loaded for the thread of an open domain, and for hooks in libc. */
	EQ(is_loaded("libefa-fi.so"), g_has_hooks || !g_closes);
	OK(munmap(g_out, LEN));
	/* Nor is a handler left for this. */
	if (fork() == 0)
		_exit(0);
	TRUE(wait(NULL) > 0);
}

int main(void)
{
	require_userfaultfd();
	transcript(unloads);
	g_closes = true;
	transcript(unloads);
	deny_userfaultfd();
	g_has_hooks = true;
	transcript(unloads);
	return 0;
}

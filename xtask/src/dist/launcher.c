/* bin/efa of a prefix with the hardware backend. The tool itself is linked to libibverbs, and
 * without that the loader would end it before it could say what to install. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <err.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	(void)argc;
	if (!dlopen("libibverbs.so.1", RTLD_LAZY)) {
		fprintf(stderr,
			"error: %s. Install rdma-core (libibverbs1 and ibverbs-providers on Debian and "
			"Ubuntu, libibverbs on Amazon Linux), or do without the adapter: "
			"`cargo xtask dist --no-verbs`\n",
			dlerror());
		return 1;
	}
	char *tool, *self = realpath("/proc/self/exe", NULL);
	if (!self || asprintf(&tool, "%s/../libexec/efa", dirname(self)) < 0)
		err(1, "cannot find this program");
	execv(tool, argv);
	err(1, "this program needs the rest of its prefix, and cannot run %s", tool);
}

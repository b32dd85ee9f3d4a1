/* The stand-in for libcuda.so.1, with what NIXL and pages.py need besides. */

#include "../hmem/driver.c"

int cuCtxSetCurrent(struct context *context)
{
	CALL;
	g_depth += !g_depth;
	g_stack[g_depth - 1] = context;
	return SUCCESS;
}

/* NIXL chooses the adapters that are next to this address. */
int cuDeviceGetPCIBusId(char *text, int len, int device)
{
	CALL;
	const char *address = getenv("EFA_TEST_GPU_PCI");

	return device == 0 && address && snprintf(text, len, "%s", address) < len ? SUCCESS : INVALID_VALUE;
}

char *standin_alloc(size_t len, char **view)
{
	int fd;

	return g_standin.alloc(len, 0, view, &fd);
}

long standin_copies(void) { return g_standin.copies; }

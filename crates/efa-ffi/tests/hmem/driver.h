/* What a test may ask of the stand-in for libcuda.so.1, besides CUDA's own calls. */

#pragma once

#include <stdbool.h>
#include <stddef.h>

struct standin {
	/* Memory of GPU 0 or 1 that the CPU cannot touch. `*view` is the same bytes, and `*fd` too. */
	char *(*alloc)(size_t len, int gpu, char **view, int *fd);
	/* Whether the allocation at `at` has been given SYNC_MEMOPS. */
	bool (*is_synced)(const char *at);
	/* Whether the calling thread has a context, or a capture mode other than the default. */
	bool (*is_thread_changed)(void);
	bool exports_dmabuf;
	/* How many copies have been asked for. */
	long copies;
	/* The copies with these numbers fail. */
	long fail_from, fail_until;
	/* They fail only in the wait for their stream, when their bytes have landed. */
	bool fails_late;
};

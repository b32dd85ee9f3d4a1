/*
 * What a test may ask of a stand-in for an accelerator's runtime, besides the runtime's own calls.
 * libcuda.so.1, libhsa-runtime64.so.1 and libnrt.so.1 each export one of these as `g_standin`.
 *
 * The words of EFA_TEST_STANDIN turn things on from the start: "dmabuf", "peer-memory" and "gdrcopy"
 * set the flags below, and "rocr" and "neuron" give those runtimes an accelerator. CUDA has two GPUs
 * unless CUDA_VISIBLE_DEVICES is empty.
 */

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct standin {
	/* Memory of GPU 0 or 1 that the CPU cannot touch. `*view` is the same bytes, and `*fd` too. */
	char *(*alloc)(size_t len, int gpu, char **view, int *fd);
	/* The same from cuMemMap, which has no SYNC_MEMOPS attribute. */
	char *(*alloc_vmm)(size_t len, int gpu, char **view, int *fd);
	/* Aborts if a copy to or from the allocation is in progress. */
	void (*free)(char *at);
	/* Returns a new descriptor of a file that has these bytes at `*offset`, or -1. */
	int (*find)(uint64_t at, uint64_t len, uint64_t *offset);
	/* Whether the allocation at `at`, or its GPU's context, has been given SYNC_MEMOPS. */
	bool (*is_synced)(const char *at);
	/* Whether the calling thread has a context, or a capture mode other than the default. */
	bool (*is_thread_changed)(void);
	bool exports_dmabuf;
	/* The emulator's ibv_reg_mr takes the memory. */
	bool has_peer_memory;
	/* The stand-in for libgdrapi.so.2 maps the memory. */
	bool has_gdrcopy;
	/* How many calls the runtime has had, of any kind. GDRCopy's are not among them. */
	long calls;
	/* How many copies have been asked for, and how many of them were not with pinned host memory. */
	long copies, pageable_copies;
	/* How often a stream or an event has been waited for. */
	long waits;
	/* How many copies are in progress, and the most that ever were. */
	long queued, most_queued;
	/* How many allocations, pinned host buffers and GDRCopy mappings there are now. */
	long allocations, pinned, mappings;
	/* How many copies GDRCopy has made. */
	long gdr_copies;
	/* The copies with these numbers fail. */
	long fail_from, fail_until;
	/* They fail only in the wait for them, when their bytes have landed. */
	bool fails_late;
};

/* Memory that peers may reach, for the tests of RMA, atomics and counters. */

#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include "rig.h"

#define REMOTE (FI_REMOTE_READ | FI_REMOTE_WRITE)

struct window {
	struct fid_mr *mr;
	uint64_t addr, key;
	void *desc;
};

static inline struct window window_open(struct rig rig, void *at, size_t len, uint64_t access)
{
	struct window window = { .addr = (uintptr_t)at };

	OK(fi_mr_reg(rig.domain, at, len, access, 0, 0, 0, &window.mr, NULL));
	window.key = fi_mr_key(window.mr);
	window.desc = fi_mr_desc(window.mr);
	return window;
}

static inline void window_close(struct window window)
{
	OK(fi_close(&window.mr->fid));
}

/* Posts on `a`, to `b`, and waits for the completion, which has `want` for flags. */
#define FINISH(call, a, b, want) do {                     \
	POST(call, (a).tx, (b).rx);                        \
	EQ(next((a).tx, (b).rx).flags, want);              \
} while (0)

/* Drives both until `claim` holds. The alarm is the deadline. */
#define UNTIL(claim, a, b) while (!(claim)) drive((a).tx), drive((b).rx)

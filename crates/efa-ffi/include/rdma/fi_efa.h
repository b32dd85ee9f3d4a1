/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * The extensions of efa-rs. An object offers tables of operations by name, through fi_open_ops(),
 * which fails on a provider that lacks the table. There is one FI_EFA_HAVE_<OBJECT>_OPS macro for
 * each object that has tables.
 *
 * This header may be included before or after the C provider's <rdma/fi_ext_efa.h>.
 */

#ifndef FI_EFA_H
#define FI_EFA_H

#include <stdbool.h>

#include <rdma/fabric.h>

/* Tables that the C provider has too are declared by its header, where that is recent enough. */
#if defined(__has_include)
#if __has_include(<rdma/fi_ext_efa.h>)
#include <rdma/fi_ext_efa.h>
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define FI_EFA_HAVE_FABRIC_OPS 1

#ifndef FI_EFA_FEATURE_OPS
#define FI_EFA_FEATURE_OPS "efa feature ops"

struct fi_efa_feature_ops {
	/* Whether the provider has this feature. False for NULL and for names it does not know. */
	bool (*query)(const char *feature);
};
#endif

/* The feature that efa-rs has and the C provider has not. */
#define FI_EFA_FEATURE_EFA_RS "efa-rs"

/* Whether the provider behind `fabric`, whichever it is, has this feature. */
static inline bool fi_fabric_efa_query(struct fid_fabric *fabric, const char *feature)
{
	void *ops = NULL;

	return fi_open_ops(&fabric->fid, FI_EFA_FEATURE_OPS, 0, &ops, NULL) == 0 &&
	       ((struct fi_efa_feature_ops *)ops)->query(feature);
}

#ifdef __cplusplus
}
#endif

#endif /* FI_EFA_H */

/* The file that programs know as libefa.so.1. The adapter is in libefa-emu.so. */
#include <errno.h>
#include <stddef.h>

#define NO_OBJECT(name) void *name(void) { errno = EOPNOTSUPP; return NULL; }
#define REFUSED(name) int name(void) { return EOPNOTSUPP; }

/* There are no rings that a program could drive itself. */
REFUSED(efadv_query_cq) REFUSED(efadv_query_qp_wqs)
NO_OBJECT(efadv_create_comp_cntr) NO_OBJECT(efadv_qp_from_ibv_qp_ex)

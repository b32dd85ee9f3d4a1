/*
 * Warms up a peer, which here is the endpoint itself, and says how it is reached. The same binary runs on
 * any provider, and the same source builds where efa-rs is not installed.
 *
 *	./peers [PROVIDER]
 */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#if HAVE_DECL_FI_EFA_HAVE_AV_OPS
#include <rdma/fi_efa.h>
#endif

#define CHECK(call) check(call, #call)

static void check(int rc, const char *call)
{
	if (rc < 0) {
		fprintf(stderr, "%s: %s\n", call, fi_strerror(-rc));
		exit(1);
	}
}

static void warm_up(struct fid_av *av, struct fid_ep *ep, fi_addr_t peer)
{
#if HAVE_DECL_FI_EFA_HAVE_AV_OPS
	struct fi_efa_peer_info info;
	int rc = fi_av_efa_warm_up(av, ep, &peer, 1, 10000);

	if (rc == -FI_ENOSYS) {
		puts("this provider has no extensions");
		return;
	}
	check(rc, "fi_av_efa_warm_up");
	CHECK(fi_av_efa_peer_info(av, ep, peer, &info));
	printf("the peer is %s, through %s\n", info.state == FI_EFA_PEER_READY ? "ready" : "not ready",
	       info.route == FI_EFA_ROUTE_SHM ? "shared memory" : "the network");
#else
	(void)av, (void)ep, (void)peer;
	puts("this program was built without the extensions");
#endif
}

int main(int argc, char **argv)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_CONTEXT };
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	char name[256];
	size_t len = sizeof(name);
	fi_addr_t peer;

	hints->caps = FI_MSG;
	hints->ep_attr->type = FI_EP_RDM;
	hints->fabric_attr->prov_name = strdup(argc > 1 ? argv[1] : "efa");
	CHECK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
	CHECK(fi_domain(fabric, info, &domain, NULL));
	CHECK(fi_av_open(domain, &av_attr, &av, NULL));
	CHECK(fi_cq_open(domain, &cq_attr, &cq, NULL));
	CHECK(fi_endpoint(domain, info, &ep, NULL));
	CHECK(fi_ep_bind(ep, &av->fid, 0));
	CHECK(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_enable(ep));
	CHECK(fi_getname(&ep->fid, name, &len));
	CHECK(fi_av_insert(av, name, 1, &peer, 0, NULL) == 1 ? 0 : -FI_EINVAL);

	warm_up(av, ep, peer);

	CHECK(fi_close(&ep->fid));
	CHECK(fi_close(&cq->fid));
	CHECK(fi_close(&av->fid));
	CHECK(fi_close(&domain->fid));
	CHECK(fi_close(&fabric->fid));
	fi_freeinfo(info);
	fi_freeinfo(hints);
	return 0;
}

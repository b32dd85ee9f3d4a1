/* One process of the pair: its endpoint, its peer, and a barrier that goes around the fabric. */

#pragma once

#include <sched.h>
#include <sys/socket.h>

#include "../c/rig.h"

#define SIDE_DEADLINE_S 60

static struct {
	struct rig rig;
	struct node node;
	fi_addr_t peer;
	int socket;
	bool is_ours, is_first;
	/* The C provider of libfabric 1.x. */
	bool is_old_stock;
	/* Changes the hints, for an endpoint of another kind. */
	void (*adjust)(struct fi_info *hints);
} g_side;

static struct fi_info *side_info(uint64_t caps)
{
	struct fi_info *hints = hints_for(caps | FI_SOURCE), *info;

	/* Without FI_MR_LOCAL, so that descriptors are optional. */
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order =
		caps & FI_ATOMIC ? FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAW : FI_ORDER_SAS;
	if (g_side.adjust)
		g_side.adjust(hints);
	OK(fi_getinfo(API, NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
	return info;
}

/* Gives the peer `ours`, and takes what it gives. No endpoint is driven meanwhile. */
static void side_swap(const void *ours, void *theirs, size_t len)
{
	if (g_side.is_first)
		EQ(write(g_side.socket, ours, len), len);
	EQ(recv(g_side.socket, theirs, len, MSG_WAITALL), len);
	if (!g_side.is_first)
		EQ(write(g_side.socket, ours, len), len);
}

static void side_meet(void)
{
	char name[ADDR_LEN], theirs[ADDR_LEN];
	size_t len = sizeof(name);

	OK(fi_getname(&g_side.node.ep->fid, name, &len));
	side_swap(name, theirs, len);
	EQ(fi_av_insert(g_side.rig.av, theirs, 1, &g_side.peer, 0, NULL), 1);
}

static void side_open(uint64_t caps, bool is_ours, bool is_first, int socket)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_TAGGED, .size = 1024 };
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };
	struct rig *rig = &g_side.rig;
	struct fid_cq *cq;

	alarm(SIDE_DEADLINE_S);
	g_side.socket = socket, g_side.is_ours = is_ours, g_side.is_first = is_first;
	g_side.is_old_stock = !is_ours && FI_MAJOR(fi_version()) < 2;
	rig->info = side_info(caps);
	OK(fi_fabric(rig->info->fabric_attr, &rig->fabric, NULL));
	EQ(fi_fabric_efa_query(rig->fabric, FI_EFA_FEATURE_EFA_RS), is_ours);
	OK(fi_domain(rig->fabric, rig->info, &rig->domain, NULL));
	OK(fi_av_open(rig->domain, &av_attr, &rig->av, NULL));
	/* The C provider's efa-direct and datagram queues have no format with tags. */
	if (g_side.adjust)
		cq_attr.format = FI_CQ_FORMAT_DATA;
	OK(fi_cq_open(rig->domain, &cq_attr, &cq, NULL));
	g_side.node = node_open_with(*rig, cq, cq, 0);
	side_meet();
}

static void side_close(void)
{
	node_close(g_side.node);
	rig_close(g_side.rig);
}

/* Takes a completion, if there is one. An error is the end. */
static bool side_poll(struct fi_cq_tagged_entry *entry, fi_addr_t *from)
{
	struct fi_cq_err_entry error = { 0 };
	ssize_t rc = fi_cq_readfrom(g_side.node.rx, entry, 1, from);

	if (rc == -FI_EAGAIN) {
		sched_yield();
		return false;
	}
	if (rc == -FI_EAVAIL && fi_cq_readerr(g_side.node.rx, &error, 0) == 1)
		fprintf(stderr, "%s (provider code %d)\n", fi_strerror(error.err), error.prov_errno);
	EQ(rc, 1);
	return true;
}

/* Returns once the peer has come here too. It calls `meanwhile`, since the peer may need us. */
static void side_barrier(void (*meanwhile)(void))
{
	char byte = 0;
	ssize_t got;

	EQ(write(g_side.socket, &byte, 1), 1);
	while ((got = recv(g_side.socket, &byte, 1, MSG_DONTWAIT)) < 0)
		meanwhile();
	EQ(got, 1);
}

/* Programs that name an API from before 1.5, or one that is newer than this provider. */

#include "pair.h"

#define BASIC 1
#define SCALABLE 2
#define LOCAL_MR (1ULL << 55)
#define DATAGRAM_MODE (FI_MSG_PREFIX | FI_CONTEXT2)
#define FUTURE FI_VERSION(2, 40)

/* libfabric asks this before it asks the provider. So it acts as a later release would. */
uint32_t fi_version(void)
{
	return FUTURE;
}

/* Intel MPI's first call. */
static void without_hints(uint32_t api)
{
	struct fi_info *all;
	int kinds = 0;

	OK(fi_getinfo(api, NULL, NULL, 0, NULL, &all));
	for (struct fi_info *info = all; info; info = info->next, kinds++) {
		bool has_protocol = info->caps & FI_TAGGED;

		EQ(info->domain_attr->mr_mode, BASIC);
		EQ(info->mode & LOCAL_MR, has_protocol ? 0 : LOCAL_MR);
	}
	EQ(kinds, 3);
	fi_freeinfo(all);
}

static int granted_mr_mode(enum fi_ep_type type, uint64_t caps, uint64_t mode, int mr_mode)
{
	struct fi_info *hints = hints_for(caps), *info;
	int rc;

	hints->ep_attr->type = type;
	hints->mode = mode;
	hints->domain_attr->mr_mode = mr_mode;
	if (!(rc = fi_getinfo(FI_VERSION(1, 4), NULL, NULL, 0, hints, &info))) {
		rc = info->domain_attr->mr_mode;
		EQ(info->caps & caps, caps);
		fi_freeinfo(info);
	}
	fi_freeinfo(hints);
	return rc;
}

/* An old error entry ends before `err_data_size`, so what follows is neither read nor written. */
static void an_old_program_runs(void)
{
	struct fi_info *hints = hints_for(FI_TAGGED | FI_DIRECTED_RECV);
	struct fi_av_attr av_attr = { 0 };
	char untouched[8] = "";
	struct fi_cq_err_entry error = { .err_data = untouched, .err_data_size = sizeof(untouched) };
	struct fi_cq_tagged_entry entry;

	alarm(DEADLINE_S);
	OK(fi_getinfo(FI_VERSION(1, 0), NULL, NULL, 0, hints, &g_rig.info));
	OK(fi_fabric(g_rig.info->fabric_attr, &g_rig.fabric, NULL));
	OK(fi_domain(g_rig.fabric, g_rig.info, &g_rig.domain, NULL));
	OK(fi_av_open(g_rig.domain, &av_attr, &g_rig.av, NULL));
	g_out = map(NULL), g_in = map(NULL);
	g_a = node_open(g_rig), g_b = node_open(g_rig);
	transfer(g_a, g_b, LEN, 1);
	OK(fi_trecv(g_b.ep, g_in, 1, NULL, g_a.addr, 0, 0, &entry));
	OK(fi_cancel(&g_b.ep->fid, &entry));
	EQ(await(g_b.rx, NULL, &entry, NULL), -FI_EAVAIL);
	EQ(fi_cq_readerr(g_b.rx, &error, 0), 1);
	EQ(error.err, FI_ECANCELED);
	EQ(error.err_data_size, sizeof(untouched));
	pair_close();
}

int main(void)
{
	struct fi_info *info;
	uint64_t target = FI_RMA | FI_REMOTE_WRITE;

	setenv("FI_PROVIDER", "efa", 1);
	without_hints(0);
	without_hints(FI_VERSION(1, 4));
	EQ(granted_mr_mode(FI_EP_RDM, target, 0, 0), BASIC);
	EQ(granted_mr_mode(FI_EP_RDM, target, 0, BASIC), BASIC);
	EQ(granted_mr_mode(FI_EP_RDM, target, 0, SCALABLE), -FI_ENODATA);
	EQ(granted_mr_mode(FI_EP_RDM, target, 0, TARGET_MR_MODE), -FI_ENODATA);
	EQ(granted_mr_mode(FI_EP_DGRAM, FI_MSG, DATAGRAM_MODE, 0), -FI_ENODATA);
	EQ(granted_mr_mode(FI_EP_DGRAM, FI_MSG, DATAGRAM_MODE | LOCAL_MR, 0), BASIC);
	an_old_program_runs();

	/* From API 2.5 on we write fields that an older host has no room for. */
	if (((uint32_t (*)(void))dlsym(RTLD_NEXT, "fi_version"))() >= FI_VERSION(2, 5))
		OK(fi_getinfo(FUTURE, NULL, NULL, 0, hints_for(FI_MSG), &info));
	return 0;
}

/* Two rail groups of four rails, each with a region that the other knows. */

#pragma once

#include "window.h"

#define RAILS 4
#define ACCESS (FI_SEND | FI_RECV | FI_READ | FI_WRITE | REMOTE)

struct group {
	struct fid_efa_rails *rails;
	struct fid_efa_rails_mr *mr;
	char name[256], desc[256];
	size_t name_len, desc_len;
	/* To the other's region. */
	struct fi_efa_transfer transfer;
};

/* On the four emulated adapters if there are as many, or else four times on one device. */
static inline void group_open(struct rig rig, struct group *group, void *memory, size_t len, enum fi_hmem_iface iface)
{
	struct fi_efa_rails_attr attr = { .wait_obj = FI_WAIT_FD };
	const char *device = rig.info->nic->device_attr->name;
	char devices[256];

	snprintf(devices, sizeof(devices), "%s,%s, %s,%s", device, device, device, device);
	attr.devices = getenv("EFA_EMU_ADAPTERS") && atoi(getenv("EFA_EMU_ADAPTERS")) == RAILS ? NULL : devices;
	OK(fi_fabric_efa_rails_open(rig.fabric, &attr, &group->rails, group));
	TRUE(group->rails->fid.context == group && fi_rails_efa_count(group->rails) == RAILS);
	OK(fi_rails_efa_mr_reg(group->rails, memory, len, ACCESS, iface, &group->mr, NULL));
	group->name_len = group->desc_len = sizeof(group->name);
	OK(fi_rails_efa_getname(group->rails, group->name, &group->name_len));
	OK(fi_rails_efa_mr_desc(group->rails, group->mr, group->desc, &group->desc_len));
}

static inline void group_meet(struct group *group, const struct group *other)
{
	group->transfer = (struct fi_efa_transfer){ .mr = group->mr, .desc = other->desc, .desc_len = other->desc_len };
	OK(fi_rails_efa_insert(group->rails, other->name, other->name_len, &group->transfer.peer));
}

/* Returns the next completion of `group`. `other` is progressed meanwhile. */
static inline struct fi_efa_completion group_next(const struct group *group, const struct group *other)
{
	struct fi_efa_completion entry;
	ssize_t rc;

	while ((rc = fi_rails_efa_poll(group->rails, &entry, 1)) == -FI_EAGAIN)
		OK(fi_rails_efa_poll(other->rails, NULL, 0));
	EQ(rc, 1);
	return entry;
}

/* Posts on `group`, and waits for a success that has `want` for flags. */
#define TRANSFER(call, group, other, want) do {                         \
	struct fi_efa_completion done_;                                  \
	OK(call);                                                        \
	done_ = group_next(&(group), &(other));                          \
	EQ(done_.err, 0);                                                \
	EQ(done_.flags, want);                                           \
	TRUE(done_.op_context == (group).transfer.context && !done_.err_text); \
} while (0)

static inline void group_close(struct group *group)
{
	OK(fi_close(&group->rails->fid));
	OK(fi_close(&group->mr->fid));
}

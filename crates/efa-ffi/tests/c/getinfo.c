/* fi_getinfo(3): what is offered, how hints narrow it, and the settings behind it. */

#include "rig.h"

static struct fi_info *g_info;

static int ask(struct fi_info *hints, const char *node, uint64_t flags)
{
	int rc;

	fi_freeinfo(g_info);
	g_info = NULL;
	rc = fi_getinfo(API, node, NULL, flags, hints, &g_info);
	fi_freeinfo(hints);
	return rc;
}

/* Asks with one hint set. */
#define ASK(field, value) ({ struct fi_info *h_ = hints_for(0); h_->field = (value); ask(h_, NULL, 0); })
#define REFUSED(field, value) EQ(ASK(field, value), -FI_ENODATA)
#define GIVES(field, value, want) do { OK(ASK(field, value)); if (g_info) EQ(g_info->field, want); } while (0)
#define KEPT(field, value) GIVES(field, value, value)

#define ALWAYS (FI_LOCAL_COMM | FI_REMOTE_COMM | FI_MULTI_RECV)

static void side_caps(void)
{
	struct fi_info *hints = hints_for(FI_TAGGED);

	hints->rx_attr->caps = FI_DIRECTED_RECV;
	EQ(ask(hints, NULL, 0), 0);
	EQ(g_info->rx_attr->caps, FI_TAGGED | FI_RECV | FI_DIRECTED_RECV | FI_MULTI_RECV);
}

static void offer(void)
{
	OK(ASK(domain_attr->mr_mode, TARGET_MR_MODE));
	EQ(g_info->caps, FI_MSG | FI_TAGGED | FI_SEND | FI_RECV | FI_DIRECTED_RECV | FI_SOURCE | ALWAYS |
			 FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE);
	EQ(g_info->mode, 0);
	EQ(g_info->addr_format, FI_ADDR_EFA);
	EQ(g_info->ep_attr->protocol, FI_PROTO_EFA);
	EQ(g_info->ep_attr->protocol_version, 4);
	EQ(g_info->domain_attr->threading, FI_THREAD_SAFE);
	EQ(g_info->domain_attr->data_progress, FI_PROGRESS_MANUAL);
	OK(strcmp(g_info->fabric_attr->name, "efa"));
	OK(strcmp(g_info->domain_attr->name, "shm-rdm"));
}

static void nic_survives_copies(void)
{
	struct fi_info *copy;
	char small[40];

	OK(ASK(caps, 0));
	copy = fi_dupinfo(g_info);
	OK(ASK(caps, 0));
	OK(strcmp(copy->nic->device_attr->name, "shm"));
	EQ(copy->nic->bus_attr->bus_type, g_info->nic->bus_attr->bus_type);
	EQ(copy->nic->link_attr->state, FI_LINK_UP);
	TRUE(strstr(fi_tostr(copy, FI_TYPE_INFO), "driver: efa-rs"));
	memset(small, 'x', sizeof(small));
	fi_tostr_r(small, 20, &copy->nic->fid, FI_TYPE_FID);
	TRUE(strlen(small) < 20 && small[20] == 'x');
	fi_freeinfo(copy);
}

static void narrowing(void)
{
	GIVES(caps, FI_TAGGED, FI_TAGGED | FI_SEND | FI_RECV | ALWAYS);
	EQ(g_info->rx_attr->caps, FI_TAGGED | FI_RECV | FI_MULTI_RECV);
	GIVES(caps, FI_MSG | FI_SEND, FI_MSG | FI_SEND | ALWAYS);
	KEPT(domain_attr->threading, FI_THREAD_DOMAIN);
	side_caps();
	KEPT(domain_attr->av_type, FI_AV_MAP);
	KEPT(tx_attr->op_flags, FI_DELIVERY_COMPLETE);
	KEPT(tx_attr->msg_order, FI_ORDER_SAS);
	KEPT(tx_attr->size, 1 << 20);
	KEPT(rx_attr->size, 1 << 20);
	KEPT(ep_attr->mem_tag_format, 0x0000ffff0000ffff);
	GIVES(tx_attr->size, 1, 4096);
	GIVES(domain_attr->mr_mode, 0, 0);
	GIVES(domain_attr->mr_mode, FI_MR_LOCAL | FI_MR_PROV_KEY | FI_MR_ENDPOINT, FI_MR_PROV_KEY);
	GIVES(mode, FI_CONTEXT | FI_CONTEXT2, 0);
	OK(ASK(domain_attr->name, strdup("shm-rdm")));
}

/* With no accelerator, only a software device grants FI_HMEM. */
static void no_hmem(void)
{
	struct fi_info *hints = hints_for(FI_TAGGED | FI_HMEM);

	setenv("CUDA_VISIBLE_DEVICES", "", 1), setenv("FI_HMEM", "cuda", 1);
	struct rig rig = rig_open(FI_THREAD_SAFE);

	hints->domain_attr->mr_mode = FI_MR_HMEM;
	EQ(ask(hints, NULL, 0), is_adapter(rig) ? -FI_ENODATA : 0);
	rig_close(rig);
}

static void refusals(void)
{
	REFUSED(caps, FI_RMA | FI_RMA_EVENT);
	REFUSED(addr_format, FI_SOCKADDR_IN);
	REFUSED(ep_attr->type, FI_EP_MSG);
	REFUSED(ep_attr->tx_ctx_cnt, 2);
	REFUSED(tx_attr->caps, FI_COLLECTIVE);
	REFUSED(tx_attr->op_flags, FI_COMMIT_COMPLETE);
	REFUSED(tx_attr->msg_order, FI_ORDER_WAW);
	REFUSED(tx_attr->inject_size, 1 << 20);
	REFUSED(tx_attr->size, (1 << 20) + 1);
	REFUSED(rx_attr->iov_limit, 5);
	REFUSED(domain_attr->data_progress, FI_PROGRESS_AUTO);
	REFUSED(domain_attr->cq_data_size, 8);
	REFUSED(domain_attr->name, strdup("shm-dgrm"));
	REFUSED(fabric_attr->name, strdup("efa-direct"));
}

static void one_sided(void)
{
	const uint64_t order = FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAW;
	struct fi_info *hints = hints_for(FI_ATOMIC);

	hints->domain_attr->mr_mode = TARGET_MR_MODE | FI_MR_ENDPOINT;
	hints->tx_attr->msg_order = order;
	OK(ask(hints, NULL, 0));
	EQ(g_info->domain_attr->mr_mode, TARGET_MR_MODE);
	EQ(g_info->rx_attr->caps, FI_ATOMIC | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_MULTI_RECV);
	TRUE(g_info->ep_attr->max_order_raw_size > 4096 && !g_info->ep_attr->max_order_war_size);

	/* A target must live with our keys and addresses. An initiator need not. */
	GIVES(caps, FI_RMA, FI_RMA | FI_READ | FI_WRITE | ALWAYS);
	for (int is_target = 0; is_target < 2; is_target++) {
		hints = hints_for(FI_RMA | (is_target ? FI_REMOTE_WRITE : FI_WRITE));
		hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED;
		EQ(ask(hints, NULL, 0), is_target ? -FI_ENODATA : 0);
	}
}

/* Each entry that a program with these modes gets, in order. */
static void lists(uint64_t mode, int mr_mode, const char *want)
{
	struct fi_info *hints = hints_for(FI_MSG);
	char got[256] = "";

	hints->ep_attr->type = FI_EP_UNSPEC;
	hints->mode = mode, hints->domain_attr->mr_mode = mr_mode;
	OK(ask(hints, NULL, 0));
	for (struct fi_info *info = g_info; info; info = info->next)
		sprintf(got + strlen(got), "%s/%s ", info->fabric_attr->name, info->domain_attr->name);
	OK(strcmp(got, want));
}

static void kinds(void)
{
	lists(~0ULL, FI_MR_LOCAL, "efa-direct/shm-rdm efa/shm-rdm efa/shm-dgrm ");
	lists(FI_CONTEXT2, FI_MR_LOCAL, "efa-direct/shm-rdm efa/shm-rdm ");
	lists(FI_CONTEXT, FI_MR_LOCAL, "efa/shm-rdm ");
	lists(~0ULL, 0, "efa/shm-rdm ");
}

/* libfabric 2.5 ends the structure with the largest values of a counter. */
static void counter_limits(void)
{
	struct fi_info *hints = hints_for(FI_MSG), *info;

	OK(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &info));
	TRUE(info->domain_attr->cntr_cnt > 0);
	for (size_t word = 26; word < 28 && fi_version() >= FI_VERSION(2, 5); word++)
		EQ(((uint64_t *)info->domain_attr)[word], UINT64_MAX);
	fi_freeinfo(info), fi_freeinfo(hints);
}

/* The first function of the class "network controller", or an empty string. */
static const char *network_controller(void)
{
	static char addr[32];
	FILE *found = popen("cd /sys/bus/pci/devices 2>/dev/null && grep -ls ^0x02 */class", "r");

	TRUE(found);
	if (fscanf(found, "%31[^/]", addr) != 1)
		*addr = 0;
	pclose(found);
	return addr;
}

/* NCCL's plug-in looks a NIC up in hwloc, so a software device names a function that exists. */
static void pci_bus(void)
{
	struct fi_info *hints;
	struct fi_bus_attr *bus;
	char addr[32] = "";

	OK(ASK(caps, 0));
	hints = fi_dupinfo(g_info), bus = hints->nic->bus_attr;
	if (bus->bus_type == FI_BUS_PCI)
		sprintf(addr, "%04x:%02x:%02x.%x", bus->attr.pci.domain_id, bus->attr.pci.bus_id,
			bus->attr.pci.device_id, bus->attr.pci.function_id);
	OK(strcmp(addr, network_controller()));
	OK(ask(fi_dupinfo(hints), NULL, 0));
	bus->bus_type = FI_BUS_PCI, bus->attr.pci.bus_id++;
	EQ(ask(hints, NULL, 0), -FI_ENODATA);
}

static void open_objects(void)
{
	struct rig rig = rig_open(FI_THREAD_SAFE);
	struct fi_info *hints = hints_for(FI_MSG);

	hints->mode = ~0ULL, hints->domain_attr->mr_mode = FI_MR_LOCAL;
	hints->domain_attr->domain = rig.domain;
	OK(ask(hints, NULL, 0));
	TRUE(g_info->domain_attr->domain == rig.domain && !g_info->mode && !g_info->next);
	rig_close(rig);
}

static void addresses(void)
{
	struct fi_info *hints = hints_for(0), *info;

	OK(fi_getinfo(API, "fe80::1", "7", 0, hints, &info));
	TRUE(info->dest_addrlen == ADDR_LEN && ((char *)info->dest_addr)[16] == 7);
	EQ(info->src_addrlen, ADDR_LEN);
	/* An answer serves as hints. */
	OK(ask(info, NULL, 0));
	EQ(((char *)g_info->dest_addr)[15], 1);
	EQ(fi_getinfo(API, NULL, "7", 0, hints, &info), -FI_ENODATA);
	OK(fi_getinfo(API, NULL, "7", FI_SOURCE, hints, &info));
	fi_freeinfo(info), fi_freeinfo(hints);

	OK(ask(hints_for(0), "fi_addr_efa://[fe80::1]:7:9", 0));
	TRUE(g_info && ((char *)g_info->dest_addr)[16] == 7);
	EQ(ask(hints_for(0), "not an address", 0), -FI_ENODATA);
	EQ(ask(hints_for(0), "fe80::1", FI_SOURCE), -FI_ENODATA);
}

static void provider_only(void)
{
	bool listed = false;

	OK(ask(NULL, NULL, FI_PROV_ATTR_ONLY));
	for (struct fi_info *info = g_info; info; info = info->next)
		listed |= !strcmp(info->fabric_attr->prov_name, "efa") &&
			  info->fabric_attr->prov_version == FI_VERSION(206, 0);
	TRUE(listed);
}

static void settings(void)
{
	struct fi_param *params;
	bool listed = false;
	int count;

	OK(fi_getparams(&params, &count));
	for (int i = 0; i < count; i++)
		listed |= !strcmp(params[i].name, "FI_EFA_BACKEND") && strstr(params[i].help_string, "shm");
	fi_freeparams(params);
	TRUE(listed);

	setenv("FI_EFA_TX_SIZE", " 8K", 1);
	GIVES(tx_attr->size, 0, 8192);
}

static void bad_setting_is_logged(void)
{
	struct fi_fabric_attr attr = { .name = "efa", .prov_name = "efa", .api_version = API };
	struct fid_fabric *fabric;
	FILE *log = tmpfile();
	int saved = dup(STDERR_FILENO), asked, opened;
	char text[4096] = "";

	setenv("FI_EFA_BACKLOG_SOFT_LIMIT", "%s%n many", 1);
	dup2(fileno(log), STDERR_FILENO);
	asked = ASK(caps, 0);
	opened = fi_fabric(&attr, &fabric, NULL);
	dup2(saved, STDERR_FILENO);
	EQ(asked, -FI_ENODATA);
	EQ(opened, -FI_EINVAL);
	TRUE(pread(fileno(log), text, sizeof(text) - 1, 0) > 0);
	TRUE(strstr(text, "FI_EFA_BACKLOG_SOFT_LIMIT=\"%s%n many\": expected a number"));
	fclose(log);
}

int main(void)
{
	alarm(DEADLINE_S);
	setenv("FI_EFA_BACKEND", "shm", 1);
	setenv("FI_LOG_LEVEL", "warn", 1);
	PART(offer());
	PART(nic_survives_copies());
	PART(narrowing());
	PART(refusals());
	PART(no_hmem());
	PART(one_sided());
	PART(kinds());
	PART(counter_limits());
	PART(pci_bus());
	PART(open_objects());
	PART(addresses());
	PART(provider_only());
	PART(settings());
	PART(bad_setting_is_logged());
	return 0;
}

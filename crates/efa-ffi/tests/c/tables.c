/* Tables and structures of fi_efa.h, where the program, the library and the provider do not match. */

#include "transcript.h"

/* The first call of each object's table, and the last. */
static void has_no_extensions(struct fid_fabric *fabric, struct fid_av *av, struct fid_ep *ep)
{
	struct fid_efa_rails *rails = NULL;
	struct fi_efa_peer_info info;
	struct fi_efa_stats stats;

	TRUE(!fi_fabric_efa_query(fabric, FI_EFA_FEATURE_EFA_RS));
	EQ(fi_fabric_efa_rails_open(fabric, NULL, &rails, NULL), -FI_ENOSYS);
	EQ(fi_av_efa_warm_up(av, ep, NULL, 0, 0), -FI_ENOSYS);
	EQ(fi_av_efa_peer_info(av, ep, 0, &info), -FI_ENOSYS);
	EQ(fi_ep_efa_stats(ep, &stats), -FI_ENOSYS);
	EQ(fi_ep_efa_set_landed(ep, 0, 0), -FI_ENOSYS);
	TRUE(!rails);
}

static void another_provider(struct rig ours, const char *name)
{
	struct fi_info *hints = hints_for(FI_MSG);
	struct fi_av_attr av_attr = { 0 };
	struct fi_efa_mr_attr mr_attr;
	struct fid_cq *cq;
	bool is_tcp = !strcmp(name, "tcp");
	struct node node;
	struct rig rig;

	free(hints->fabric_attr->prov_name);
	hints->fabric_attr->prov_name = strdup(name);
	OK(fi_getinfo(API, is_tcp ? "127.0.0.1" : NULL, NULL, is_tcp ? FI_SOURCE : 0, hints, &rig.info));
	fi_freeinfo(hints);
	OK(fi_fabric(rig.info->fabric_attr, &rig.fabric, NULL));
	OK(fi_domain(rig.fabric, rig.info, &rig.domain, NULL));
	OK(fi_av_open(rig.domain, &av_attr, &rig.av, NULL));
	OK(fi_cq_open(rig.domain, &(struct fi_cq_attr){ 0 }, &cq, NULL));
	node = node_bind(rig, cq);
	OK(fi_enable(node.ep));
	has_no_extensions(rig.fabric, rig.av, node.ep);
	EQ(fi_domain_efa_query_mr(rig.domain, NULL, &mr_attr), -FI_ENOSYS);
	EQ(fi_av_efa_warm_up(ours.av, node.ep, NULL, 0, 0), -FI_EINVAL);
	node_close(node);
	rig_close(rig);
}

static int g_answer;
static void *g_table;

static int answer(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context)
{
	(void)fid, (void)name, (void)flags, (void)context;
	if (g_table)
		*ops = g_table;
	return g_answer;
}

static void other_ways_to_say_no(void)
{
	struct fi_ops ops = { .size = sizeof(ops) };
	struct fid fid = { .ops = &ops };

#define HAS_NONE(fid) has_no_extensions((void *)(fid), (void *)(fid), (void *)(fid))
	HAS_NONE(NULL);
	HAS_NONE(&fid);
	/* Success with no table, and a failure with one. */
	ops.ops_open = answer;
	HAS_NONE(&fid);
	g_answer = -FI_EINVAL, g_table = &ops;
	HAS_NONE(&fid);
	/* The object's fi_ops table ends before ops_open. */
	g_answer = 0, ops.size = offsetof(struct fi_ops, ops_open);
	HAS_NONE(&fid);
	g_table = NULL;
}

/* A hook hands out our tables, but wraps the objects. */
static void behind_a_hook(void)
{
	struct fi_efa_stats stats;
	struct node node;
	struct rig rig;

	setenv("FI_HOOK", "noop", 1);
	setenv("FI_LOG_LEVEL", "warn", 1);
	rig = rig_open(FI_THREAD_SAFE);
	node = node_open(rig);
	EQ(fi_ep_efa_stats(node.ep, &stats), -FI_EINVAL);
	node_close(node);
	rig_close(rig);
}

static bool is_all(const void *bytes, int value, size_t len)
{
	return !len || (*(const unsigned char *)bytes == value && !memcmp(bytes, (const char *)bytes + 1, len - 1));
}

/* An older program's header had one call in the table, and fewer fields in each structure. */
static void older_program(struct rig rig, struct node node)
{
	struct old_stats { size_t size; struct fi_efa_volume sent[FI_EFA_MAX_SUBPROTOCOLS]; };
	struct old_ops { size_t size; int (*stats)(struct fid_ep *, struct old_stats *, size_t); };
	const struct old_ops *ops = fi_efa_find_ops(&node.ep->fid, "efa-rs ep ops");
	const struct fi_efa_ops_fabric *fabric_ops = fi_efa_find_ops(&rig.fabric->fid, FI_EFA_FABRIC_OPS);
	struct { struct old_stats stats; char margin[1024]; } found;
	struct fi_efa_rails_attr attr = { .place = "any", .devices = "beyond its end" };
	struct fid_efa_rails *rails;

	memset(&found, 0xee, sizeof(found));
	POST(fi_inject(node.ep, "abc", 3, node.addr), node.tx, NULL);
	OK(FI_EFA_CALL(ops, struct old_ops, stats, node.ep, &found.stats, sizeof(found.stats)));
	TRUE(found.stats.size == sizeof(found.stats) && found.stats.sent[FI_EFA_EAGER].bytes == 3);
	TRUE(is_all(found.margin, 0xee, sizeof(found.margin)));
	EQ(ops->stats(node.ep, &found.stats, 4), -FI_EINVAL);

	OK(fabric_ops->rails_open(rig.fabric, &attr, sizeof(attr.place), &rails, NULL));
	OK(fi_close(&rails->fid));
}

/* A newer program's header has one call more, and one field more in each structure. */
static void newer_program(struct rig rig, struct node node)
{
	struct new_ops { size_t size; void *known[sizeof(struct fi_efa_ops_ep) / sizeof(void *) - 1]; int (*new)(int); };
	const struct new_ops *new_ops = fi_efa_find_ops(&node.ep->fid, FI_EFA_EP_OPS);
	const struct fi_efa_ops_ep *ops = (const void *)new_ops;
	const struct fi_efa_ops_fabric *fabric_ops = fi_efa_find_ops(&rig.fabric->fid, FI_EFA_FABRIC_OPS);
	struct { struct fi_efa_stats stats; uint64_t new; } found = { .new = 1 };
	struct { struct fi_efa_rails_attr attr; uint64_t new; } asked = { .new = 1 };
	struct { struct fi_efa_completion entry; uint64_t new; } entries[2] = { { .new = 1 }, { .new = 1 } };
	struct fid_efa_rails *rails;

	EQ(FI_EFA_CALL(new_ops, struct new_ops, new, 0), -FI_ENOSYS);
	OK(ops->stats(node.ep, &found.stats, sizeof(found)));
	TRUE(found.stats.size == sizeof(found.stats) && found.new == 0);

	EQ(fabric_ops->rails_open(rig.fabric, &asked.attr, sizeof(asked), &rails, NULL), -FI_ENOSYS);
	asked.new = 0;
	OK(fabric_ops->rails_open(rig.fabric, &asked.attr, sizeof(asked), &rails, NULL));
	for (int i = 0; i < 2; i++)
		OK(fi_rails_efa_expect(rails, 5 + i, 0, NULL));
	EQ(rails->ops->wait(rails, &entries[0].entry, sizeof(*entries), 2, 0), 2);
	TRUE(entries[0].entry.data == 5 && entries[1].entry.data == 6 && !entries[0].new && !entries[1].new);
	OK(fi_close(&rails->fid));
}

/* The header's own calls on the real table, cut short as an older library had it. */
static void older_library(struct node node)
{
	static struct fi_efa_ops_ep table;
	struct fi_ops ops = { .size = sizeof(ops), .ops_open = answer };
	struct fid_ep ep = { .fid.ops = &ops };

	memcpy(&table, fi_efa_find_ops(&node.ep->fid, FI_EFA_EP_OPS), sizeof(table));
	g_answer = 0, g_table = &table;
	for (size_t calls = 0; calls < 4; calls++) {
		table.size = sizeof(size_t) + calls * sizeof(void *);
		/* A call that is made refuses this endpoint. */
		EQ(fi_ep_efa_stats(&ep, NULL), calls > 0 ? -FI_EINVAL : -FI_ENOSYS);
		EQ(fi_ep_efa_dump(&ep, NULL, 0), calls > 1 ? -FI_EINVAL : -FI_ENOSYS);
		EQ(fi_ep_efa_count_immediates(&ep), calls > 2 ? -FI_EINVAL : -FI_ENOSYS);
	}
}

int main(void)
{
	struct node node;
	struct rig rig;

	TRUE(strstr(transcript(behind_a_hook), "FI_HOOK has wrapped it"));
	rig = rig_open(FI_THREAD_SAFE);
	node = node_open(rig);
	another_provider(rig, "shm");
	another_provider(rig, "tcp");
	other_ways_to_say_no();
	older_program(rig, node);
	newer_program(rig, node);
	older_library(node);
	node_close(node);
	rig_close(rig);
	return 0;
}

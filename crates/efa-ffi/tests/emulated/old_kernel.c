/* `fork`, with libibverbs answering as on a kernel that does not copy pinned pages. */

#include "pair.h"
#include "sandbox.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>

static enum { DISABLED, ENABLED, UNNEEDED } g_status;
static bool g_is_too_late;

int ibv_is_fork_initialized(void)
{
	return g_status;
}

int ibv_fork_init(void)
{
	if (g_status == DISABLED && g_is_too_late)
		return EINVAL;
	if (g_status == DISABLED)
		g_status = ENABLED;
	return 0;
}

/* Whether no other process maps the page. The first write to one that is shared replaces it. */
static bool is_exclusive(const void *at)
{
	int pagemap = open("/proc/self/pagemap", O_RDONLY);
	uint64_t entry;

	EQ(pread(pagemap, &entry, sizeof(entry), (uintptr_t)at / getpagesize() * sizeof(entry)), 8);
	close(pagemap);
	return entry >> 56 & 1;
}

static unsigned char *g_neighbour;

/* As a library's that was loaded earlier, which runs before the provider's. */
static void in_child(void)
{
	++*g_neighbour;
}

/* The emulator pins nothing, so this kernel shares registered pages just as an old one does. */
static void parent_keeps_its_pages(void)
{
	enum { SHORT = 100000 };
	unsigned char *block = malloc(SHORT + 2), *buffer = block + 1, *after = buffer + SHORT;
	struct sigaction faults[2];
	struct fid_mr *mr;
	int ends[2], status;

	g_neighbour = block;
	OK(pthread_atfork(NULL, NULL, in_child));
	pair_open();
	OK(sigaction(SIGSEGV, NULL, &faults[0]));
	memset(buffer, 7, SHORT);
	*block = *after = 8;
	OK(fi_mr_reg(g_rig.domain, buffer, SHORT, FI_SEND | FI_RECV, 0, 0, 0, &mr, NULL));
	sends_register(1, 1);
	OK(pipe(ends));
	if (fork() == 0) {
		close(ends[1]);
		EQ(read(ends[0], &status, 1), 0);
		TRUE(buffer[0] == 7 && buffer[SHORT / 2] == 7 && buffer[SHORT - 1] == 7);
		TRUE(*block == 9 && *after == 8 && g_in[0] == g_out[LEN - 1]);
		free(block);
		_exit(0);
	}
	EQ(is_exclusive(buffer + SHORT / 2), g_status == DISABLED);
	/* What was only cached is shared as any memory is, so it must not be used again. */
	TRUE(!is_exclusive(g_out + LEN / 2));
	memset(buffer, 9, SHORT);
	sends_register(1, g_status == DISABLED ? 2 : 1);
	close(ends[1]);
	TRUE(wait(&status) > 0);
	OK(status);
	OK(fi_close(&mr->fid));
	/* Nothing stays behind. */
	OK(sigaction(SIGSEGV, NULL, &faults[1]));
	TRUE(faults[0].sa_handler == faults[1].sa_handler);
	if (fork() == 0)
		_exit(buffer[SHORT / 2] != 9);
	TRUE(wait(&status) > 0);
	OK(status);
	pair_close();
}

/* The child crashes if the buffer's page has the frame of `fork`, and then the log has said so. */
static void buffer_on_the_stack(void)
{
	char buffer[64] = "kept";
	struct fid_mr *mr;
	int status;

	setenv("FI_LOG_LEVEL", "warn", 1);
	pair_open();
	OK(fi_mr_reg(g_rig.domain, buffer, sizeof(buffer), FI_SEND | FI_RECV, 0, 0, 0, &mr, NULL));
	/* A handler of another library would write a file. */
	signal(SIGSEGV, SIG_DFL), signal(SIGABRT, SIG_DFL);
	OK(setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 }));
	if (fork() == 0)
		_exit(strcmp(buffer, "kept"));
	TRUE(wait(&status) > 0);
	TRUE(status == 0 || WIFSIGNALED(status));
	fputs(status ? "crashed\n" : "", stderr);
	sends_register(1, 1);
}

/* Where libibverbs hides pages the cache is off, and where nobody does each `fork` empties it. */
static void sends_and_forks(void)
{
	pair_open();
	for (int i = 1; i <= 2; i++) {
		if (fork() == 0)
			_exit(0);
		TRUE(wait(NULL) > 0);
		sends_register(1, g_status == UNNEEDED ? 1 : i);
	}
	pair_close();
}

static void asks_in_time(void)
{
	setenv("FI_EFA_FORK_SAFE", "1", 1);
	sends_and_forks();
	TRUE(g_status != DISABLED);
}

static void asks_too_late(void)
{
	struct fi_fabric_attr attr = { .name = "efa", .prov_name = "efa", .api_version = API };
	struct fid_fabric *fabric;

	g_is_too_late = true;
	setenv("FI_LOG_LEVEL", "warn", 1);
	setenv("FI_EFA_FORK_SAFE", "1", 1);
	TRUE(fi_fabric(&attr, &fabric, NULL) < 0);
}

int main(void)
{
	const char *text = transcript(buffer_on_the_stack);

	EQ(occurrences(text, "crashed"), occurrences(text, "will crash"));
	transcript(parent_keeps_its_pages);
	transcript(sends_and_forks);
	transcript(asks_in_time);
	TRUE(strstr(transcript(asks_too_late), "set RDMAV_FORK_SAFE=1 instead"));
	/* What libibverbs makes of RDMAV_FORK_SAFE. */
	g_status = ENABLED;
	transcript(sends_and_forks);
	g_status = UNNEEDED;
	transcript(parent_keeps_its_pages);
	transcript(asks_in_time);
	/* Such a kernel has no userfaultfd that would do. */
	g_status = DISABLED;
	deny_userfaultfd();
	transcript(parent_keeps_its_pages);
	return 0;
}

/* The registration cache, for a user without privileges. */

#include "pair.h"
#include "sandbox.h"

#include <grp.h>

#define NOBODY 65534

/* After the provider has been loaded, from where nobody may be allowed to read. */
static void drop_privileges(void)
{
	struct fi_info *info;

	OK(fi_getinfo(API, NULL, NULL, 0, hints_for(FI_MSG), &info));
	if (geteuid() == 0) {
		OK(setgroups(0, NULL) || setgid(NOBODY) || setuid(NOBODY));
		/* As if it had been started so. The emulator reads its files in /proc. */
		OK(prctl(PR_SET_DUMPABLE, 1));
	}
}

static void thousand_sends(void)
{
	drop_privileges();
	pair_open();
	sends_register(1000, 1);
	pair_close();
}

static void new_memory_at_the_old_address(void)
{
	drop_privileges();
	pair_open();
	sends_register(2, 1);
	OK(munmap(g_out, LEN) || munmap(g_in, LEN));
	TRUE(map(g_out) && map(g_in));
	sends_register(2, 2);
	/* Past libc's `madvise`. */
	OK(syscall(SYS_madvise, g_out, LEN, MADV_DONTNEED));
	OK(syscall(SYS_madvise, g_in, LEN, MADV_DONTNEED));
	sends_register(2, 3);
	pair_close();
}

static void turned_off(void)
{
	setenv("FI_EFA_MR_CACHE_ENABLE", "0", 1);
	pair_open();
	sends_register(5, 5);
	pair_close();
}

static void check_all(void)
{
	const char *text = transcript(thousand_sends);

	fputs(text, stdout);
	EQ(count(text, " reads="), 1000);
	/* The others are packet buffers. */
	TRUE(count(text, " registrations=") < 20);
	EQ(count(text, " deregistrations="), count(text, " registrations="));

	/* A stale key would fail a read, after which the message would still arrive in packets. */
	text = transcript(new_memory_at_the_old_address);
	EQ(count(text, " reads="), 6);
	EQ(count(text, " errors="), 0);

	transcript(turned_off);
}

int main(void)
{
	require_userfaultfd();
	check_all();
	deny_userfaultfd();
	check_all();
	return 0;
}

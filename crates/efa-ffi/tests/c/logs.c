/* FI_LOG_LEVEL selects the events of each layer. */

#include "transcript.h"

static void cause_events(void)
{
	struct fi_info *info;

	setenv("FI_EFA_RX_SIZE", "1k", 1);
	setenv("FI_EFA_USE_SM2", "1", 1);
	rig_close(rig_open(FI_THREAD_SAFE));
	setenv("FI_EFA_RX_SIZE", "many", 1);
	struct fi_info *hints = hints_for(FI_MSG);
	if (!fi_getinfo(API, NULL, NULL, 0, hints, &info))
		fi_freeinfo(info);
	fi_freeinfo(hints);
}

/* The machine seems to have no adapter, and no backend is named. */
static void fall_back(void)
{
	struct fi_info *hints = hints_for(FI_MSG), *info;

	unsetenv("FI_EFA_BACKEND");
	setenv("SYSFS_PATH", "/nonexistent", 1);
	OK(fi_getinfo(API, NULL, NULL, 0, hints, &info));
	fi_freeinfo(info), fi_freeinfo(hints);
}

int main(void)
{
	static const char *const levels[][2] = {
		{ "warn", "<warn> FI_EFA_RX_SIZE=\"many\": expected a number" },
		{ "info", "<info> FI_EFA_USE_SM2 is set, but has no meaning" },
		{ "debug", "<debug> FI_EFA_RX_SIZE is \"1k\"" },
	};

	for (size_t asked = 0; asked < COUNT(levels); asked++) {
		const char *text;

		setenv("FI_LOG_LEVEL", levels[asked][0], 1);
		text = transcript(cause_events);
		for (size_t level = 0; level < COUNT(levels); level++)
			EQ(occurrences(text, levels[level][1]), level <= asked);
	}
	setenv("FI_LOG_LEVEL", "warn", 1);
	const char *warning = strstr(transcript(fall_back), "<warn> udp stands in for EFA");
	TRUE(warning && strstr(warning, "Within this host, RDM endpoints use shm"));
	return 0;
}

/* What a piece of a test writes to standard error, in a process of its own. */

#pragma once

#include <sys/wait.h>

#include "rig.h"

/* `body` must succeed. The text lasts until the next call. */
static inline const char *transcript(void (*body)(void))
{
	static char text[1 << 20];
	FILE *file = tmpfile();
	pid_t child;
	ssize_t len;
	int status;

	fflush(stdout);
	TRUE((child = fork()) >= 0);
	if (child == 0) {
		dup2(fileno(file), STDERR_FILENO);
		body();
		exit(0);
	}
	EQ(waitpid(child, &status, 0), child);
	TRUE((len = pread(fileno(file), text, sizeof(text) - 1, 0)) >= 0);
	text[len] = 0;
	fclose(file);
	if (status)
		fputs(text, stderr);
	OK(status);
	return text;
}

static inline int occurrences(const char *text, const char *part)
{
	int count = 0;

	for (; (text = strstr(text, part)); text++)
		count++;
	return count;
}

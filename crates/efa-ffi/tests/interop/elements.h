/* The awkward values of each atomic datatype. */

#pragma once

#include <float.h>
#include <math.h>
#include <rdma/fi_atomic.h>

#include "side.h"

enum { VALUES = 8 };

/* Stores the `index`th of them. */
static void element_set(unsigned char *to, enum fi_datatype type, size_t size, unsigned index)
{
	static const double reals[VALUES] = { 0, -0.0, 1, -2.5, 0.1, FLT_MAX, INFINITY, NAN };
	static const float complexes[VALUES][2] = {
		{ 0, 0 }, { -0.0, 0 }, { 1, 0 }, { 0, 1 }, { -2.5, 0.125 }, { 3, -4 }, { INFINITY, 1 }, { NAN, 0 },
	};
	uint64_t top = 1ull << (8 * size - 1);
	uint64_t integers[VALUES] = { 0, 1, 2, -1, top, top - 1, 0x5a5a5a5a5a5a5a5a, -77 };
	float single = reals[index %= VALUES];

	if (type == FI_FLOAT)
		memcpy(to, &single, size);
	else if (type == FI_DOUBLE)
		memcpy(to, &reals[index], size);
	else if (type == FI_FLOAT_COMPLEX)
		memcpy(to, complexes[index], size);
	else if (type <= FI_UINT64)
		memcpy(to, &integers[index], size);
	else
		TRUE(!"a datatype that has values here");
}

/* Equal bits, except that which NaN comes of a calculation is the compiler's choice. */
static bool elements_agree(const unsigned char *a, const unsigned char *b, enum fi_datatype type,
			   size_t size)
{
	union { float single; double twice; } x, y;

	if (type == FI_FLOAT_COMPLEX)
		return elements_agree(a, b, FI_FLOAT, 4) && elements_agree(a + 4, b + 4, FI_FLOAT, 4);
	memcpy(&x, a, size);
	memcpy(&y, b, size);
	return !memcmp(a, b, size) || (type == FI_FLOAT && isnan(x.single) && isnan(y.single)) ||
	       (type == FI_DOUBLE && isnan(x.twice) && isnan(y.twice));
}

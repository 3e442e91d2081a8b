// The kernels, written once. Each instruction set's file includes this after it has defined:
//
//   LANES, TILE_VECTORS   the 32-bit lanes of a vector, and the vectors across a tile
//   load_*, store_*       a vector from or to LANES narrower numbers
//   larger, smaller       by lane; a NaN in the second argument is kept
//   nearest               rounded to integers
//   sum_lanes, max_lane   across a vector
//   add_pairs             the sums of neighbouring lanes of two vectors, in order
//   lanes_unlike          a bit for each lane that differs from a number
//   load_columns          eight 32-bit columns of LANES rows, a vector each
//   dot_words             adds two 16-bit products to each lane of WordSums, which `word_totals` reads
//   dot_bytes             adds four 8-bit products to each lane; optional, with BYTE_OFFSET added to its first side
#pragma once

#include "attention.h"
#include "product.h"

static double spin(Arithmetic arithmetic, int64_t rounds) {
    enum { CHAINS = 12 };
    static volatile int32_t opaque = 1;
    Ints x = ints(opaque), sums[CHAINS];
    UNROLL(chain, CHAINS) sums[chain] = ints(opaque);
    int products = 0;
    if (arithmetic == ARITHMETIC_F32) {
        Floats totals[CHAINS], factor = to_floats(x) * 1e-6f;
        UNROLL(chain, CHAINS) totals[chain] = to_floats(sums[chain]);
        for (int64_t round = 0; round < rounds; round++)
            UNROLL(chain, CHAINS) totals[chain] = totals[chain] * factor + factor;
        UNROLL(chain, CHAINS) sums[chain] = (Ints)totals[chain];
        products = 1;
    } else if (arithmetic == ARITHMETIC_WORDS) {
        WordSums totals[CHAINS] = {0};
        UNROLL(chain, CHAINS) totals[chain] = dot_words(totals[chain], sums[chain], x);
        for (int64_t round = 0; round < rounds; round++)
            UNROLL(chain, CHAINS) totals[chain] = dot_words(totals[chain], x, x);
        UNROLL(chain, CHAINS) sums[chain] = word_totals(totals[chain]);
        products = 2;
    } else {
#ifdef BYTE_OFFSET
        for (int64_t round = 0; round < rounds; round++)
            UNROLL(chain, CHAINS) sums[chain] = dot_bytes(sums[chain], x, x);
        products = 4;
#endif
    }
    UNROLL(chain, CHAINS) x |= sums[chain];
    opaque = (x[0] & 1) | 1;
    return 2.0 * products * LANES * CHAINS * (double)rounds;
}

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
//   load_q8_block         with it: a block of LANES rows of Q8_0 as that first side; returns their scales
#pragma once

#include "attention.h"
#include "peak.h"
#include "product_int16.h"
#ifdef BYTE_OFFSET
#include "product_int8.h"
#endif

static void multiply(const Product *product, Worker *worker) {
#ifdef BYTE_OFFSET
    if (most_byte_rows(product) > 0)
        return multiply_in_bytes(product, worker);
#endif
    multiply_in_words(product, worker);
}

// The kernels, written once. Each instruction set's file includes this after it has defined:
//
//   LANES, TILE_VECTORS   the 32-bit lanes of a vector, and the vectors across a tile
//   load_*, store_*       a vector from or to LANES narrower numbers
//   larger, smaller       by lane; a NaN in the second argument is kept
//   nearest               rounded to integers
//   sum_lanes, max_lane   across a vector
//   add_pairs             the sums of neighbouring lanes of two vectors, in order
//   lanes_unlike          a bit for each lane that differs from a number
//   low_halves            the f16 in the lower half of each lane
//   reciprocal            1 / x, of a finite x
//   fused                 a * b + c, rounded once
//   look_up               each byte, which is under 16, in a table
//   load_columns          eight 32-bit columns of LANES rows, a vector each; `load_four_columns` has four
//   dot_words             adds two 16-bit products to each lane of WordSums, which `word_totals` reads
//   dot_bytes             adds four 8-bit products to each lane; a signed first side needs BYTE_OFFSET added to it
//   NARROW_BYTE_SUMS      instead of it: `pair_products` and `add_pair_products` sum in 16 bits
#pragma once

#include "attention.h"
#include "elementwise.h"
#include "peak.h"
#include "product_int16.h"
#include "product_int8.h"
#include "recurrent.h"

static void multiply(const Product *product, Worker *worker) {
    if (most_byte_rows(product) > 0)
        multiply_in_bytes(product, worker);
    else
        multiply_in_words(product, worker);
}

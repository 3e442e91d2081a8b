// Products in 16-bit integers, which x86 does twice as fast as single precision.
//
// Each row is scaled to a Euclidean length just under 2^15 before it is rounded. By the Cauchy-Schwarz inequality no
// 32-bit sum can then overflow, and a row of 1,024 values keeps about 11 bits of a typical one.
#pragma once

#include "numbers.h"

enum {
    TILE_ROWS = 6,
    TILE_COLUMNS = TILE_VECTORS * LANES,
    PANEL = 64, // The columns that are packed together, in strips as wide as a tile.
    PANEL_VECTORS = PANEL / LANES,
    MAX_DEPTH = 1024, // A panel then takes 128 KiB, and stays in the second-level cache.
    WORD_LENGTH = 32700,
};

static float length_of(const float *values, int64_t padded) {
    Floats squares[PADDING / LANES] = {0}, total = {0};
    for (int64_t at = 0; at < padded; at += PADDING)
        UNROLL(part, PADDING / LANES) {
            Floats x = load_floats(values + at + part * LANES);
            squares[part] += x * x;
        }
    UNROLL(part, PADDING / LANES)
        total += squares[part];
    float sum = sum_lanes(total);
    if (sum > 1e-30f && sum < 1e30f)
        return sqrtf(sum);
    double wide = 0;
    for (int64_t at = 0; at < padded; at++)
        wide += (double)values[at] * values[at];
    return (float)sqrt(wide);
}

// Returns what one unit stands for. That is NaN if a value is not finite, so the results show it.
static float round_to_words(const float *values, int64_t padded, int16_t *words) {
    float length = length_of(values, padded), factor = length > 1e-33f ? WORD_LENGTH / length : 0;
    for (int64_t at = 0; at < padded; at += LANES)
        store_i16(words + at, nearest(load_floats(values + at) * factor));
    return isfinite(length) ? length / WORD_LENGTH : NAN;
}

// Where a panel of `steps` pairs of words keeps the first pair of its vector number `vector`.
INLINE int64_t panel_offset(int64_t steps, int vector) {
    return vector / TILE_VECTORS * steps * TILE_VECTORS + vector % TILE_VECTORS;
}

// Turns LANES rows of words into one vector of a panel.
static void put_in_panel(const int16_t *words, int64_t padded, Ints *panel, int vector) {
    Ints *to = panel + panel_offset(padded / 2, vector);
    for (int64_t step = 0; step < padded / 2; step += 8) {
        Ints columns[8];
        load_columns(columns, lines_from(words + 2 * step, padded * sizeof *words), 0);
        UNROLL(index, 8)
            to[(step + index) * TILE_VECTORS] = columns[index];
    }
}

// Pairs of words that each meet a whole vector of the panel. The strides are in bytes.
typedef struct {
    const char *data;
    size_t row_stride, step_stride;
} Pairs;

// With `fetch`, the next tile's rows are fetched meanwhile. They must follow this one's with no gaps.
INLINE void multiply_words(int rows, int vectors, Pairs pairs, const Ints *strip, int64_t steps, bool fetch,
                           Ints totals[TILE_ROWS][TILE_VECTORS]) {
    WordSums sums[TILE_ROWS][TILE_VECTORS];
    UNROLL(row, rows)
        UNROLL(vector, vectors)
            sums[row][vector] = (WordSums){0};
    for (int64_t step = 0; step < steps; step++) {
        Ints columns[TILE_VECTORS];
        UNROLL(vector, vectors)
            columns[vector] = strip[step * TILE_VECTORS + vector];
        if (fetch)
            __builtin_prefetch((const void *)((uintptr_t)pairs.data + rows * pairs.row_stride + step * TILE_ROWS * 4),
                               0, 2);
        UNROLL(row, rows) {
            Ints pair = ints(load_i32(pairs.data + row * pairs.row_stride + step * pairs.step_stride));
            UNROLL(vector, vectors)
                sums[row][vector] = dot_words(sums[row][vector], columns[vector], pair);
        }
    }
    UNROLL(row, rows)
        UNROLL(vector, vectors)
            totals[row][vector] = word_totals(sums[row][vector]);
}

// Calls `tile` with a constant count of rows: `left` rounded up to 2, 4 or 6. The operand has an even count of rows.
#define WITH_ROWS(left, tile, ...)                                                                                     \
    ((left) > 4 ? tile(6, __VA_ARGS__) : (left) > 2 ? tile(4, __VA_ARGS__) : tile(2, __VA_ARGS__))

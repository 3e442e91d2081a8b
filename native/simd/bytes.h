// Products of Q8_0 weights in 8-bit integers. The weights are used as they are, and the inputs are rounded as the
// engine rounds them, with a scale for every 32 values.
#pragma once

#include "words.h"

// A tile holds integer sums for the current block and float sums beside them, so it is only two vectors wide.
enum { BYTE_VECTORS = 2, BYTE_COLUMNS = BYTE_VECTORS * LANES, QUADS = Q8_BLOCK / 4 };

typedef struct {
    int8_t values[Q8_BLOCK];
    float scale;
    int32_t start; // What cancels the weights' BYTE_OFFSET.
} InputBlock;

typedef struct {
    Ints quads[QUADS][BYTE_VECTORS];
    Floats scales[BYTE_VECTORS];
} WeightBlock;

static void round_to_bytes(const float *values, int64_t count, InputBlock *blocks) {
    enum { PARTS = Q8_BLOCK / LANES };
    for (int64_t at = 0; at < count; at += Q8_BLOCK, blocks++) {
        Floats x[PARTS], largest = {0}, poison = {0}, total = {0};
        UNROLL(part, PARTS) {
            x[part] = load_floats(values + at + part * LANES);
            largest = larger(largest, (Floats)((Ints)x[part] & INT32_MAX));
            poison += x[part] * 0; // NaN, unless every value is finite.
        }
        float bound = max_lane(largest), factor = bound > 1e-33f ? 127 / bound : 0;
        UNROLL(part, PARTS) {
            Ints rounded = nearest(x[part] * factor);
            store_i8(blocks->values + part * LANES, rounded);
            total += to_floats(rounded);
        }
        float sum = sum_lanes(total + poison);
        blocks->scale = isnan(sum) ? NAN : bound / 127;
        blocks->start = isnan(sum) ? 0 : -BYTE_OFFSET * (int32_t)sum;
    }
}

// Turns `count` blocks of LANES rows into one vector of a strip.
static void put_in_strip(const char *from, size_t stride, int64_t count, WeightBlock *strip, int vector) {
    for (int64_t block = 0; block < count; block++, from += sizeof(BlockQ8)) {
        Ints quads[QUADS];
        load_columns(quads, from + offsetof(BlockQ8, values), stride);
        UNROLL(quad, QUADS) strip[block].quads[quad][vector] = (Ints)((Bits)quads[quad] ^ BYTE_OFFSET * 0x01010101u);
        uint16_t *scales = (uint16_t *)&strip[block].scales[vector];
        UNROLL(row, LANES) memcpy(scales + row, from + row * stride, sizeof *scales);
    }
    // Apart, because a vector cannot be loaded at once from narrow stores that are still under way.
    for (int64_t block = 0; block < count; block++)
        strip[block].scales[vector] = load_f16(&strip[block].scales[vector]);
}

// Each block also fetches `pace` bytes from `ahead`.
INLINE void multiply_bytes(int rows, const InputBlock *inputs, const WeightBlock *strip, int64_t count,
                           const char *ahead, size_t pace, Floats *out) {
    Floats totals[TILE_ROWS][BYTE_VECTORS];
    UNROLL(row, rows) UNROLL(vector, BYTE_VECTORS) totals[row][vector] = floats(0);
    for (int64_t block = 0; block < count; block++) {
        Ints sums[TILE_ROWS][BYTE_VECTORS];
        prefetch((const void *)((uintptr_t)ahead + block * pace), pace);
        UNROLL(row, rows) UNROLL(vector, BYTE_VECTORS) sums[row][vector] = ints(inputs[row * count + block].start);
        UNROLL(quad, QUADS) UNROLL(row, rows) {
            Ints input = ints(load_i32(inputs[row * count + block].values + 4 * quad));
            UNROLL(vector, BYTE_VECTORS)
            sums[row][vector] = dot_bytes(sums[row][vector], strip[block].quads[quad][vector], input);
        }
        UNROLL(row, rows) UNROLL(vector, BYTE_VECTORS) {
            Floats scale = strip[block].scales[vector] * inputs[row * count + block].scale;
            totals[row][vector] += to_floats(sums[row][vector]) * scale;
        }
    }
    UNROLL(row, rows) UNROLL(vector, BYTE_VECTORS) out[row * PANEL_VECTORS + vector] = totals[row][vector];
}

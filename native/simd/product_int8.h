// The product of Q8_0 weights in 8-bit integers. The inputs are rounded as the engine rounds them, with a scale for
// every 32 values. The weights are read once, in the order in which they are stored: a block of a strip of them is
// transposed in registers, and stays there while a group of inputs goes past. So few inputs cost no more than one.
#pragma once

#include "finish.h"

enum {
    QUADS = Q8_BLOCK / 4,
    STRIP_VECTORS = 2, // A block of the strip takes 16 registers, and each input that is loaded serves two products.
    STRIP = STRIP_VECTORS * LANES,
    GROUP_ROWS = 128,      // Their sums take half of the first-level cache.
    PRIVATE_VALUES = 8192, // So few inputs take each thread less time to round than to wait for.
};

typedef struct {
    int8_t values[Q8_BLOCK];
    float scale;
    int32_t start; // What cancels the weights' BYTE_OFFSET.
} InputBlock;

// The rows of a product whose inputs fit in shared memory. They are stored by group, then block, then row.
typedef struct {
    const Product *product;
    int64_t first_row, rows, group, blocks;
    InputBlock *inputs;
} Round;

static void round_to_bytes(const float *values, int64_t count, InputBlock *blocks, int64_t stride) {
    enum { PARTS = Q8_BLOCK / LANES };
    for (int64_t at = 0; at < count; at += Q8_BLOCK, blocks += stride) {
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

static void round_row(const Round *round, int64_t row, float *buffer) {
    enum { PIECE = 4 * MAX_BLOCK };
    const Rows *inputs = &round->product->inputs;
    int64_t first = row / round->group * round->group, rows = min(round->group, round->rows - first);
    for (int64_t start = 0, depth = round->product->depth; start < depth; start += PIECE) {
        const char *from = row_at(inputs, round->first_row + row, 0) + bytes_for(inputs, start);
        int64_t count = min(PIECE, depth - start);
        InputBlock *to = round->inputs + first * round->blocks + start / Q8_BLOCK * rows + row - first;
        round_to_bytes(as_floats(inputs, from, count, buffer), count, to, rows);
    }
}

typedef struct {
    Ints quads[STRIP_VECTORS][QUADS];
    Floats scales[STRIP_VECTORS];
} WeightBlock;

INLINE void add_block(int rows, const WeightBlock *weights, const InputBlock *inputs, Floats *totals) {
    Ints sums[4][STRIP_VECTORS];
    UNROLL(row, rows)
        UNROLL(vector, STRIP_VECTORS)
            sums[row][vector] = ints(inputs[row].start);
    UNROLL(quad, QUADS)
        UNROLL(row, rows) {
            Ints input = ints(load_i32(inputs[row].values + 4 * quad));
            UNROLL(vector, STRIP_VECTORS)
                sums[row][vector] = dot_bytes(sums[row][vector], weights->quads[vector][quad], input);
        }
    UNROLL(row, rows) {
        float scale = inputs[row].scale;
        UNROLL(vector, STRIP_VECTORS)
            totals[row * STRIP_VECTORS + vector] += to_floats(sums[row][vector]) * (weights->scales[vector] * scale);
    }
}

// `ahead` is fetched meanwhile, as much of it as the strip is long; it may be NULL.
NOINLINE void multiply_strip(const char *strip, size_t stride, int64_t blocks, const InputBlock *inputs, int64_t rows,
                             const char *ahead, Floats *totals) {
    enum { PACE = STRIP * sizeof(BlockQ8) };
    memset(totals, 0, rows * STRIP * sizeof(float));
    for (int64_t block = 0; block < blocks; block++, strip += sizeof(BlockQ8), inputs += rows) {
        WeightBlock weights;
        UNROLL(vector, STRIP_VECTORS) {
            if (ahead)
                prefetch((const void *)((uintptr_t)ahead + block * PACE + vector * PACE / STRIP_VECTORS),
                         PACE / STRIP_VECTORS);
            weights.scales[vector] = load_q8_block(weights.quads[vector], strip + vector * LANES * stride, stride);
        }
        int64_t row = 0;
        for (; row + 4 <= rows; row += 4)
            add_block(4, &weights, inputs + row, totals + row * STRIP_VECTORS);
        for (; row < rows; row++)
            add_block(1, &weights, inputs + row, totals + row * STRIP_VECTORS);
    }
}

// The last strip of a matrix ends at its edge, and so may repeat some columns of the one before. Those are dropped.
static void run_strips(const Round *round, int64_t first, int64_t end, int64_t first_row, int64_t end_row,
                       Floats *totals) {
    const Product *product = round->product;
    size_t stride = product->weights.stride;
    prefetch(row_at(&product->weights, first * STRIP, 0), STRIP * round->blocks * sizeof(BlockQ8));
    for (int64_t strip = first; strip < end; strip++) {
        Target target = {strip * STRIP, min(STRIP, product->columns - strip * STRIP), true, true};
        const char *weights = row_at(&product->weights, target.column + target.columns - STRIP, 0);
        for (int64_t row = first_row; row < end_row; row += round->group) {
            int64_t rows = min(round->group, end_row - row);
            const char *ahead = row == first_row && strip + 1 < end ? weights + STRIP * stride : NULL;
            prefetch_target(product, target, round->first_row + row, rows);
            multiply_strip(weights, stride, round->blocks, round->inputs + row * round->blocks, rows, ahead, totals);
            finish_tile(product, target, round->first_row + row, rows, (float *)totals + STRIP - target.columns, STRIP);
        }
    }
}

static void run_round(Round *round, Worker *worker) {
    char *scratch = worker->own;
    Floats *buffer = carve(&scratch, GROUP_ROWS * STRIP * sizeof(float) + 4 * MAX_BLOCK * sizeof(float));
    bool is_private = round->rows * round->product->depth <= PRIVATE_VALUES;
    round->inputs = (InputBlock *)(is_private ? scratch : worker->shared);
    for (int64_t row = 0; is_private && row < round->rows; row++)
        round_row(round, row, (float *)buffer);
    int64_t task, step = min(24, divide_up(round->rows, worker->threads));
    for (begin_stage(worker, is_private ? 0 : divide_up(round->rows, step)); next_task(worker, &task);)
        for (int64_t row = task * step; row < min((task + 1) * step, round->rows); row++)
            round_row(round, row, (float *)buffer);

    // A task's first strip is not fetched ahead, so the fewer the rows, the longer the runs of strips.
    int64_t strips = divide_up(round->product->columns, STRIP), groups = divide_up(round->rows, round->group);
    int64_t runs = min(strips, round_up(divide_up(strips * (round->rows + 16), 1024), worker->threads));
    int64_t parts = min(groups, divide_up(6 * worker->threads, runs));
    for (begin_stage(worker, runs * parts); next_task(worker, &task);) {
        int64_t run = task % runs, part = task / runs;
        run_strips(round, run * strips / runs, (run + 1) * strips / runs, part * groups / parts * round->group,
                   min((part + 1) * groups / parts * round->group, round->rows), buffer);
    }
}

static int64_t most_byte_rows(const Product *product) {
    bool is_possible = product->weights.format == FORMAT_Q8_0 && product->columns >= STRIP;
    return is_possible ? SHARED_BYTES / (product->depth / Q8_BLOCK * sizeof(InputBlock)) : 0;
}

static void multiply_in_bytes(const Product *product, Worker *worker) {
    int64_t rows = even_part(product->rows, most_byte_rows(product), 1);
    Round round = {.product = product, .group = even_part(rows, GROUP_ROWS, 4), .blocks = product->depth / Q8_BLOCK};
    for (round.first_row = 0; round.first_row < product->rows; round.first_row += rows) {
        round.rows = min(rows, product->rows - round.first_row);
        run_round(&round, worker);
    }
}

// The matrix product. All threads round a block of the inputs into shared memory. Then each takes a panel of the
// weights at a time, converts it in its own cache, and runs the inputs past it: no second copy of a matrix is held.
#pragma once

#include "words.h"
#ifdef BYTE_OFFSET
#include "bytes.h"
#endif

enum {
    MAX_BLOCK_ROWS = 1026,
    ROWS_PER_TASK = 24,  // When rounding the inputs.
    PANEL_COST_ROWS = 24 // Converting a panel takes about as long as running this many rows past it.
};

// The part of a product whose inputs fit in shared memory. Its depth is worked through in slices.
typedef struct {
    const Product *product;
    bool in_bytes;
    int64_t first_row, rows, even_rows;
    int64_t start, end, slice;
    size_t slice_bytes; // Of all rows.
    char *inputs;
    float *scales;
} Block;

typedef Floats Tile[TILE_ROWS][PANEL_VECTORS];

// Where a tile's sums go, and what else is due there.
typedef struct {
    int64_t column, columns;
    bool is_first, is_last; // Of the slices.
} Target;

INLINE Floats load_some(const float *from, int64_t count) {
    float values[LANES] = {0};
    return count >= LANES ? load_floats(from) : load_floats(memcpy(values, from, count * sizeof *from));
}

INLINE void finish_vector(const Product *product, Target target, int64_t at, int column, int64_t count, Floats x) {
    if (!target.is_first)
        x += load_some(product->out + at, count);
    else if (product->bias)
        x += load_some(product->bias + target.column + column, count);
    if (target.is_last && product->activation.linear != 0)
        x *= sigmoid(x * (product->activation.linear + product->activation.cubic * x * x));
    if (target.is_last && product->residual)
        x += load_some(product->residual + at, count);
    memcpy(product->out + at, &x, min(count, LANES) * sizeof(float));
}

NOINLINE void finish_tile(const Product *shared, Target target, int64_t first_row, int64_t rows, Tile tile) {
    const Product product = *shared; // No store can change a copy, so it stays in registers.
    for (int64_t row = 0; row < rows; row++) {
        int64_t at = (first_row + row) * product.columns + target.column;
        int column = 0;
        for (; column + LANES <= target.columns; column += LANES)
            finish_vector(&product, target, at + column, column, LANES, tile[row][column / LANES]);
        if (column < target.columns)
            finish_vector(&product, target, at + column, column, target.columns - column, tile[row][column / LANES]);
    }
}

static void prefetch_target(const Product *product, Target target, int64_t first_row, int64_t rows) {
    for (int64_t row = first_row; row < first_row + rows; row++) {
        int64_t at = row * product->columns + target.column;
        prefetch(product->out + at, PANEL * sizeof(float));
        if (target.is_last && product->residual)
            prefetch(product->residual + at, PANEL * sizeof(float));
    }
}

static void round_inputs(const Block *block, int64_t row, float *buffer) {
    const Rows *inputs = &block->product->inputs;
    const char *from = row_at(inputs, block->first_row + min(row, block->rows - 1), 0);
    for (int64_t start = block->start, index = 0; start < block->end; start += block->slice, index++) {
        int64_t depth = min(block->slice, block->end - start), padded = round_up(depth, PADDING);
        const float *values = as_floats(inputs, from + bytes_for(inputs, start), depth, buffer);
        void *slice = block->inputs + index * block->slice_bytes;
#ifdef BYTE_OFFSET
        if (block->in_bytes) {
            round_to_bytes(values, depth, (InputBlock *)slice + row * depth / Q8_BLOCK);
            continue;
        }
#endif
        block->scales[index * block->even_rows + row] = round_to_words(values, padded, (int16_t *)slice + row * padded);
    }
}

INLINE void word_tile(int rows, Pairs pairs, const float *row_scales, const Ints *strip, const Floats *column_scales,
                      int64_t steps, Floats *out) {
    Ints totals[TILE_ROWS][TILE_VECTORS];
    multiply_words(rows, pairs, strip, steps, pairs.data + rows * pairs.row_stride, totals);
    UNROLL(row, rows) UNROLL(vector, TILE_VECTORS) {
        out[row * PANEL_VECTORS + vector] = to_floats(totals[row][vector]) * column_scales[vector] * row_scales[row];
    }
}

static void pack_weights(const Rows *weights, Target target, int64_t start, int64_t depth, Ints *panel, float *scales,
                         char *scratch) {
    int64_t padded = round_up(depth, PADDING);
    float *buffer = carve(&scratch, MAX_DEPTH * sizeof(float));
    int16_t *words = carve(&scratch, LANES * MAX_DEPTH * sizeof(int16_t));
    size_t offset = bytes_for(weights, start), bytes = bytes_for(weights, depth);
    for (int column = 0; column < round_up(target.columns, TILE_COLUMNS); column++) {
        const char *from = row_at(weights, target.column + min(column, target.columns - 1), 0) + offset;
        prefetch((const void *)((uintptr_t)from + 2 * weights->stride), bytes);
        const float *values = as_floats(weights, from, depth, buffer);
        scales[column] = round_to_words(values, padded, words + column % LANES * padded);
        if (column % LANES == LANES - 1)
            put_in_panel(words, padded, panel, column / LANES);
    }
}

NOINLINE void run_words(const Block *block, Target target, int64_t index, int64_t first, int64_t end, char *scratch) {
    const Product *product = block->product;
    int64_t start = block->start + index * block->slice, depth = min(block->slice, block->end - start);
    int64_t padded = round_up(depth, PADDING), steps = padded / 2;
    Ints *panel = carve(&scratch, PANEL * MAX_DEPTH * sizeof(int16_t));
    Floats *scales = carve(&scratch, PANEL * sizeof(float));
    pack_weights(&product->weights, target, start, depth, panel, (float *)scales, scratch);
    for (int64_t row = first; row < end; row += TILE_ROWS) {
        Tile tile;
        int64_t rows = min(TILE_ROWS, end - row);
        Pairs pairs = {block->inputs + index * block->slice_bytes + row * steps * 4, steps * 4, 4};
        prefetch_target(product, target, block->first_row + row, rows);
        for (int vector = 0; vector * LANES < target.columns; vector += TILE_VECTORS)
            WITH_ROWS(rows, word_tile, pairs, block->scales + index * block->even_rows + row,
                      panel + panel_offset(steps, vector), scales + vector, steps, &tile[0][vector]);
        finish_tile(product, target, block->first_row + row, rows, tile);
    }
}

#ifdef BYTE_OFFSET
static void pack_q8_weights(const Rows *weights, Target target, int64_t start, int64_t count, WeightBlock *panel,
                            char *scratch) {
    size_t bytes = count * sizeof(BlockQ8), offset = bytes_for(weights, start);
    for (int column = 0; column < round_up(target.columns, BYTE_COLUMNS); column += LANES) {
        WeightBlock *strip = panel + column / BYTE_COLUMNS * count;
        int vector = column / LANES % BYTE_VECTORS;
        if (column + LANES <= target.columns) {
            put_in_strip(row_at(weights, target.column + column, 0) + offset, weights->stride, count, strip, vector);
            continue;
        }
        for (int lane = 0; lane < LANES; lane++) { // Past the matrix's edge its last row stands in.
            int64_t row = target.column + min(column + lane, target.columns - 1);
            memcpy(scratch + lane * bytes, row_at(weights, row, 0) + offset, bytes);
        }
        put_in_strip(scratch, bytes, count, strip, vector);
    }
}

NOINLINE void run_bytes(const Block *block, Target target, int64_t index, int64_t first, int64_t end, char *scratch) {
    const Product *product = block->product;
    int64_t start = block->start + index * block->slice, count = min(block->slice, block->end - start) / Q8_BLOCK;
    WeightBlock *panel = carve(&scratch, PANEL / BYTE_COLUMNS * MAX_DEPTH / Q8_BLOCK * sizeof(WeightBlock));
    pack_q8_weights(&product->weights, target, start, count, panel, scratch);
    for (int64_t row = first; row < end; row += TILE_ROWS) {
        Tile tile;
        int64_t rows = min(TILE_ROWS, end - row);
        const InputBlock *inputs = (const InputBlock *)(block->inputs + index * block->slice_bytes) + row * count;
        prefetch_target(product, target, block->first_row + row, rows);
        for (int strip = 0; strip * BYTE_COLUMNS < target.columns; strip++) {
            size_t pace = TILE_ROWS * sizeof(InputBlock) / (PANEL / BYTE_COLUMNS);
            const char *ahead = (const char *)(inputs + rows * count) + strip * count * pace;
            WITH_ROWS(rows, multiply_bytes, inputs, panel + strip * count, count, ahead, pace,
                      &tile[0][strip * BYTE_VECTORS]);
        }
        finish_tile(product, target, block->first_row + row, rows, tile);
    }
}
#endif

static void run_panel(const Block *block, int64_t panel, int64_t first, int64_t end, char *scratch) {
    const Product *product = block->product;
    Target target = {.column = panel * PANEL, .columns = min(PANEL, product->columns - panel * PANEL)};
    for (int64_t start = block->start, index = 0; start < block->end; start += block->slice, index++) {
        target.is_first = start == 0;
        target.is_last = start + block->slice >= product->depth;
#ifdef BYTE_OFFSET
        if (block->in_bytes) {
            run_bytes(block, target, index, first, end, scratch);
            continue;
        }
#endif
        run_words(block, target, index, first, end, scratch);
    }
}

// With too few panels to keep the threads evenly busy, rows are split too, though each part converts the panel again.
static int64_t rows_per_part(int64_t rows, int64_t panels, int threads) {
    int64_t best = 0, least = INT64_MAX;
    for (int parts = 1; parts <= threads; parts++) {
        int64_t size = round_up(divide_up(rows, parts), TILE_ROWS);
        int64_t time = divide_up(panels * divide_up(rows, size), threads) * (size + PANEL_COST_ROWS);
        if (time < least)
            best = size, least = time;
    }
    return best;
}

static void run_block(const Block *block, Worker *worker) {
    int64_t task, step = min(ROWS_PER_TASK, divide_up(block->even_rows, worker->threads));
    for (begin_stage(worker, divide_up(block->even_rows, step)); next_task(worker, &task);)
        for (int64_t row = task * step; row < min((task + 1) * step, block->even_rows); row++)
            round_inputs(block, row, (float *)worker->own);

    int64_t panels = divide_up(block->product->columns, PANEL);
    int64_t part = rows_per_part(block->rows, panels, worker->threads);
    for (begin_stage(worker, panels * divide_up(block->rows, part)); next_task(worker, &task);) {
        int64_t first = task / panels * part;
        run_panel(block, task % panels, first, min(first + part, block->rows), worker->own);
    }
}

static void multiply(const Product *product, Worker *worker) {
    int64_t unit = max(PADDING, max(product->weights.block, product->inputs.block));
    int64_t block_rows = even_part(product->rows, MAX_BLOCK_ROWS, TILE_ROWS);
    Block block = {.product = product, .slice = even_part(product->depth, MAX_DEPTH, unit)};
    block.slice_bytes = block_rows * block.slice * sizeof(int16_t);
#ifdef BYTE_OFFSET
    block.in_bytes = product->weights.format == FORMAT_Q8_0;
    if (block.in_bytes)
        block.slice_bytes = block_rows * block.slice / Q8_BLOCK * sizeof(InputBlock);
#endif
    int64_t slices = (SHARED_BYTES - 2 * CACHE_LINE) / (block.slice_bytes + block_rows * sizeof(float));
    char *shared = worker->shared;
    block.inputs = carve(&shared, slices * block.slice_bytes);
    block.scales = carve(&shared, slices * block_rows * sizeof(float));
    for (block.first_row = 0; block.first_row < product->rows; block.first_row += block_rows) {
        block.rows = min(block_rows, product->rows - block.first_row);
        block.even_rows = round_up(block.rows, 2);
        for (block.start = 0; block.start < product->depth; block.start = block.end) {
            block.end = min(product->depth, block.start + slices * block.slice);
            run_block(&block, worker);
        }
    }
}

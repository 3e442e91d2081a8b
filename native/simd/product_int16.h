// The matrix product in 16-bit integers. All threads round a block of the inputs into shared memory. Then each takes a
// panel of the weights at a time, converts it in its own cache, and runs the inputs past it: no second copy of a matrix
// is held.
#pragma once

#include "finish.h"
#include "int16.h"

enum {
    MAX_BLOCK_ROWS = 1026,
    ROWS_PER_TASK = 24,  // When rounding the inputs.
    PANEL_COST_ROWS = 24 // Converting a panel takes about as long as running this many rows past it.
};

// The part of a product whose inputs fit in shared memory. Its depth is worked through in slices.
typedef struct {
    const Product *product;
    int64_t first_row, rows, even_rows;
    int64_t start, end, slice;
    size_t slice_bytes; // Of all rows.
    char *inputs;
    float *scales;
} Block;

static void round_inputs(const Block *block, int64_t row, int64_t end, float *buffer) {
    const Rows *inputs = &block->product->inputs;
    const char *from = input_row(block->product, block->first_row + min(row, block->rows - 1));
    for (int64_t start = block->start, index = 0; start < block->end; start += block->slice, index++) {
        int64_t depth = min(block->slice, block->end - start), padded = round_up(depth, PADDING);
        prefetch((const void *)((uintptr_t)from + inputs->stride + bytes_for(inputs, start)), bytes_for(inputs, depth));
        const float *values = as_floats(inputs, from + bytes_for(inputs, start), depth, buffer);
        void *slice = block->inputs + index * block->slice_bytes;
        if (row + 1 < end)
            prefetch_to_write((int16_t *)slice + (row + 1) * padded, padded * sizeof(int16_t));
        block->scales[index * block->even_rows + row] = round_to_words(values, padded, (int16_t *)slice + row * padded);
    }
}

INLINE void word_tile(int rows, Pairs pairs, const float *row_scales, const Ints *strip, const Floats *column_scales,
                      int64_t steps, Floats *out) {
    Ints totals[TILE_ROWS][TILE_VECTORS];
    multiply_words(rows, TILE_VECTORS, pairs, strip, steps, true, totals);
    UNROLL(row, rows)
        UNROLL(vector, TILE_VECTORS) {
            out[row * PANEL_VECTORS + vector] =
                to_floats(totals[row][vector]) * column_scales[vector] * row_scales[row];
        }
}

// A function of its own, or the compiler keeps the caller's values in registers that the tile needs.
NOINLINE void run_tile(int64_t rows, const char *inputs, const float *row_scales, const Ints *strip,
                       const Floats *column_scales, int64_t steps, Floats *out) {
    Pairs pairs = {inputs, steps * 4, 4};
    WITH_ROWS(rows, word_tile, pairs, row_scales, strip, column_scales, steps, out);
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
        Floats tile[TILE_ROWS][PANEL_VECTORS];
        int64_t rows = min(TILE_ROWS, end - row);
        const char *inputs = block->inputs + index * block->slice_bytes + row * steps * 4;
        prefetch_target(product, target, block->first_row + row, rows);
        for (int vector = 0; vector * LANES < target.columns; vector += TILE_VECTORS)
            run_tile(rows, inputs, block->scales + index * block->even_rows + row, panel + panel_offset(steps, vector),
                     scales + vector, steps, &tile[0][vector]);
        finish_tile(product, target, block->first_row + row, rows, (float *)tile, PANEL);
    }
}

static void run_panel(const Block *block, int64_t panel, int64_t first, int64_t end, char *scratch) {
    const Product *product = block->product;
    Target target = {.column = panel * PANEL, .columns = min(PANEL, product->columns - panel * PANEL)};
    for (int64_t start = block->start, index = 0; start < block->end; start += block->slice, index++) {
        target.is_first = start == 0;
        target.is_last = start + block->slice >= product->depth;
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
        for (int64_t row = task * step, end = min(row + step, block->even_rows); row < end; row++)
            round_inputs(block, row, end, (float *)worker->own);

    int64_t panels = divide_up(block->product->columns, PANEL);
    int64_t part = rows_per_part(block->rows, panels, worker->threads);
    for (begin_stage(worker, panels * divide_up(block->rows, part)); next_task(worker, &task);) {
        int64_t first = task / panels * part;
        run_panel(block, task % panels, first, min(first + part, block->rows), worker->own);
    }
}

static void multiply_in_words(const Product *product, Worker *worker) {
    int64_t unit = max(PADDING, max(product->weights.block, product->inputs.block));
    int64_t block_rows = even_part(product->rows, MAX_BLOCK_ROWS, TILE_ROWS);
    Block block = {.product = product, .slice = even_part(product->depth, MAX_DEPTH, unit)};
    block.slice_bytes = block_rows * block.slice * sizeof(int16_t);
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

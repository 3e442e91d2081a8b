// The matrix product in bf16 tiles. All threads round a block of the inputs into shared memory. Then each takes a panel
// of the weights at a time, converts a slice of its depth in its own cache, and runs the inputs past it.
#pragma once

#include "../simd/finish.h"
#include "../simd/unpack.h"
#include "tiles.h"

enum {
    SLICE = 512,       // So deep, a square's rows take two thirds of the nearest cache.
    PANEL_SQUARES = 6, // With the rows below, a panel and its sums nearly fill a thread's scratch memory.
    BLOCK_ROWS = 512,
};

// The part of a product whose inputs fit in shared memory.
typedef struct {
    const Product *product;
    int64_t first_row, rows, start, end, steps;
    Ints *inputs;
} Block;

static void round_inputs(const Block *block, int64_t square, float *buffer) {
    const Rows *inputs = &block->product->inputs;
    for (int64_t start = block->start; start < block->end; start += SLICE)
        for (int64_t index = 0, count = min(SLICE, block->end - start); index < SQUARE; index++) {
            int64_t row = block->first_row + min(square * SQUARE + index, block->rows - 1);
            const char *from = input_row(block->product, row) + bytes_for(inputs, start);
            Ints *to = block->inputs + (square * block->steps + (start - block->start) / STEP) * SQUARE + index;
            prefetch((const void *)((uintptr_t)from + 2 * inputs->stride), bytes_for(inputs, count));
            round_steps(inputs, from, count, buffer, to, SQUARE);
        }
}

// A code that is put into the second byte of this float is added to its value.
#define CODE_START 32768.0f

// For 8 of the 16 columns, with two lanes for each: their `pair` of depths of a quad.
INLINE Floats code_pairs(Ints quad, int side, int pair) {
    const Ints bytes = {0, 1, 4, 5, 8, 9, 12, 13, 16, 17, 20, 21, 24, 25, 28, 29};
    return (Floats)_mm512_mask_permutexvar_epi8((__m512i)floats(CODE_START), 0x2222222222222222,
                                                (__m512i)((bytes + 32 * side + 2 * pair) << 8), (__m512i)quad);
}

INLINE Floats doubled(Floats x, int side) {
    const Ints lanes = {0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7};
    return _mm512_permutexvar_ps((__m512i)(lanes + 8 * side), x);
}

static void convert_block(Codes codes, const Unpacked *block, Ints *tile) {
    Floats scales[2], starts[2];
    UNROLL(quad, QUADS) {
        if (quad == 0 || (quad == QUADS / 2 && codes.has_halves)) {
            Floats scale = block->scales[quad > 0], minimum = codes.has_minimum ? block->minimum : floats(0);
            Floats start = fused(scale, floats(-CODE_START - codes.zero), minimum);
            UNROLL(side, 2)
                scales[side] = doubled(scale, side), starts[side] = doubled(start, side);
        }
        Ints bytes = block->quads[quad];
        UNROLL(pair, 2)
            tile[2 * quad + pair] = to_bf16(fused(code_pairs(bytes, 0, pair), scales[0], starts[0]),
                                            fused(code_pairs(bytes, 1, pair), scales[1], starts[1]));
    }
}

// Of 16 columns. Those past the matrix's edge repeat its last.
static void convert_columns(const Product *product, int64_t column, int64_t start, int64_t depth, Ints *to) {
    const Rows *weights = &product->weights;
    if (is_unpacked(weights->format) && column + LANES <= product->columns) {
        Codes codes = codes_of(weights->format);
        for (int64_t at = 0; at < depth; at += CHUNK) {
            Unpacked blocks[CHUNK_BLOCKS];
            const char *from = row_at(weights, column, 0) + bytes_for(weights, start + at);
            unpack_chunk[weights->format](from, weights->stride, blocks_from(at, depth), (Fetch){(uintptr_t)blocks, 0},
                                          blocks);
            for (int block = 0; block < blocks_from(at, depth); block++, to += SQUARE) {
                UNROLL(row, 2) // The same depths of the next 16 columns.
                    prefetch((const void *)((uintptr_t)from + (LANES + 2 * block + row) * weights->stride),
                             codes.chunk_bytes);
                convert_block(codes, &blocks[block], to);
            }
        }
        return;
    }
    float buffer[SLICE];
    for (int lane = 0; lane < LANES; lane++) {
        const char *from = row_at(weights, min(column + lane, product->columns - 1), 0) + bytes_for(weights, start);
        prefetch((const void *)((uintptr_t)from + 4 * weights->stride), bytes_for(weights, depth));
        round_steps(weights, from, depth, buffer, to + lane, SQUARE);
    }
    for (int64_t at = 0; at < depth; at += STEP, to += SQUARE)
        transpose_tile(to, 1, to);
}

// Rows of memory to fetch, a few lines after each step of the tiles: a burst would stall them.
typedef struct {
    uintptr_t row, end;
    size_t stride, bytes, at;
    int64_t lines;
} Ahead;

INLINE Ahead rows_ahead(const void *first, int64_t rows, size_t stride, size_t bytes, int64_t steps) {
    int64_t lines = min(16, divide_up(rows * divide_up(bytes, CACHE_LINE), steps));
    return (Ahead){(uintptr_t)first, (uintptr_t)first + rows * stride, stride, bytes, 0, lines};
}

INLINE void fetch_lines(Ahead *ahead) {
    for (int64_t line = 0; line < ahead->lines && ahead->row < ahead->end; line++) {
        __builtin_prefetch((const void *)(ahead->row + ahead->at), 0, 2);
        if ((ahead->at += CACHE_LINE) >= ahead->bytes)
            ahead->at = 0, ahead->row += ahead->stride;
    }
}

// The columns of a panel, and the depths of one of its slices.
typedef struct {
    int64_t column, squares, start, depth;
} Slice;

// The slice that a thread converts next: deeper in this panel, or most likely the first of a later one.
static Ahead weights_after(const Block *block, Slice slice, int threads) {
    const Rows *weights = &block->product->weights;
    bool is_last = slice.start + slice.depth == block->end;
    int64_t column = slice.column + is_last * threads * slice.squares * SQUARE;
    int64_t columns = min(slice.squares * SQUARE, block->product->columns - column);
    int64_t steps = divide_up(block->rows, SQUARE) * slice.squares * divide_up(slice.depth, STEP);
    if (columns <= 0)
        return (Ahead){0};
    const char *first =
        row_at(weights, column, 0) + bytes_for(weights, is_last ? block->start : slice.start + slice.depth);
    return rows_ahead(first, columns, weights->stride, bytes_for(weights, slice.depth), steps);
}

static void run_slice(const Block *block, Slice slice, const Ints *panel, Square *sums, Ahead weights) {
    const Product copy = *block->product, *product = &copy; // The tiles may change any memory but a local copy.
    int64_t steps = divide_up(slice.depth, STEP), step_bytes = SQUARE * sizeof(Ints);
    bool is_first = slice.start == block->start, is_last = slice.start + slice.depth == block->end;
    for (int64_t row = 0; row < block->rows; row += SQUARE) {
        const Ints *inputs = block->inputs + row * block->steps + (slice.start - block->start) / STEP * SQUARE;
        Ahead next = rows_ahead(inputs + SQUARE * block->steps, row + SQUARE < block->rows, steps * step_bytes,
                                steps * step_bytes, steps * slice.squares);
        int64_t first_row = block->first_row + row, rows = min(SQUARE, block->rows - row);
        for (int64_t index = 0; index < slice.squares; index++, sums++) {
            int64_t column = slice.column + index * SQUARE;
            Target target = {column, min(SQUARE, product->columns - column), block->start == 0,
                             block->end == product->depth};
            is_first ? clear_square() : load_square(*sums);
            for (int64_t step = 0; step < steps; step++) {
                add_square(inputs + step * SQUARE, panel + (index * steps + step) * SQUARE, 1);
                fetch_lines(&next), fetch_lines(&weights);
                if (is_last)
                    prefetch_target(product, target, first_row + 2 * step, min(2, rows - 2 * step));
            }
            Square whole;
            store_square(is_last ? whole : *sums);
            if (is_last)
                finish_tile(block->product, target, first_row, rows, (float *)whole, SQUARE);
        }
    }
}

static void run_panel(const Block *block, int64_t column, int64_t squares, const Worker *worker) {
    char *scratch = worker->own;
    Ints *panel = carve(&scratch, PANEL_SQUARES * SLICE * sizeof(Ints));
    int64_t depth = even_part(block->end - block->start, SLICE, max(STEP, block->product->weights.block));
    for (int64_t start = block->start; start < block->end; start += depth) {
        Slice slice = {column, squares, start, min(depth, block->end - start)};
        for (int64_t half = 0; half < 2 * squares; half++)
            convert_columns(block->product, column + half * LANES, start, slice.depth,
                            panel + half / 2 * round_up(slice.depth, STEP) + half % 2 * LANES);
        run_slice(block, slice, panel, (Square *)scratch, weights_after(block, slice, worker->threads));
    }
}

static void run_block(const Block *block, Worker *worker) {
    int64_t task, squares = divide_up(block->product->columns, SQUARE);
    for (begin_stage(worker, divide_up(block->rows, SQUARE)); next_task(worker, &task);)
        round_inputs(block, task, (float *)worker->own);
    int64_t panels = min(squares, round_up(divide_up(squares, PANEL_SQUARES), worker->threads));
    for (begin_stage(worker, panels); next_task(worker, &task);) {
        int64_t first = task * squares / panels;
        run_panel(block, first * SQUARE, (task + 1) * squares / panels - first, worker);
    }
}

static void multiply_in_tiles(const Product *product, Worker *worker) {
    _Static_assert(PANEL_SQUARES * (SLICE * sizeof(Ints) + BLOCK_ROWS / SQUARE * sizeof(Square)) <= THREAD_BYTES, "");
    int64_t rows = even_part(product->rows, BLOCK_ROWS, SQUARE);
    int64_t depth = even_part(product->depth, SHARED_BYTES / sizeof(uint16_t) / rows, MAX_BLOCK);
    Block block = {.product = product, .inputs = (Ints *)worker->shared};
    for (block.first_row = 0; block.first_row < product->rows; block.first_row += rows) {
        block.rows = min(rows, product->rows - block.first_row);
        for (block.start = 0; block.start < product->depth; block.start = block.end) {
            block.end = min(product->depth, block.start + depth);
            block.steps = divide_up(block.end - block.start, STEP);
            run_block(&block, worker);
        }
    }
}

// An image encoder's attention in bf16 tiles: many tokens, each of which sees every cell.
//
// Each lane is one query, so a softmax needs no sum across a vector. A task takes some squares of one head's queries
// through all cells, a block at a time.
#pragma once

#include "tiles.h"

enum {
    CELLS = 128, // Of a block: its scores and weights for one square take half of the nearest cache.
    MAX_TILED_HEAD = 128,
    HEADROOM = 16, // Sums are scaled anew only when a score is so many bits above what they are taken against.
};

typedef struct {
    Floats reference[2], sums[2];
    Ints words[MAX_TILED_HEAD / STEP * SQUARE];
    Square out[MAX_TILED_HEAD / SQUARE]; // A row for each place in the values.
} Queries;

typedef struct {
    int64_t count, key_steps, value_squares;
    Ints keys[CELLS * MAX_TILED_HEAD / STEP], values[CELLS * MAX_TILED_HEAD / STEP];
    Floats scores[CELLS][2];
    Ints weights[CELLS];
} Cells;

// A language model's keys may have large biases, for which bf16 is too coarse. Its attention has a mask.
static bool suits_tiles(const Attention *attention) {
    return !attention->mask && !attention->sinks && attention->softcap == 0 && attention->scale > 0 &&
           attention->tokens >= SQUARE && max(attention->key_size, attention->value_size) <= MAX_TILED_HEAD;
}

static void pack_queries(const Attention *attention, int64_t head, int64_t first, Queries *queries) {
    float buffer[MAX_TILED_HEAD];
    for (int lane = 0; lane < SQUARE; lane++) {
        const char *from = row_at(&attention->queries, min(first + lane, attention->tokens - 1), head);
        prefetch((const void *)((uintptr_t)from + 8 * attention->queries.stride), attention->key_size * sizeof(float));
        round_steps(&attention->queries, from, attention->key_size, buffer, queries->words + lane, SQUARE);
    }
    for (int64_t at = 0; at < round_up(attention->key_size, STEP); at += LANES)
        transpose_tile(queries->words + at, 1, queries->words + at);
    UNROLL(side, 2)
        queries->reference[side] = floats(-1e30f), queries->sums[side] = floats(0);
    memset(queries->out, 0, divide_up(attention->value_size, SQUARE) * sizeof(Square));
}

// Each lane gets the upper halves of both floats.
INLINE Ints bf16_pairs(Floats even, Floats odd) {
    const __m512i upper = _mm512_set4_epi32(0x0f0e, 0x0b0a, 0x0706, 0x0302);
    return (Ints)_mm512_mask_shuffle_epi8((__m512i)odd, 0x3333333333333333, (__m512i)even, upper);
}

// Cells past the last repeat it, and get no weight.
static void pack_cells(const Attention *attention, int64_t kv_head, int64_t first, Cells *cells) {
    const Rows *keys = &attention->keys, *values = &attention->values;
    float buffer[MAX_TILED_HEAD];
    cells->count = min(CELLS, attention->cells - first);
    for (int64_t base = 0; base < cells->count; base += SQUARE) {
        Ints rounded[SQUARE][MAX_TILED_HEAD / STEP];
        for (int cell = 0; cell < SQUARE; cell++) {
            int64_t row = first + min(base + cell, cells->count - 1);
            const char *key = row_at(keys, row, kv_head), *value = row_at(values, row, kv_head);
            prefetch((const void *)((uintptr_t)key + 16 * keys->stride), bytes_for(keys, attention->key_size));
            prefetch((const void *)((uintptr_t)value + 16 * values->stride), bytes_for(values, attention->value_size));
            round_steps(keys, key, attention->key_size, buffer, cells->keys + base * cells->key_steps + cell, SQUARE);
            round_steps(values, value, attention->value_size, buffer, rounded[cell], 1);
        }
        for (int64_t at = 0; at < cells->value_squares * SQUARE; at += LANES) {
            Ints pairs[LANES];
            for (int pair = 0; pair < LANES; pair++)
                pairs[pair] = load_u16((uint16_t *)rounded[2 * pair] + at) |
                              (Ints)((Bits)load_u16((uint16_t *)rounded[2 * pair + 1] + at) << 16);
            transpose_tile(pairs, 1, cells->values + at / SQUARE * CELLS + base + at % SQUARE);
        }
    }
}

// 2^x within one part in 10,000, which is enough for bf16.
INLINE Floats coarse_power_of_two(Floats x) {
    Floats f = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    return _mm512_scalef_ps(1 + f * (0.69511679f + f * (0.22764499f + f * 0.07706704f)), x);
}

// The reference is an integer, so scaling the sums to a new one is exact.
static void raise_reference(Queries *queries, const Cells *cells, int side, Floats top) {
    Floats raised = larger(queries->reference[side], _mm512_roundscale_ps(top, _MM_FROUND_TO_POS_INF));
    Floats change = queries->reference[side] - raised;
    queries->sums[side] = _mm512_scalef_ps(queries->sums[side], change);
    Floats(*out)[2] = (void *)queries->out;
    for (int64_t at = 0; at < cells->value_squares * SQUARE; at++)
        out[at][side] = _mm512_scalef_ps(out[at][side], change);
    queries->reference[side] = raised;
}

INLINE void weigh_scores(Queries *queries, Cells *cells, int side, float scale) {
    int64_t padded = round_up(cells->count, SQUARE);
    Floats tops[4], sums[2] = {0};
    UNROLL(index, 4)
        tops[index] = cells->scores[index][side];
    for (int64_t cell = 4; cell < padded; cell += 4)
        UNROLL(index, 4)
            tops[index] = larger(tops[index], cells->scores[cell + index][side]);
    Floats top = larger(larger(tops[0], tops[1]), larger(tops[2], tops[3])) * scale;
    if (lanes_unlike(top > queries->reference[side] + HEADROOM, 0))
        raise_reference(queries, cells, side, top);
    for (int64_t cell = cells->count; cell < padded; cell++)
        cells->scores[cell][side] = floats(-INFINITY);
    Floats start = -queries->reference[side];
    for (int64_t base = 0; base < padded; base += SQUARE)
        UNROLL(pair, LANES) {
            Floats weights[2];
            UNROLL(index, 2) {
                Floats x = fused(cells->scores[base + 2 * pair + index][side], floats(scale), start);
                weights[index] = coarse_power_of_two(larger(floats(-100), x)); // Clear of the slow subnormal numbers.
                sums[index] += weights[index];
            }
            cells->weights[base + side * LANES + pair] =
                bf16_pairs((Floats)((Bits)weights[0] + 0x8000), (Floats)((Bits)weights[1] + 0x8000));
        }
    queries->sums[side] += sums[0] + sums[1];
}

static void attend_square(Queries *queries, Cells *cells, float scale) {
    int64_t squares = divide_up(cells->count, SQUARE), steps = cells->key_steps;
    for (int64_t index = 0; index < squares; index++) {
        clear_square();
        add_square(cells->keys + index * steps * SQUARE, queries->words, steps);
        store_square(cells->scores + index * SQUARE);
    }
    for (int side = 0; side < 2; side++)
        weigh_scores(queries, cells, side, scale);
    for (int64_t index = 0; index < cells->value_squares; index++) {
        load_square(queries->out[index]);
        add_square(cells->values + index * CELLS, cells->weights, squares);
        store_square(queries->out[index]);
    }
}

static void write_square(const Attention *attention, int64_t head, int64_t first, const Queries *queries) {
    int64_t size = attention->value_size;
    for (int side = 0; side < 2; side++)
        for (int64_t at = 0, token = first + side * LANES; at < size; at += LANES) {
            Floats rows[LANES];
            transpose_tile((const Ints *)&queries->out[at / SQUARE][at % SQUARE][side], 2, (Ints *)rows);
            for (int lane = 0; lane < min(LANES, attention->tokens - token); lane++)
                _mm512_mask_storeu_ps(attention->out + ((token + lane) * attention->heads + head) * size + at,
                                      (1 << min(LANES, size - at)) - 1, rows[lane] * (1 / queries->sums[side][lane]));
        }
}

static void attend_in_tiles(const Attention *attention, Worker *worker) {
    char *scratch = worker->own;
    Cells *cells = carve(&scratch, sizeof *cells);
    Queries *queries = (Queries *)scratch;
    cells->key_steps = divide_up(attention->key_size, STEP);
    cells->value_squares = divide_up(attention->value_size, SQUARE);
    int64_t task, squares = divide_up(attention->tokens, SQUARE),
                  most = (THREAD_BYTES - sizeof *cells) / sizeof *queries;
    int64_t parts = min(squares, max(divide_up(squares, most), divide_up(4 * worker->threads, attention->heads)));
    for (begin_stage(worker, parts * attention->heads); next_task(worker, &task);) {
        int64_t head = task / parts, first = task % parts * squares / parts;
        int64_t count = (task % parts + 1) * squares / parts - first;
        for (int64_t index = 0; index < count; index++)
            pack_queries(attention, head, (first + index) * SQUARE, &queries[index]);
        for (int64_t cell = 0; cell < attention->cells; cell += CELLS) {
            pack_cells(attention, head / (attention->heads / attention->kv_heads), cell, cells);
            for (int64_t index = 0; index < count; index++)
                attend_square(&queries[index], cells, attention->scale * LOG2_E);
        }
        for (int64_t index = 0; index < count; index++)
            write_square(attention, head, (first + index) * SQUARE, &queries[index]);
    }
}

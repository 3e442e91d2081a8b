// Attention for a few new tokens, in single precision. Its time goes into reading the cache, so a task reads a range
// of cells once, in the order in which they are stored, for all heads. The ranges' results are merged at the end.
#pragma once

#include "softmax.h"

enum { BATCH_CELLS = 32, BATCH_VECTORS = BATCH_CELLS / LANES, MAX_TOGETHER = 3, MIN_RANGE = 128 };

// One head's softmax over a range of cells. The weighted sum of the values follows it.
typedef struct {
    Floats sums;
    float largest;
} Partial;

typedef struct {
    int64_t count, rows[BATCH_CELLS];
    float mask[BATCH_CELLS];
} Batch;

static size_t partial_bytes(const Attention *attention) {
    return sizeof(Partial) + round_up(attention->value_size, PADDING) * sizeof(float);
}

// How many ranges each token's cells may be cut into; none if even one is too much for the shared memory.
static int64_t most_ranges(const Attention *attention) {
    return SHARED_BYTES / (attention->tokens * attention->heads * partial_bytes(attention));
}

INLINE Floats load_lanes(bool halves, const char *row, int64_t at) {
    return halves ? load_f16(row + 2 * at) : load_floats(row + 4 * at);
}

// Heads that share their keys and values, so that each of those is loaded and widened once for all of them.
typedef struct {
    const char *keys[BATCH_CELLS], *values[BATCH_CELLS];
    const float *queries[MAX_TOGETHER];
    Partial *partials[MAX_TOGETHER];
    Floats weights[MAX_TOGETHER][BATCH_VECTORS];
    float kept[MAX_TOGETHER];
} Heads;

INLINE void score_cells(bool halves, int count, Heads *heads, int vector, int64_t size) {
    enum { PARTS = LANES / 4 };
    Floats parts[MAX_TOGETHER][2 * PARTS];
    for (int part = 0; part < PARTS; part++) {
        const char *const *keys = heads->keys + vector * LANES + 4 * part;
        Floats sums[MAX_TOGETHER][4];
        UNROLL(head, count)
            UNROLL(cell, 4)
                sums[head][cell] = floats(0);
        for (int64_t at = 0; at < size; at += LANES) {
            Floats key[4];
            UNROLL(cell, 4)
                key[cell] = load_lanes(halves, keys[cell], at);
            UNROLL(head, count) {
                Floats query = load_floats(heads->queries[head] + at);
                UNROLL(cell, 4)
                    sums[head][cell] += query * key[cell];
            }
        }
        UNROLL(head, count)
            parts[head][part] =
                add_pairs(add_pairs(sums[head][0], sums[head][1]), add_pairs(sums[head][2], sums[head][3]));
    }
    UNROLL(head, count) {
        UNROLL(step, PARTS - 1)
            parts[head][PARTS + step] = add_pairs(parts[head][2 * step], parts[head][2 * step + 1]);
        heads->weights[head][vector] = parts[head][2 * PARTS - 2];
    }
}

INLINE void weigh_cells(const Attention *attention, const float *mask, Heads *heads, int head) {
    Partial *partial = heads->partials[head];
    Floats *weights = heads->weights[head], top = floats(partial->largest);
    UNROLL(vector, BATCH_VECTORS) {
        Floats scores = weights[vector] * (attention->scale * LOG2_E);
        weights[vector] = capped_and_masked(attention, scores, load_floats(mask + vector * LANES));
        top = larger(top, weights[vector]);
    }
    float largest = max_lane(top);
    heads->kept[head] = power_of_two(floats(partial->largest - largest))[0];
    partial->largest = largest;
    partial->sums *= heads->kept[head];
    UNROLL(vector, BATCH_VECTORS)
        partial->sums += weights[vector] = power_of_two(weights[vector] - largest);
}

INLINE void add_values(bool halves, int count, int vectors, const Heads *heads, int64_t at) {
    Floats sums[MAX_TOGETHER][TILE_VECTORS], *out[MAX_TOGETHER];
    UNROLL(head, count) {
        out[head] = (Floats *)(heads->partials[head] + 1) + at / LANES;
        UNROLL(vector, vectors)
            sums[head][vector] = out[head][vector] * heads->kept[head];
    }
    for (int cell = 0; cell < BATCH_CELLS; cell++) {
        Floats value[TILE_VECTORS];
        UNROLL(vector, vectors)
            value[vector] = load_lanes(halves, heads->values[cell], at + vector * LANES);
        UNROLL(head, count) {
            Floats weight = floats(((const float *)heads->weights[head])[cell]);
            UNROLL(vector, vectors)
                sums[head][vector] += weight * value[vector];
        }
    }
    UNROLL(head, count)
        UNROLL(vector, vectors)
            out[head][vector] = sums[head][vector];
}

// Rows to fetch, a few at a time between the steps of the work: a burst would stall it.
typedef struct {
    const char *const *next, *const *end;
    size_t bytes;
} Ahead;

INLINE void fetch_rows(Ahead *ahead, int count) {
    for (; count > 0 && ahead->next < ahead->end; count--)
        prefetch(*ahead->next++, ahead->bytes);
}

INLINE void attend_heads(bool halves, int count, const Attention *attention, const float *mask, Heads *heads,
                         Ahead *ahead) {
    for (int vector = 0; vector < BATCH_VECTORS; vector++) {
        fetch_rows(ahead, LANES);
        score_cells(halves, count, heads, vector, attention->key_size);
    }
    fetch_rows(ahead, BATCH_CELLS / 2);
    for (int head = 0; head < count; head++)
        weigh_cells(attention, mask, heads, head);
    fetch_rows(ahead, BATCH_CELLS / 2);
    int64_t at = 0;
    for (; at + TILE_VECTORS * LANES <= attention->value_size; at += TILE_VECTORS * LANES)
        add_values(halves, count, TILE_VECTORS, heads, at);
    for (; at < attention->value_size; at += LANES)
        add_values(halves, count, 1, heads, at);
}

#define DEFINE_ATTEND(name, halves, count)                                                                             \
    NOINLINE void name(const Attention *attention, const float *mask, Heads *heads, Ahead *ahead) {                    \
        attend_heads(halves, count, attention, mask, heads, ahead);                                                    \
    }

DEFINE_ATTEND(attend_one_widened, false, 1)
DEFINE_ATTEND(attend_two_widened, false, 2)
DEFINE_ATTEND(attend_one, true, 1)
DEFINE_ATTEND(attend_two, true, 2)
DEFINE_ATTEND(attend_three, true, 3)

// `next` is fetched meanwhile.
static void attend_batch(const Attention *attention, int64_t token, const Batch *batch, const Batch *next,
                         char *partials, char *scratch) {
    const Rows *queries = &attention->queries, *keys = &attention->keys, *values = &attention->values;
    int64_t key_size = attention->key_size, value_size = attention->value_size;
    bool halves = keys->format == FORMAT_F16 && values->format == FORMAT_F16 && (key_size | value_size) % LANES == 0;
    float (*query_buffers)[MAX_HEAD_SIZE] = carve(&scratch, MAX_TOGETHER * sizeof *query_buffers);
    int64_t group = attention->heads / attention->kv_heads, together = even_part(group, halves ? MAX_TOGETHER : 2, 1);
    size_t row_bytes = max(bytes_for(keys, key_size), bytes_for(values, value_size));
    for (int64_t kv_head = 0; kv_head < attention->kv_heads; kv_head++) {
        Heads heads;
        const char *coming[2 * BATCH_CELLS];
        Ahead ahead = {coming, coming + 2 * next->count, row_bytes};
        for (int cell = 0; cell < next->count; cell++) {
            coming[2 * cell] = row_at(keys, next->rows[cell], kv_head);
            coming[2 * cell + 1] = row_at(values, next->rows[cell], kv_head);
        }
        for (int cell = 0; cell < BATCH_CELLS; cell++) {
            heads.keys[cell] = row_at(keys, batch->rows[cell], kv_head);
            heads.values[cell] = row_at(values, batch->rows[cell], kv_head);
        }
        char *buffers = scratch;
        for (int cell = 0; !halves && cell < BATCH_CELLS; cell++) {
            float *key = carve(&buffers, round_up(key_size, PADDING) * sizeof(float));
            float *value = carve(&buffers, round_up(value_size, PADDING) * sizeof(float));
            heads.keys[cell] = (const char *)as_floats(keys, heads.keys[cell], key_size, key);
            heads.values[cell] = (const char *)as_floats(values, heads.values[cell], value_size, value);
        }
        for (int64_t first = kv_head * group, end = first + group; first < end; first += together) {
            int64_t count = min(together, end - first);
            for (int index = 0; index < count; index++) {
                heads.queries[index] =
                    as_floats(queries, row_at(queries, token, first + index), key_size, query_buffers[index]);
                heads.partials[index] = (Partial *)(partials + (first + index) * partial_bytes(attention));
            }
            if (halves)
                (count == 1   ? attend_one
                 : count == 2 ? attend_two
                              : attend_three)(attention, batch->mask, &heads, &ahead);
            else
                (count == 1 ? attend_one_widened : attend_two_widened)(attention, batch->mask, &heads, &ahead);
        }
    }
}

// Walks through the cells that a token sees.
typedef struct {
    int64_t next, end; // `next` is a multiple of MASK_WORD, and `seen` has what is left of the word before it.
    uint64_t seen;
} Cursor;

static void fill_batch(const Attention *attention, int64_t token, Cursor *cursor, Batch *batch) {
    for (batch->count = 0; batch->count < BATCH_CELLS && (cursor->seen || cursor->next < cursor->end);) {
        if (!cursor->seen) {
            cursor->seen = visibility(attention, token, cursor->next).seen;
            cursor->next += MASK_WORD;
            continue;
        }
        int64_t cell = cursor->next - MASK_WORD + __builtin_ctzll(cursor->seen);
        cursor->seen &= cursor->seen - 1;
        batch->mask[batch->count] = attention->mask ? f16_to_float(mask_row(attention, token)[cell]) : 0;
        batch->rows[batch->count] = row_of_cell(attention, token, cell);
        batch->count += batch->rows[batch->count] >= 0;
    }
    for (int64_t spare = batch->count; batch->count && spare < BATCH_CELLS; spare++)
        batch->rows[spare] = batch->rows[0], batch->mask[spare] = -INFINITY;
}

static void attend_range(const Attention *attention, int64_t token, Cursor cursor, char *partials, char *scratch) {
    memset(partials, 0, attention->heads * partial_bytes(attention));
    for (int64_t head = 0; head < attention->heads; head++)
        ((Partial *)(partials + head * partial_bytes(attention)))->largest = NO_SCORE;
    Batch batches[2];
    fill_batch(attention, token, &cursor, &batches[0]);
    for (int turn = 0; batches[turn].count; turn ^= 1) {
        fill_batch(attention, token, &cursor, &batches[turn ^ 1]);
        attend_batch(attention, token, &batches[turn], &batches[turn ^ 1], partials, scratch);
    }
}

static void merge_ranges(const Attention *attention, int64_t token, int64_t head, const char *first, int64_t ranges) {
    size_t stride = attention->heads * partial_bytes(attention);
    int64_t vectors = divide_up(attention->value_size, LANES);
    float largest = NO_SCORE, sum = 0;
    for (int64_t range = 0; range < ranges; range++) {
        float top = ((const Partial *)(first + range * stride))->largest;
        largest = top > largest ? top : largest;
    }
    Floats out[MAX_HEAD_SIZE / LANES];
    memset(out, 0, vectors * sizeof *out);
    for (int64_t range = 0; range < ranges; range++) {
        const Partial *partial = (const Partial *)(first + range * stride);
        Floats weight = power_of_two(floats(partial->largest - largest));
        sum += sum_lanes(partial->sums * weight);
        for (int64_t vector = 0; vector < vectors; vector++)
            out[vector] += ((const Floats *)(partial + 1))[vector] * weight;
    }
    float factor = normaliser(attention, head, largest, sum);
    for (int64_t vector = 0; vector < vectors; vector++)
        out[vector] *= factor;
    float *to = attention->out + (token * attention->heads + head) * attention->value_size;
    memcpy(to, out, attention->value_size * sizeof(float));
}

static void attend_by_token(const Attention *attention, Worker *worker) {
    int64_t wanted = min(most_ranges(attention), divide_up(4 * worker->threads, attention->tokens));
    int64_t range = max(MIN_RANGE, round_up(divide_up(attention->cells, wanted), MASK_WORD));
    int64_t task, ranges = divide_up(attention->cells, range);
    size_t task_bytes = attention->heads * partial_bytes(attention);
    for (begin_stage(worker, attention->tokens * ranges); next_task(worker, &task);) {
        int64_t first = task % ranges * range;
        Cursor cursor = {.next = first, .end = min(first + range, attention->cells)};
        attend_range(attention, task / ranges, cursor, worker->shared + task * task_bytes, worker->own);
    }
    int64_t pieces = min(attention->heads, divide_up(worker->threads, attention->tokens));
    for (begin_stage(worker, attention->tokens * pieces); next_task(worker, &task);) {
        int64_t token = task / pieces, piece = task % pieces;
        const char *partials = worker->shared + token * ranges * task_bytes;
        for (int64_t head = piece * attention->heads / pieces; head < (piece + 1) * attention->heads / pieces; head++)
            merge_ranges(attention, token, head, partials + head * partial_bytes(attention), ranges);
    }
}

// Attention for a few new tokens, in single precision. Its time goes into reading the cache, so a task reads a range
// of cells once, in the order in which they are stored, for all heads. The ranges' results are merged at the end.
#pragma once

#include "softmax.h"

enum { BATCH_CELLS = 32, BATCH_VECTORS = BATCH_CELLS / LANES, MIN_RANGE = 128 };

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

INLINE Floats score_lanes(bool halves, const float *query, const char *const *keys, int64_t size) {
    enum { TOGETHER = LANES < 8 ? LANES : 8 };
    Floats sums[2 * LANES];
    UNROLL(group, LANES / TOGETHER) {
        Floats *sum = sums + group * TOGETHER;
        UNROLL(key, TOGETHER)
            sum[key] = floats(0);
        for (int64_t at = 0; at < size; at += LANES) {
            Floats x = load_floats(query + at);
            UNROLL(key, TOGETHER)
                sum[key] += x * load_lanes(halves, keys[group * TOGETHER + key], at);
        }
    }
    return sum_each(sums);
}

// Even and odd cells have sums of their own, which hides the latency of the additions.
INLINE void add_values(bool halves, int vectors, const char *const *values, const float *weights, int64_t at,
                       float kept, Floats *out) {
    Floats sums[2][4];
    UNROLL(vector, vectors)
        sums[0][vector] = out[vector] * kept, sums[1][vector] = floats(0);
    for (int cell = 0; cell < BATCH_CELLS; cell += 2)
        UNROLL(odd, 2)
            UNROLL(vector, vectors) {
                sums[odd][vector] += weights[cell + odd] * load_lanes(halves, values[cell + odd], at + vector * LANES);
            }
    UNROLL(vector, vectors)
        out[vector] = sums[0][vector] + sums[1][vector];
}

INLINE void attend_head(bool halves, const Attention *attention, const float *query, const char *const *keys,
                        const char *const *values, const float *mask, Partial *partial) {
    Floats weights[BATCH_VECTORS], top = floats(partial->largest);
    for (int vector = 0; vector < BATCH_VECTORS; vector++) {
        Floats scores = score_lanes(halves, query, keys + vector * LANES, attention->key_size);
        scores *= attention->scale * LOG2_E;
        weights[vector] = capped_and_masked(attention, scores, load_floats(mask + vector * LANES));
        top = larger(top, weights[vector]);
    }
    float largest = max_lane(top), kept = power_of_two(floats(partial->largest - largest))[0];
    partial->largest = largest;
    partial->sums *= kept;
    UNROLL(vector, BATCH_VECTORS)
        partial->sums += weights[vector] = power_of_two(weights[vector] - largest);
    Floats *out = (Floats *)(partial + 1);
    int64_t at = 0;
    for (; at + 4 * LANES <= attention->value_size; at += 4 * LANES)
        add_values(halves, 4, values, (const float *)weights, at, kept, out + at / LANES);
    for (; at < attention->value_size; at += LANES)
        add_values(halves, 1, values, (const float *)weights, at, kept, out + at / LANES);
}

// `next` is fetched meanwhile, a share for each head.
NOINLINE void attend_batch(const Attention *attention, int64_t token, const Batch *batch, const Batch *next,
                           char *partials, char *scratch) {
    const Rows *keys = &attention->keys, *values = &attention->values;
    bool halves = keys->format == FORMAT_F16 && values->format == FORMAT_F16 && attention->key_size % LANES == 0 &&
                  attention->value_size % LANES == 0;
    float *query_buffer = carve(&scratch, MAX_HEAD_SIZE * sizeof(float));
    int64_t group = attention->heads / attention->kv_heads, fetched = 0;
    size_t key_bytes = bytes_for(keys, attention->key_size), value_bytes = bytes_for(values, attention->value_size);
    int64_t share = divide_up(next->count, attention->heads);
    for (int64_t kv_head = 0; kv_head < attention->kv_heads; kv_head++) {
        const char *key_rows[BATCH_CELLS], *value_rows[BATCH_CELLS];
        char *buffers = scratch;
        for (int cell = 0; cell < BATCH_CELLS; cell++) {
            key_rows[cell] = row_at(keys, batch->rows[cell], kv_head);
            value_rows[cell] = row_at(values, batch->rows[cell], kv_head);
            if (!halves) {
                float *key = carve(&buffers, round_up(attention->key_size, PADDING) * sizeof(float));
                float *value = carve(&buffers, round_up(attention->value_size, PADDING) * sizeof(float));
                key_rows[cell] = (const char *)as_floats(keys, key_rows[cell], attention->key_size, key);
                value_rows[cell] = (const char *)as_floats(values, value_rows[cell], attention->value_size, value);
            }
        }
        for (int64_t head = kv_head * group; head < (kv_head + 1) * group; head++) {
            for (int64_t end = min(next->count, fetched + share); fetched < end; fetched++)
                for (int64_t other = 0; other < attention->kv_heads; other++) {
                    prefetch(row_at(keys, next->rows[fetched], other), key_bytes);
                    prefetch(row_at(values, next->rows[fetched], other), value_bytes);
                }
            const Rows *queries = &attention->queries;
            const float *query = as_floats(queries, row_at(queries, token, head), attention->key_size, query_buffer);
            Partial *partial = (Partial *)(partials + head * partial_bytes(attention));
            if (halves)
                attend_head(true, attention, query, key_rows, value_rows, batch->mask, partial);
            else
                attend_head(false, attention, query, key_rows, value_rows, batch->mask, partial);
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

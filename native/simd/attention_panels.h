// Attention for many tokens, with both products in 16-bit integers.
//
// Each lane is one query, so a softmax needs no sum across a vector and any head size fills the vectors. The queries
// of heads that share their keys are numbered token by token, and cut into panels. A task takes some panels through
// all cells, a block at a time, and skips the blocks that the mask hides. Its memory does not grow with the cells.
#pragma once

#include "int16.h"
#include "softmax.h"

enum {
    BLOCK_CELLS = 128,
    BLOCK_WORDS = BLOCK_CELLS / MASK_WORD,
    MAX_PANELS = 16,
    // A block's largest weight is 2^13. With this length for each column of the values, no sum overflows.
    WEIGHT_BITS = 13,
    VALUE_LENGTH = 23100,
};

// What the queries of one panel see of one block.
typedef struct {
    uint64_t seen[BLOCK_WORDS];
    bool is_masked;
} Summary;

typedef struct {
    Floats scales[PANEL_VECTORS], largest[PANEL_VECTORS], sums[PANEL_VECTORS];
    int64_t first, count;
    Ints *words;
    Floats *out; // [value_size][PANEL_VECTORS]
} QueryPanel;

// The keys and values of a block's cells `first` to `end`, both even, and the space to work on them.
typedef struct {
    int64_t start, first, end;
    int64_t key_padded, value_padded;
    int16_t *keys;
    Ints *values; // [cell / 2][value_padded]: a pair holds two cells.
    float *key_scales, *value_scales, *buffers[2];
    Floats (*scores)[TILE_VECTORS];
    Ints (*weights)[TILE_VECTORS];
} CellBlock;

INLINE int64_t group_of(const Attention *attention) { return attention->heads / attention->kv_heads; }
INLINE int64_t panel_count(const Attention *attention) {
    return divide_up(attention->tokens * group_of(attention), PANEL);
}
INLINE int64_t block_count(const Attention *attention) { return divide_up(attention->cells, BLOCK_CELLS); }
INLINE bool is_seen(const Summary *summary, int64_t cell) {
    return summary->seen[cell / MASK_WORD] >> cell % MASK_WORD & 1;
}
INLINE Ints word_pairs(Ints low, Ints high) { return (Ints)(((Bits)low & 0xffff) | (Bits)high << 16); }

static void summarise(const Attention *attention, int64_t panel, Summary *summaries) {
    int64_t group = group_of(attention), first = panel * PANEL / group;
    int64_t end = attention->mask ? min(attention->tokens, divide_up((panel + 1) * PANEL, group)) : first + 1;
    memset(summaries, 0, block_count(attention) * sizeof *summaries);
    for (int64_t token = first; token < end; token++)
        for (int64_t word = 0; word * MASK_WORD < attention->cells; word++) {
            Visibility found = visibility(attention, token, word * MASK_WORD);
            summaries[word / BLOCK_WORDS].seen[word % BLOCK_WORDS] |= found.seen;
            summaries[word / BLOCK_WORDS].is_masked |= found.is_masked;
        }
}

// The even-bounded span of the cells that are seen; false if there are none.
static bool seen_span(const Summary *summary, int64_t *first, int64_t *end) {
    *first = BLOCK_CELLS, *end = 0;
    for (int word = 0; word < BLOCK_WORDS; word++)
        if (summary->seen[word]) {
            *first = min(*first, word * MASK_WORD + __builtin_ctzll(summary->seen[word]) / 2 * 2);
            *end = (word + 1) * MASK_WORD - __builtin_clzll(summary->seen[word]) / 2 * 2;
        }
    return *end > 0;
}

static void pack_queries(const Attention *attention, int64_t kv_head, QueryPanel *panel, const CellBlock *block) {
    int64_t group = group_of(attention), padded = block->key_padded;
    for (int lane = 0; lane < PANEL; lane++) {
        int64_t query = panel->first + min(lane, panel->count - 1);
        const char *from = row_at(&attention->queries, query / group, kv_head * group + query % group);
        prefetch((const void *)((uintptr_t)from + 8 * attention->queries.stride), attention->key_size * sizeof(float));
        const float *values = as_floats(&attention->queries, from, attention->key_size, block->buffers[0]);
        float scale = round_to_words(values, padded, block->keys + lane % LANES * padded);
        panel->scales[lane / LANES][lane % LANES] = scale * attention->scale * LOG2_E;
        if (lane % LANES == LANES - 1)
            put_in_panel(block->keys, padded, panel->words, lane / LANES);
    }
    UNROLL(vector, PANEL_VECTORS)
        panel->largest[vector] = floats(NO_SCORE), panel->sums[vector] = floats(0);
    memset(panel->out, 0, block->value_padded * PANEL * sizeof(float));
}

// Cells that no query sees count as zeros: what an earlier sequence left in them must not change the rounding.
static const float *cell_floats(const Attention *attention, const Rows *rows, int64_t size, int64_t kv_head,
                                const CellBlock *block, const Summary *summary, int64_t cell) {
    float *buffer = block->buffers[cell % 2];
    int64_t row = is_seen(summary, cell) ? row_of_cell(attention, 0, block->start + cell) : -1;
    if (row < 0)
        return memset(buffer, 0, round_up(size, PADDING) * sizeof(float));
    const char *from = row_at(rows, row, kv_head);
    prefetch((const void *)((uintptr_t)from + 16 * rows->stride), bytes_for(rows, size));
    return as_floats(rows, from, size, buffer);
}

static void pack_keys(const Attention *attention, int64_t kv_head, CellBlock *block, const Summary *summary) {
    for (int64_t cell = block->first; cell < block->end; cell++) {
        const float *key = cell_floats(attention, &attention->keys, attention->key_size, kv_head, block, summary, cell);
        block->key_scales[cell] = round_to_words(key, block->key_padded, block->keys + cell * block->key_padded);
    }
}

static void pack_values(const Attention *attention, int64_t kv_head, CellBlock *block, const Summary *summary) {
    int64_t vectors = block->value_padded / LANES, size = attention->value_size;
    Floats factors[MAX_HEAD_SIZE / LANES];
    memset(factors, 0, vectors * sizeof *factors);
    for (int64_t cell = block->first; cell < block->end; cell++) {
        const float *value = cell_floats(attention, &attention->values, size, kv_head, block, summary, cell);
        for (int64_t vector = 0; vector < vectors; vector++)
            factors[vector] += load_floats(value + vector * LANES) * load_floats(value + vector * LANES);
    }
    for (int64_t at = 0; at < block->value_padded; at++) {
        float length = sqrtf(((float *)factors)[at] + 1e-34f); // More than all the squares that underflow.
        block->value_scales[at] = length / VALUE_LENGTH;
        ((float *)factors)[at] = VALUE_LENGTH / length;
    }
    for (int64_t cell = block->first; cell < block->end; cell += 2) {
        const float *even = cell_floats(attention, &attention->values, size, kv_head, block, summary, cell);
        const float *odd = cell_floats(attention, &attention->values, size, kv_head, block, summary, cell + 1);
        for (int64_t vector = 0; vector < vectors; vector++)
            block->values[cell / 2 * vectors + vector] =
                word_pairs(nearest(load_floats(even + vector * LANES) * factors[vector]),
                           nearest(load_floats(odd + vector * LANES) * factors[vector]));
    }
}

INLINE void score_tile(int rows, int vectors, const CellBlock *block, int64_t cell, const Ints *strip, int64_t steps,
                       const Floats *scales, Floats *top) {
    Ints totals[TILE_ROWS][TILE_VECTORS];
    Pairs keys = {(const char *)(block->keys + cell * block->key_padded), block->key_padded * sizeof(int16_t), 4};
    Floats(*scores)[TILE_VECTORS] = block->scores + cell;
    const float *key_scales = block->key_scales + cell;
    multiply_words(rows, vectors, keys, strip, steps, false, totals);
    UNROLL(vector, vectors) {
        Floats largest = top[vector], scale = scales[vector];
        UNROLL(row, rows) {
            scores[row][vector] = to_floats(totals[row][vector]) * key_scales[row] * scale;
            largest = larger(largest, scores[row][vector]);
        }
        top[vector] = largest;
    }
}

// Returns the largest score of each of the vector's queries, whose first is `lane` of the panel.
static Floats mask_scores(const Attention *attention, const CellBlock *block, const QueryPanel *panel, int lane,
                          int64_t first, int64_t end) {
    float masks[LANES][BLOCK_CELLS];
    int64_t count = min(BLOCK_CELLS, attention->cells - block->start);
    for (int index = 0; index < LANES; index++) {
        int64_t token = (panel->first + min(lane + index, panel->count - 1)) / group_of(attention);
        if (attention->mask)
            widen_halves(FORMAT_F16, (const char *)(mask_row(attention, token) + block->start), count, masks[index]);
        else
            memset(masks[index], 0, sizeof masks[index]);
        for (int64_t cell = count; cell < round_up(end, 8); cell++)
            masks[index][cell] = -INFINITY;
    }
    Floats top = floats(NO_SCORE);
    for (int64_t base = first / 8 * 8; base < end; base += 8) {
        Ints columns[8];
        load_columns(columns, lines_from(&masks[0][base], sizeof masks[0]), 0);
        for (int64_t cell = max(base, first); cell < min(base + 8, end); cell++) {
            Floats *score = &block->scores[cell][lane / LANES % TILE_VECTORS];
            *score = capped_and_masked(attention, *score, (Floats)columns[cell - base]);
            top = larger(top, *score);
        }
    }
    return top;
}

INLINE void value_tile(int rows, int vectors, const CellBlock *block, int64_t at, int64_t first, int64_t end,
                       const Floats *kept, const Floats *added, Floats *out) {
    Ints totals[TILE_ROWS][TILE_VECTORS];
    size_t stride = block->value_padded * 4;
    Pairs values = {(const char *)block->values + first / 2 * stride + at * 4, 4, stride};
    const float *scales = block->value_scales + at;
    multiply_words(rows, vectors, values, block->weights[first / 2], (end - first) / 2, false, totals);
    UNROLL(vector, vectors) {
        Floats old = kept[vector], new = added[vector];
        UNROLL(row, rows) {
            Floats *to = out + (at + row) * PANEL_VECTORS + vector;
            *to = *to * old + to_floats(totals[row][vector]) * scales[row] * new;
        }
    }
}

// Weights are taken against the block's own largest score, so that a block of small ones keeps its precision.
INLINE Floats weigh_scores(const CellBlock *block, int vector, int64_t first, int64_t end, Floats top) {
    Floats(*scores)[TILE_VECTORS] = block->scores, sums = {0};
    Ints(*weights)[TILE_VECTORS] = block->weights;
    for (int64_t pair = first / 2; pair < end / 2; pair++) {
        Floats even = scaled_power_of_two(scores[2 * pair][vector] - top, WEIGHT_BITS);
        Floats odd = scaled_power_of_two(scores[2 * pair + 1][vector] - top, WEIGHT_BITS);
        weights[pair][vector] = word_pairs(nearest(even), nearest(odd));
        sums += even + odd;
    }
    return sums;
}

// Some vectors of a panel's queries, from vector `base` on, meet the cells `first` to `end` of a block.
INLINE void attend_vectors(int vectors, const Attention *attention, const CellBlock *block, QueryPanel *panel, int base,
                           int64_t first, int64_t end, bool is_masked) {
    Floats top[TILE_VECTORS], kept[TILE_VECTORS], added[TILE_VECTORS];
    UNROLL(vector, vectors)
        top[vector] = floats(NO_SCORE);
    const Ints *strip = panel->words + panel_offset(block->key_padded / 2, base);
    int64_t steps = divide_up(attention->key_size, 2);
    for (int64_t cell = first; cell < end; cell += TILE_ROWS)
        WITH_ROWS(end - cell, score_tile, vectors, block, cell, strip, steps, panel->scales + base, top);
    for (int vector = 0; vector < vectors; vector++) {
        if (is_masked || attention->softcap != 0)
            top[vector] = mask_scores(attention, block, panel, (base + vector) * LANES, first, end);
        Floats *largest = &panel->largest[base + vector], *sums = &panel->sums[base + vector];
        Floats now = larger(*largest, top[vector]);
        kept[vector] = power_of_two(*largest - now);
        added[vector] = scaled_power_of_two(top[vector] - now, -WEIGHT_BITS);
        *sums = *sums * kept[vector] + weigh_scores(block, vector, first, end, top[vector]) * added[vector];
        *largest = now;
    }
    for (int64_t at = 0; at < attention->value_size; at += TILE_ROWS)
        WITH_ROWS(attention->value_size - at, value_tile, vectors, block, at, first, end, kept, added,
                  panel->out + base);
}

// A short draft's queries fill only half of a tile.
NOINLINE void attend_strip(const Attention *attention, const CellBlock *block, QueryPanel *panel, int base,
                           int64_t first, int64_t end, bool is_masked) {
    if (panel->count - base * LANES > TILE_COLUMNS / 2)
        attend_vectors(TILE_VECTORS, attention, block, panel, base, first, end, is_masked);
    else
        attend_vectors(TILE_VECTORS / 2, attention, block, panel, base, first, end, is_masked);
}

static void write_panel(const Attention *attention, int64_t kv_head, const QueryPanel *panel, const CellBlock *block) {
    int64_t group = group_of(attention), size = attention->value_size;
    Floats(*rows)[MAX_HEAD_SIZE / LANES] = (void *)block->scores;
    for (int64_t base = 0; base < panel->count; base += 8) {
        for (int64_t at = 0; at < size; at += LANES) {
            Ints columns[8];
            load_columns(columns, lines_from((float *)panel->out + at * PANEL + base, PANEL * sizeof(float)), 0);
            UNROLL(index, 8)
                rows[index][at / LANES] = (Floats)columns[index];
        }
        for (int64_t lane = base; lane < min(base + 8, panel->count); lane++) {
            int64_t query = panel->first + lane, head = kv_head * group + query % group;
            float factor =
                normaliser(attention, head, ((const float *)panel->largest)[lane], ((const float *)panel->sums)[lane]);
            for (int64_t at = 0; at < size; at += LANES)
                rows[lane - base][at / LANES] *= factor;
            memcpy(attention->out + (query / group * attention->heads + head) * size, rows[lane - base],
                   size * sizeof(float));
        }
    }
}

static CellBlock carve_block(const Attention *attention, char **scratch) {
    CellBlock block = {.key_padded = round_up(attention->key_size, PADDING),
                       .value_padded = round_up(attention->value_size, PADDING)};
    block.keys = carve(scratch, BLOCK_CELLS * block.key_padded * sizeof(int16_t));
    block.values = carve(scratch, BLOCK_CELLS * block.value_padded * sizeof(int16_t));
    block.key_scales = carve(scratch, BLOCK_CELLS * sizeof(float));
    block.value_scales = carve(scratch, MAX_HEAD_SIZE * sizeof(float));
    UNROLL(index, 2)
        block.buffers[index] = carve(scratch, MAX_HEAD_SIZE * sizeof(float));
    block.scores = carve(scratch, BLOCK_CELLS * PANEL * sizeof(float));
    block.weights = carve(scratch, BLOCK_CELLS * TILE_COLUMNS * sizeof(int16_t));
    return block;
}

static size_t panel_bytes(const CellBlock *block) {
    return sizeof(QueryPanel) + CACHE_LINE +
           PANEL * (block->key_padded * sizeof(int16_t) + block->value_padded * sizeof(float));
}

static void attend_panels(const Attention *attention, int64_t kv_head, int64_t first_panel, int64_t count,
                          const Summary *summaries, CellBlock *block, char *scratch) {
    QueryPanel *panels = carve(&scratch, count * sizeof *panels);
    for (int64_t index = 0; index < count; index++) {
        QueryPanel *panel = &panels[index];
        panel->first = (first_panel + index) * PANEL;
        panel->count = min(PANEL, attention->tokens * group_of(attention) - panel->first);
        panel->words = carve(&scratch, PANEL * block->key_padded * sizeof(int16_t));
        panel->out = carve(&scratch, PANEL * block->value_padded * sizeof(float));
        pack_queries(attention, kv_head, panel, block);
    }
    int64_t blocks = block_count(attention);
    for (int64_t number = 0; number < blocks; number++) {
        const Summary *column = summaries + first_panel * blocks + number;
        Summary any = {0};
        for (int64_t index = 0; index < count; index++)
            UNROLL(word, BLOCK_WORDS)
                any.seen[word] |= column[index * blocks].seen[word];
        if (!seen_span(&any, &block->first, &block->end))
            continue;
        block->start = number * BLOCK_CELLS;
        pack_keys(attention, kv_head, block, &any);
        pack_values(attention, kv_head, block, &any);
        for (int64_t index = 0, first, end; index < count; index++)
            if (seen_span(&column[index * blocks], &first, &end))
                for (int base = 0; base * LANES < panels[index].count; base += TILE_VECTORS)
                    attend_strip(attention, block, &panels[index], base, first, end, column[index * blocks].is_masked);
    }
    for (int64_t index = 0; index < count; index++)
        write_panel(attention, kv_head, &panels[index], block);
}

// More panels in a task share the packing of the cells, which costs half a panel; fewer keep more threads busy.
static int64_t panels_per_task(const Attention *attention, int64_t most, int threads) {
    int64_t best = 1, least = INT64_MAX;
    for (int64_t size = 1; size <= most; size++) {
        int64_t tasks = attention->kv_heads * divide_up(panel_count(attention), size);
        int64_t time = divide_up(tasks, threads) * (2 * size + 1);
        if (time < least)
            best = size, least = time;
    }
    return best;
}

static void attend_by_panel(const Attention *attention, Worker *worker) {
    Summary *summaries = (Summary *)worker->shared;
    int64_t task, panels = panel_count(attention);
    for (begin_stage(worker, panels); next_task(worker, &task);)
        summarise(attention, task, summaries + task * block_count(attention));

    char *scratch = worker->own;
    CellBlock block = carve_block(attention, &scratch);
    int64_t most = min(MAX_PANELS, (worker->own + THREAD_BYTES - scratch) / panel_bytes(&block));
    int64_t size = panels_per_task(attention, most, worker->threads), parts = divide_up(panels, size);
    for (begin_stage(worker, parts * attention->kv_heads); next_task(worker, &task);) {
        int64_t first = (parts - 1 - task / attention->kv_heads) * size; // Later tokens see more, so they start first.
        attend_panels(attention, task % attention->kv_heads, first, min(size, panels - first), summaries, &block,
                      scratch);
    }
}

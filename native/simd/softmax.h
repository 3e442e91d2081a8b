// What both kinds of attention share. Scores are kept in base 2, and a softmax is built up block by block from its
// largest score so far, the sum of its weights, and the weighted sum of the values.
#pragma once

#include "numbers.h"

enum { F16_MINUS_INFINITY = 0xfc00, MASK_WORD = 64 };

#define NO_SCORE (-1e30f) // Finite, so that two of them have a difference.

INLINE const uint16_t *mask_row(const Attention *attention, int64_t token) {
    return (const uint16_t *)(attention->mask + token * attention->mask_stride);
}

// The row of the keys and values, or -1.
INLINE int64_t row_of_cell(const Attention *attention, int64_t token, int64_t cell) {
    int64_t row = attention->list ? attention->list[token * attention->list_stride + cell] : cell;
    return row >= 0 && row < attention->stored_rows ? row : -1;
}

// Of up to 64 cells: a bit for each that is seen, and whether the mask adds anything to any.
typedef struct {
    uint64_t seen;
    bool is_masked;
} Visibility;

INLINE Visibility visibility(const Attention *attention, int64_t token, int64_t first_cell) {
    int64_t count = min(MASK_WORD, attention->cells - first_cell);
    if (!attention->mask)
        return (Visibility){UINT64_MAX >> (MASK_WORD - count), count < MASK_WORD};
    uint16_t tail[MASK_WORD];
    const uint16_t *mask = mask_row(attention, token) + first_cell;
    if (count < MASK_WORD) {
        for (int cell = 0; cell < MASK_WORD; cell++)
            tail[cell] = cell < count ? mask[cell] : F16_MINUS_INFINITY;
        mask = tail;
    }
    uint64_t seen = 0;
    Ints any = {0};
    UNROLL(part, MASK_WORD / LANES) {
        Ints halves = load_u16(mask + part * LANES);
        seen |= lanes_unlike(halves, F16_MINUS_INFINITY) << part * LANES;
        any |= halves;
    }
    return (Visibility){seen, lanes_unlike(any, 0) != 0};
}

// From scores that are already scaled to base 2. A hidden cell's key may hold anything.
INLINE Floats capped_and_masked(const Attention *attention, Floats scores, Floats mask) {
    if (attention->softcap != 0) {
        float cap = attention->softcap * LOG2_E;
        scores = cap * (2 * sigmoid(scores * (2 / cap)) - 1);
    }
    return choose(mask == -INFINITY, floats(-INFINITY), scores + mask * LOG2_E);
}

// What the weighted sum is multiplied by at the end. A query that saw nothing gets zeros, as in the engine.
static float normaliser(const Attention *attention, int64_t head, float largest, float sum) {
    if (largest <= NO_SCORE && !isnan(sum))
        return 0;
    return 1 / (attention->sinks ? sum + exp2f(attention->sinks[head] * LOG2_E - largest) : sum);
}

// Chooses between the two kinds of attention.
#pragma once

#include "attention_panels.h"
#include "attention_tokens.h"

enum { FEW_QUERIES = 12, FEW_TOKENS = 64 };

static bool can_attend(const Attention *attention) {
    return max(attention->key_size, attention->value_size) <= MAX_HEAD_SIZE &&
           (!attention->list_stride || most_ranges(attention) > 0) &&
           panel_count(attention) * block_count(attention) <= SHARED_BYTES / (int64_t)sizeof(Summary);
}

// When several sequences each add a token, a panel would take every query through all the sequences' cells.
static bool sees_different_cells(const Attention *attention) {
    int64_t first_sees = 0, both_see = 0;
    for (int64_t cell = 0; cell < attention->cells; cell += MASK_WORD) {
        uint64_t first = visibility(attention, 0, cell).seen;
        first_sees += __builtin_popcountll(first);
        both_see += __builtin_popcountll(first & visibility(attention, attention->tokens - 1, cell).seen);
    }
    return 2 * both_see < first_sees;
}

static void attend(const Attention *attention, Worker *worker) {
    bool is_sparse = attention->tokens == 1 || attention->list_stride ||
                     attention->tokens * group_of(attention) <= FEW_QUERIES ||
                     (attention->tokens <= FEW_TOKENS && sees_different_cells(attention));
    if (is_sparse && most_ranges(attention) > 0)
        attend_by_token(attention, worker);
    else
        attend_by_panel(attention, worker);
}

// Look-ups in a table that stays on disk, as Gemma 4's embeddings for each layer do. The system keeps every page that
// was touched resident, and its neighbours too, so the engine's own look-up slowly brings in the whole table.
#pragma once

#ifndef _WIN32
#include <sys/mman.h>
#endif

#include "nodes.h"

enum { TABLE, TOKENS };

// The pages stay in the system's cache of the file. One fault maps at most this many bytes around it.
static void release_around(const Tensor *table, const char *row) {
    enum { REACH = 2 << 20, LARGEST_PAGE = 64 << 10 };
    int64_t start = (uintptr_t)table->data, at = (uintptr_t)row;
    int64_t first = max(round_up(start, LARGEST_PAGE), at / REACH * REACH);
    int64_t end =
        min((start + table->ne[1] * table->nb[1]) / LARGEST_PAGE * LARGEST_PAGE, round_up(at + table->nb[1], REACH));
#ifndef _WIN32
    if (first < end)
        madvise((void *)(uintptr_t)first, end - first, MADV_DONTNEED);
#else
    (void)first, (void)end;
#endif
}

static void run_look_up(const Hook *hook, const Tensor *node, Worker *worker) {
    const Tensor *table = node->src[TABLE], *tokens = node->src[TOKENS];
    ToFloat to_float = hook->engine.get_type_traits(table->type)->to_float;
    const char *last = NULL;
    for (int64_t index = 0; worker->index == 0 && index < tokens->ne[0]; index++) {
        int32_t token = *(const int32_t *)slice_of(tokens, 0, index);
        if (token < 0 || token >= table->ne[1])
            abort(); // As the engine does.
        const char *row = slice_of(table, 1, token);
        if (last && last != row) // An image's rows all have one token.
            release_around(table, last);
        if (to_float)
            to_float(row, slice_of(node, 1, index), table->ne[0]);
        else
            memcpy(slice_of(node, 1, index), row, table->ne[0] * sizeof(float));
        last = row;
    }
    if (last)
        release_around(table, last);
}

// Only a mapped file's pages can be given back and read again.
static void take_look_up(Hook *hook, Tensor *node) {
    const Tensor *table = node->src[TABLE], *tokens = node->src[TOKENS];
    if (strcmp(table->name, "per_layer_token_embd.weight") == 0 && is_readable(hook, table) &&
        strcmp(hook->engine.backend_buffer_name(table->buffer), "CPU_Mapped") == 0 && is_in_ram(hook, tokens) &&
        count_of(tokens) == tokens->ne[0] && runs_on_cpu(hook, node))
        take(hook, node, run_look_up, (Params){0});
}

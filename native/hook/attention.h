// Flash attention.
#pragma once

#include "nodes.h"

enum { QUERIES, KEYS, VALUES, MASK, SINKS, CELL_LIST };

// Sequences that each add one token are done at once, as tokens with lists of their own.
static int64_t sequences_at_once(const Tensor *node) {
    return node->src[CELL_LIST] && node->ne[2] == 1 && node->src[MASK]->ne[3] == node->ne[3] ? node->ne[3] : 1;
}

static Attention attention_of(const Hook *hook, const Tensor *node, int64_t sequence) {
    const Tensor *queries = node->src[QUERIES], *keys = node->src[KEYS], *values = node->src[VALUES];
    const Tensor *mask = node->src[MASK], *list = node->src[CELL_LIST];
    Attention attention = {
        .queries = rows_of(hook, queries, 0, sequence),
        .keys = rows_of(hook, keys, 0, sequence / (queries->ne[3] / keys->ne[3])),
        .values = rows_of(hook, values, 0, sequence / (queries->ne[3] / values->ne[3])),
        .tokens = queries->ne[1],
        .cells = list ? list->ne[0] : keys->ne[1],
        .list = list ? (const int32_t *)list->data + sequence * list->ne[0] : NULL,
        .stored_rows = keys->ne[1],
        .heads = queries->ne[2],
        .kv_heads = keys->ne[2],
        .key_size = keys->ne[0],
        .value_size = values->ne[0],
        .mask = mask ? (const char *)mask->data + sequence % mask->ne[3] * mask->nb[3] : NULL,
        .mask_stride = mask ? mask->nb[1] : 0,
        .sinks = node->src[SINKS] ? node->src[SINKS]->data : NULL,
        .scale = params_of(node).scale,
        .softcap = params_of(node).softcap,
        .out = (float *)node->data + sequence * node->ne[0] * node->ne[1] * node->ne[2],
    };
    if (sequences_at_once(node) > 1) {
        attention.tokens = node->ne[3];
        attention.queries.stride = queries->nb[3];
        attention.mask_stride = mask->nb[3];
        attention.list_stride = list->ne[0];
    }
    return attention;
}

static void run_attention(const Hook *hook, const Tensor *node, Worker *worker) {
    for (int64_t sequence = 0; sequence < node->ne[3]; sequence += sequences_at_once(node)) {
        Attention attention = attention_of(hook, node, sequence);
        hook->kernels->attend(&attention, worker);
    }
}

static void take_attention(Hook *hook, Tensor *node) {
    struct {
        float scale, alibi, softcap;
    } options;
    memcpy(&options, node->op_params, sizeof options);
    for (int source = QUERIES; source <= SINKS; source++)
        if (node->src[source] && !is_readable(hook, node->src[source]))
            return;
    const Tensor *keys = node->src[KEYS], *values = node->src[VALUES], *mask = node->src[MASK];
    const Tensor *list = node->src[CELL_LIST];
    if (list && !(mask && is_in_ram(hook, list)))
        return;
    if (options.alibi != 0 || keys->ne[1] != values->ne[1] || keys->ne[2] != values->ne[2] || !runs_on_cpu(hook, node))
        return;
    Attention attention = attention_of(hook, node, 0);
    if (mask &&
        (mask->type != TYPE_F16 || mask->ne[0] < attention.cells || mask->ne[1] < node->ne[2] || mask->ne[2] != 1))
        return;
    if (attention.heads % attention.kv_heads == 0 && hook->kernels->can_attend(&attention))
        take(hook, node, run_attention, (Params){.scale = options.scale, .softcap = options.softcap});
}

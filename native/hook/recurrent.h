// A recurrent layer's convolution, and its gated delta rule.
#pragma once

#include "nodes.h"

enum { WINDOW, TAP_WEIGHTS };
enum { DELTA_QUERIES, DELTA_KEYS, DELTA_VALUES, GATES, RATES, STATES };

static void run_convolution(const Hook *hook, const Tensor *node, Worker *worker) {
    for (int64_t sequence = 0; sequence < node->ne[2]; sequence++) {
        Convolution convolution = {slice_of(node->src[WINDOW], 2, sequence), node->src[TAP_WEIGHTS]->data, node->ne[1],
                                   node->ne[0], slice_of(node, 2, sequence)};
        hook->kernels->convolve(&convolution, worker);
    }
}

static void take_convolution(Hook *hook, Tensor *node) {
    for (int source = WINDOW; source <= TAP_WEIGHTS; source++)
        if (!is_readable(hook, node->src[source]) || !is_dense(node->src[source]))
            return;
    if (node->src[TAP_WEIGHTS]->ne[0] == TAPS && node->ne[0] % WIDEST_LANES == 0 && runs_on_cpu(hook, node))
        take(hook, node, run_convolution, (Params){0});
}

// The node holds the outputs of all sequences, and then each snapshot of all their states.
static void run_recurrence(const Hook *hook, const Tensor *node, Worker *worker) {
    const Tensor *values = node->src[DELTA_VALUES], *states = node->src[STATES];
    int64_t sequences = values->ne[3];
    for (int64_t sequence = 0; sequence < sequences; sequence++) {
        Rows rows[DELTA_VALUES + 1];
        for (int source = DELTA_QUERIES; source <= DELTA_VALUES; source++) {
            rows[source] = rows_of(hook, node->src[source], 0, sequence);
            rows[source].stride = node->src[source]->nb[2], rows[source].head_stride = node->src[source]->nb[1];
        }
        Recurrence recurrence = {
            .queries = rows[DELTA_QUERIES],
            .keys = rows[DELTA_KEYS],
            .values = rows[DELTA_VALUES],
            .gates = slice_of(node->src[GATES], 3, sequence),
            .rates = slice_of(node->src[RATES], 3, sequence),
            .states = slice_of(states, 3, sequence),
            .tokens = values->ne[2],
            .heads = values->ne[1],
            .key_heads = node->src[DELTA_KEYS]->ne[1],
            .size = values->ne[0],
            .out = (float *)node->data + sequence * count_of(values) / sequences,
            .new_states = (float *)node->data + count_of(values) + sequence * count_of(states) / sequences,
            .snapshots = params_of(node).snapshots,
            .snapshot_stride = count_of(states),
        };
        hook->kernels->recur(&recurrence, worker);
    }
}

static void take_recurrence(Hook *hook, Tensor *node) {
    for (int source = DELTA_QUERIES; source <= STATES; source++) {
        const Tensor *tensor = node->src[source];
        if (!is_readable(hook, tensor) || tensor->type != TYPE_F32 || (source >= GATES && !is_dense(tensor)))
            return;
    }
    const Tensor *keys = node->src[DELTA_KEYS], *values = node->src[DELTA_VALUES];
    int64_t size = values->ne[0], gates = count_of(values) / size;
    if (memcmp(node->src[DELTA_QUERIES]->ne, keys->ne, sizeof keys->ne) == 0 && keys->ne[0] == size &&
        keys->ne[3] == values->ne[3] && count_of(node->src[GATES]) == gates && count_of(node->src[RATES]) == gates &&
        size % 32 == 0 && size <= MAX_STATE_SIZE && runs_on_cpu(hook, node))
        take(hook, node, run_recurrence, (Params){.snapshots = node->op_params[0]});
}

// Gated activations, and the clamps around each of Gemma 4's products.
#pragma once

#include "nodes.h"

static Activation activation_named(const char *name) {
    const float gelu = 1.5957691f; // 2 * sqrt(2 / pi)
    return strcmp(name, "GELU") == 0 || strcmp(name, "GEGLU") == 0               ? (Activation){gelu, gelu * 0.044715f}
           : strcmp(name, "GELU_QUICK") == 0 || strcmp(name, "GEGLU_QUICK") == 0 ? (Activation){1.702f, 0}
           : strcmp(name, "SILU") == 0 || strcmp(name, "SWIGLU") == 0            ? (Activation){1, 0}
                                                                                 : (Activation){0, 0};
}

static void run_elementwise(const Hook *hook, const Tensor *node, Worker *worker) {
    Params params = params_of(node);
    Elementwise step = {.values = node->src[0]->data,
                        .factors = node->src[1] ? node->src[1]->data : NULL,
                        .rows = count_of(node) / node->ne[0],
                        .width = node->ne[0],
                        .activation = params.activation,
                        .least = params.least,
                        .most = params.most,
                        .out = node->data};
    hook->kernels->map(&step, worker);
}

static void take_elementwise(Hook *hook, Tensor *node, Params params) {
    for (int source = 0; source < 2; source++)
        if (node->src[source] && !(is_readable(hook, node->src[source]) && is_dense(node->src[source])))
            return;
    if (node->ne[0] % WIDEST_LANES == 0 && runs_on_cpu(hook, node))
        take(hook, node, run_elementwise, params);
}

static void take_clamp(Hook *hook, Tensor *node) {
    float bounds[2];
    memcpy(bounds, node->op_params, sizeof bounds);
    if (!node->src[1])
        take_elementwise(hook, node, (Params){.least = bounds[0], .most = bounds[1]});
}

// With one source, the values and their factors are the halves of its rows. That stays with the engine.
static void take_gate(Hook *hook, Tensor *node, const char *op) {
    Activation activation = activation_named(op);
    if (node->src[1] && activation.linear != 0)
        take_elementwise(hook, node, (Params){.activation = activation});
}

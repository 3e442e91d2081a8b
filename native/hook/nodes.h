// Reading the engine's tensors, and turning a node into one of the hook's own.
#pragma once

#include <stdlib.h>
#include <string.h>

#include "../engine.h"

typedef struct {
    Team team;
    Engine engine;
    const Kernels *kernels;
    int custom_op;
    // A product that has not run yet, and the last node, whose result it now computes. NULL after any other node.
    Tensor *product, *result;
    int64_t rewritten;
    void *allocation;
} Hook;

typedef void (*Work)(const Hook *, const Tensor *node, Worker *);

// What a rewritten node keeps in its `op_params`.
typedef struct {
    CustomParams custom;
    Work work;
    Activation activation;
    float scale, softcap, least, most;
    int snapshots;
} Params;

_Static_assert(sizeof(Params) <= sizeof((Tensor *)0)->op_params, "The parameters must fit in a node");

static Params params_of(const Tensor *node) {
    Params params;
    memcpy(&params, node->op_params, sizeof params);
    return params;
}

static bool is_dense(const Tensor *tensor) {
    size_t bytes = sizeof(float);
    for (int axis = 0; axis < 4; bytes *= tensor->ne[axis++])
        if (tensor->ne[axis] != 1 && tensor->nb[axis] != bytes)
            return false;
    return tensor->type == TYPE_F32;
}

static int64_t count_of(const Tensor *tensor) { return tensor->ne[0] * tensor->ne[1] * tensor->ne[2] * tensor->ne[3]; }

static void *slice_of(const Tensor *tensor, int axis, int64_t index) {
    return (char *)tensor->data + index * tensor->nb[axis];
}

static bool is_in_ram(const Hook *hook, const Tensor *tensor) {
    return tensor->data && tensor->buffer && !tensor->extra && hook->engine.backend_buffer_is_host(tensor->buffer);
}

static bool has_whole_rows(const Hook *hook, const Tensor *tensor) {
    const TypeTraits *traits = hook->engine.get_type_traits(tensor->type);
    return count_of(tensor) > 0 && tensor->nb[0] == traits->block_bytes && MAX_BLOCK % traits->block == 0 &&
           (tensor->type == TYPE_F32 || traits->to_float);
}

static bool is_readable(const Hook *hook, const Tensor *tensor) {
    return is_in_ram(hook, tensor) && has_whole_rows(hook, tensor);
}

static bool is_accelerated(const Hook *hook, const Tensor *node) {
    for (int index = 0; index < MAX_ACCELERATORS && hook->engine.accelerators[index]; index++)
        if (hook->engine.backend_dev_supports_op(hook->engine.accelerators[index], node))
            return true;
    return false;
}

// The callback is not told who will compute a node. Beside a GPU, the CPU works in a buffer such as "CUDA_Host".
static bool runs_on_cpu(const Hook *hook, const Tensor *node) {
    if (!is_readable(hook, node) || !is_dense(node) || is_accelerated(hook, node))
        return false;
    const char *name = hook->engine.backend_buffer_name(node->buffer);
    return strcmp(name, "CPU") == 0 || strstr(name, "_Host");
}

static Format format_of(int type) {
    const int types[] = {
        [FORMAT_F32] = TYPE_F32,   [FORMAT_F16] = TYPE_F16,   [FORMAT_BF16] = TYPE_BF16,
        [FORMAT_Q8_0] = TYPE_Q8_0, [FORMAT_Q4_0] = TYPE_Q4_0, [FORMAT_Q4_K] = TYPE_Q4_K,
        [FORMAT_Q5_K] = TYPE_Q5_K, [FORMAT_Q6_K] = TYPE_Q6_K, [FORMAT_IQ4_XS] = TYPE_IQ4_XS,
    };
    Format format = 0;
    while (format < FORMAT_OTHER && types[format] != type)
        format++;
    return format;
}

static Rows rows_of(const Hook *hook, const Tensor *tensor, int64_t head, int64_t sequence) {
    const TypeTraits *traits = hook->engine.get_type_traits(tensor->type);
    const char *data = (const char *)((uintptr_t)tensor->data + head * tensor->nb[2] + sequence * tensor->nb[3]);
    return (Rows){data,          tensor->nb[1],       tensor->nb[2],   format_of(tensor->type),
                  traits->block, traits->block_bytes, traits->to_float};
}

static void run_node(Tensor *node, int thread, int threads, void *userdata) {
    Hook *hook = userdata;
    if (thread == 0 && hook->product)
        hook->product = NULL;
    if (thread >= (threads = min(threads, hook->team.threads)))
        return;
    Worker worker = team_join(&hook->team, thread, threads);
    params_of(node).work(hook, node, &worker);
    team_leave(&hook->team, threads);
}

static void take(Hook *hook, Tensor *node, Work work, Params params) {
    params.custom = (CustomParams){run_node, ALL_THREADS, hook};
    params.work = work;
    memcpy(node->op_params, &params, sizeof params);
    node->op = hook->custom_op;
    hook->rewritten++;
}

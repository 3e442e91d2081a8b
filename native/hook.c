// Hands nodes of the engine's graphs to the kernels.
//
// The engine's scheduler shows every node to a callback before it computes any. `kernels_rewrite` turns those that
// the kernels do faster into custom operations, which then run on the engine's threads and in its buffers.
#include <stdlib.h>
#include <string.h>

#include "engine.h"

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

// What a rewritten node keeps in its `op_params`.
typedef struct {
    CustomParams custom;
    Activation activation;
    float scale, softcap;
} Params;

_Static_assert(sizeof(Params) <= sizeof((Tensor *)0)->op_params, "The parameters must fit in a node");

enum { WEIGHTS, INPUTS, BIAS, RESIDUAL, CHOICES = BIAS };
enum { QUERIES, KEYS, VALUES, MASK, SINKS, CELL_LIST };
enum { MIN_COLUMNS = 32, MIN_DEPTH = 32, MAX_PLACES = 512 };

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

// Repacked weights have a buffer that is not the host's, or something in `extra`.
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

// The callback is not told who will compute a node. Beside a GPU, the CPU works in a buffer such as "CUDA_Host".
static bool runs_on_cpu(const Hook *hook, const Tensor *node) {
    if (!is_readable(hook, node) || !is_dense(node))
        return false;
    for (int index = 0; index < MAX_ACCELERATORS && hook->engine.accelerators[index]; index++)
        if (hook->engine.backend_dev_supports_op(hook->engine.accelerators[index], node))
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

// A node is a stack of products, which may share their weights.
static Product product_of(const Hook *hook, const Tensor *node, int64_t index) {
    const Tensor *weights = node->src[WEIGHTS], *inputs = node->src[INPUTS];
    int64_t head = index % node->ne[2], sequence = index / node->ne[2], offset = index * node->ne[0] * node->ne[1];
    return (Product){
        .weights =
            rows_of(hook, weights, head / (node->ne[2] / weights->ne[2]), sequence / (node->ne[3] / weights->ne[3])),
        .inputs = rows_of(hook, inputs, head, sequence),
        .rows = node->ne[1],
        .columns = node->ne[0],
        .depth = weights->ne[0],
        .bias = node->src[BIAS] ? node->src[BIAS]->data : NULL,
        .residual = node->src[RESIDUAL] ? (const float *)node->src[RESIDUAL]->data + offset : NULL,
        .activation = params_of(node).activation,
        .out = (float *)node->data + offset,
    };
}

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

static void run_product(Tensor *node, int thread, int threads, void *userdata) {
    Hook *hook = userdata;
    if (thread == 0 && hook->product)
        hook->product = NULL;
    if (thread >= (threads = min(threads, hook->team.threads)))
        return;
    Worker worker = team_join(&hook->team, thread, threads);
    for (int64_t index = 0; index < node->ne[2] * node->ne[3]; index++) {
        Product product = product_of(hook, node, index);
        hook->kernels->multiply(&product, &worker);
    }
    team_leave(&hook->team, threads);
}

// Finds the rows that chose this expert, from number `*next` on, until `places` is full.
static int64_t find_rows(const Tensor *node, int64_t expert, int64_t *next, Place *places) {
    const Tensor *inputs = node->src[INPUTS], *choices = node->src[CHOICES];
    int64_t count = 0, token = *next / node->ne[1], slot = *next % node->ne[1];
    for (; token < node->ne[2] && count < MAX_PLACES; ++*next) {
        if (*(const int32_t *)((const char *)choices->data + token * choices->nb[1] + slot * choices->nb[0]) == expert)
            places[count++] = (Place){token * inputs->nb[2] + slot % inputs->ne[1] * inputs->nb[1], *next};
        if (++slot == node->ne[1])
            slot = 0, token++;
    }
    return count;
}

// Each token has a row for each of the experts that it chose. A choice of -1 gets zeros.
static void run_experts(Tensor *node, int thread, int threads, void *userdata) {
    Hook *hook = userdata;
    if (thread >= (threads = min(threads, hook->team.threads)))
        return;
    Worker worker = team_join(&hook->team, thread, threads);
    const Tensor *weights = node->src[WEIGHTS];
    Place places[MAX_PLACES];
    Product product = {.inputs = rows_of(hook, node->src[INPUTS], 0, 0),
                       .columns = node->ne[0],
                       .depth = weights->ne[0],
                       .places = places,
                       .out = node->data};
    for (int64_t next = 0; thread == 0 && (product.rows = find_rows(node, -1, &next, places));)
        for (int64_t row = 0; row < product.rows; row++)
            memset(product.out + places[row].out * product.columns, 0, product.columns * sizeof(float));
    for (int64_t expert = 0; expert < weights->ne[2]; expert++)
        for (int64_t next = 0; (product.rows = find_rows(node, expert, &next, places));) {
            product.weights = rows_of(hook, weights, expert, 0);
            hook->kernels->multiply(&product, &worker);
        }
    team_leave(&hook->team, threads);
}

static void run_attention(Tensor *node, int thread, int threads, void *userdata) {
    Hook *hook = userdata;
    if (thread >= (threads = min(threads, hook->team.threads)))
        return;
    Worker worker = team_join(&hook->team, thread, threads);
    for (int64_t sequence = 0; sequence < node->ne[3]; sequence += sequences_at_once(node)) {
        Attention attention = attention_of(hook, node, sequence);
        hook->kernels->attend(&attention, &worker);
    }
    team_leave(&hook->team, threads);
}

static void take(Hook *hook, Tensor *node, CustomOp function, Params params) {
    params.custom = (CustomParams){function, ALL_THREADS, hook};
    memcpy(node->op_params, &params, sizeof params);
    node->op = hook->custom_op;
    hook->rewritten++;
}

// The rows from which the kernels take a product's node. It asks only for shapes and types, so the planner can ask too.
EXPORT int64_t kernels_least_rows(const Hook *hook, const Tensor *node) {
    // The first parameter asks for f32 sums. The others are hints, such as that a faster transform gives the result.
    for (size_t index = 1; index < sizeof node->op_params / sizeof *node->op_params; index++)
        if (node->op_params[index])
            return NEVER;
    const Tensor *weights = node->src[WEIGHTS];
    if (!has_whole_rows(hook, weights) || !has_whole_rows(hook, node->src[INPUTS]) || node->src[RESIDUAL] ||
        weights->ne[1] < MIN_COLUMNS || weights->ne[0] < MIN_DEPTH)
        return NEVER;
    Rows rows = rows_of(hook, weights, 0, 0);
    return hook->kernels->least_rows(&rows);
}

static bool is_worth_taking(const Hook *hook, const Tensor *node, int64_t rows) {
    return rows >= kernels_least_rows(hook, node) && is_in_ram(hook, node->src[WEIGHTS]) &&
           is_in_ram(hook, node->src[INPUTS]) && runs_on_cpu(hook, node);
}

static bool take_product(Hook *hook, Tensor *node) {
    if (node->src[BIAS] || !is_worth_taking(hook, node, node->ne[1]))
        return false;
    take(hook, node, run_product, (Params){0});
    return true;
}

static void take_experts(Hook *hook, Tensor *node) {
    const Tensor *choices = node->src[CHOICES];
    int64_t rows = divide_up(node->ne[1] * node->ne[2], node->src[WEIGHTS]->ne[2]); // Of an average expert.
    if (choices->type == TYPE_I32 && is_in_ram(hook, choices) && is_worth_taking(hook, node, rows))
        take(hook, node, run_experts, (Params){0});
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

static Activation activation_named(const char *name) {
    const float gelu = 1.5957691f; // 2 * sqrt(2 / pi)
    return strcmp(name, "GELU") == 0         ? (Activation){gelu, gelu * 0.044715f}
           : strcmp(name, "GELU_QUICK") == 0 ? (Activation){1.702f, 0}
           : strcmp(name, "SILU") == 0       ? (Activation){1, 0}
                                             : (Activation){0, 0};
}

// Lets the product do the next node's work too. That node must overwrite the product's result: the engine's allocator
// arranges that only when nothing else needs it.
static bool fuse(Hook *hook, Tensor *node, const char *op) {
    Tensor *product = hook->product;
    Params params = params_of(product);
    if (node->data != product->data || !is_dense(node) || memcmp(node->ne, product->ne, sizeof node->ne) != 0 ||
        product->src[RESIDUAL] || (node->src[0] == hook->result) == (node->src[1] == hook->result))
        return false;
    if (strcmp(op, "ADD") == 0) {
        Tensor *other = node->src[node->src[0] == hook->result];
        if (!is_readable(hook, other) || !is_dense(other) || other->ne[0] != node->ne[0] || other->data == node->data)
            return false;
        if (count_of(other) == node->ne[0] && !product->src[BIAS] && params.activation.linear == 0)
            product->src[BIAS] = other;
        else if (count_of(other) == count_of(node))
            product->src[RESIDUAL] = other;
        else
            return false;
    } else {
        if (params.activation.linear != 0 || (params.activation = activation_named(op)).linear == 0)
            return false;
        memcpy(product->op_params, &params, sizeof params);
    }
    node->flags &= ~TENSOR_IS_COMPUTED;
    hook->rewritten++;
    return true;
}

// A graph that is used again is shown again, as it was rewritten. Returning false lets the engine run it in one go.
EXPORT bool kernels_rewrite(Tensor *node, bool ask, void *userdata) {
    Hook *hook = userdata;
    if (!ask || !(node->flags & TENSOR_IS_COMPUTED))
        return false;
    const char *op = hook->engine.op_desc(node);
    if (!hook->product || !fuse(hook, node, op)) {
        hook->product = strcmp(op, "MUL_MAT") == 0 && take_product(hook, node) ? node : NULL;
        if (strcmp(op, "MUL_MAT_ID") == 0)
            take_experts(hook, node);
        if (strcmp(op, "FLASH_ATTN_EXT") == 0)
            take_attention(hook, node);
    }
    hook->result = node;
    return false;
}

// The number of the custom operation, or -1 if the engine's tensors are not laid out as engine.h says.
static int probe(const Engine *engine) {
    static _Alignas(CACHE_LINE) char memory[4096];
    void *context = engine->init((ContextParams){sizeof memory, memory, true});
    Tensor source = {0}, *sources[] = {&source};
    const Tensor *node = engine->custom_4d(context, TYPE_F16, 2, 3, 5, 7, sources, 1, run_product, ALL_THREADS, memory);
    CustomParams custom = params_of(node).custom;
    const TypeTraits *q8 = engine->get_type_traits(TYPE_Q8_0);
    bool matches = node->type == TYPE_F16 && node->ne[3] == 7 && node->nb[3] == 2 * 2 * 3 * 5 &&
                   node->src[0] == &source && custom.function == run_product && custom.threads == ALL_THREADS &&
                   custom.userdata == memory && q8->block == BLOCK && q8->block_bytes == sizeof(BlockQ8);
    int op = matches ? node->op : -1;
    engine->free(context);
    return op;
}

EXPORT bool kernels_fit(const Engine *engine) { return probe(engine) >= 0; }

// With the instruction set that has this index in `kernels_name`. NULL if there is no memory, or a check above fails.
EXPORT Hook *kernels_open(const Engine *engine, int index, int threads) {
    char *memory = calloc(1, sizeof(Hook) + CACHE_LINE);
    if (!memory)
        return NULL;
    Hook *hook = (Hook *)(memory + -(uintptr_t)memory % CACHE_LINE);
    *hook = (Hook){
        .engine = *engine, .kernels = supported_kernels(index), .custom_op = probe(engine), .allocation = memory};
    if (hook->kernels && hook->custom_op >= 0 && threads > 0 && team_init(&hook->team, threads))
        return hook;
    free(memory);
    return NULL;
}

EXPORT int64_t kernels_rewritten(const Hook *hook) { return hook->rewritten; }

EXPORT void kernels_close(Hook *hook) {
    team_free(&hook->team);
    free(hook->allocation);
}

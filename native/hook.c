// Hands nodes of the engine's graphs to the kernels.
//
// The engine's scheduler shows every node to a callback before it computes any. `kernels_rewrite` turns those that
// the kernels do faster into custom operations, which then run on the engine's threads and in its buffers.
#include "hook/attention.h"
#include "hook/elementwise.h"
#include "hook/products.h"
#include "hook/recurrent.h"
#include "hook/tables.h"

// A graph that is used again is shown again, as it was rewritten. Returning false lets the engine run it in one go.
EXPORT bool kernels_rewrite(Tensor *node, bool ask, void *userdata) {
    Hook *hook = userdata;
    if (!ask || !(node->flags & TENSOR_IS_COMPUTED))
        return false;
    const char *op = hook->engine.op_desc(node);
    if (!hook->product || !fuse(hook, node, op)) {
        hook->product = strcmp(op, "MUL_MAT") == 0 && take_product(hook, node, run_product) ? node : NULL;
        if (strcmp(op, "MUL_MAT_ID") == 0)
            take_product(hook, node, run_experts);
        else if (strcmp(op, "FLASH_ATTN_EXT") == 0)
            take_attention(hook, node);
        else if (strcmp(op, "SSM_CONV") == 0)
            take_convolution(hook, node);
        else if (strcmp(op, "GATED_DELTA_NET") == 0)
            take_recurrence(hook, node);
        else if (strcmp(op, "CLAMP") == 0)
            take_clamp(hook, node);
        else if (strstr(op, "GLU"))
            take_gate(hook, node, op);
        else if (strcmp(op, "GET_ROWS") == 0)
            take_look_up(hook, node);
    }
    hook->result = node;
    return false;
}

// The number of the custom operation, or -1 if the engine's tensors are not laid out as engine.h says.
static int probe(const Engine *engine) {
    static _Alignas(CACHE_LINE) char memory[4096];
    void *context = engine->init((ContextParams){sizeof memory, memory, true});
    Tensor source = {0}, *sources[] = {&source};
    const Tensor *node = engine->custom_4d(context, TYPE_F16, 2, 3, 5, 7, sources, 1, run_node, ALL_THREADS, memory);
    CustomParams custom = params_of(node).custom;
    const TypeTraits *q8 = engine->get_type_traits(TYPE_Q8_0);
    bool matches = node->type == TYPE_F16 && node->ne[3] == 7 && node->nb[3] == 2 * 2 * 3 * 5 &&
                   node->src[0] == &source && custom.function == run_node && custom.threads == ALL_THREADS &&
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

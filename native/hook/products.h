// Matrix products, with the steps that follow them or with experts.
#pragma once

#include "elementwise.h"

enum { WEIGHTS, INPUTS, BIAS, RESIDUAL, CHOICES = BIAS };
enum { MIN_COLUMNS = 32, MIN_DEPTH = 32, MAX_PLACES = 512 };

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

static void run_product(const Hook *hook, const Tensor *node, Worker *worker) {
    for (int64_t index = 0; index < node->ne[2] * node->ne[3]; index++) {
        Product product = product_of(hook, node, index);
        hook->kernels->multiply(&product, worker);
    }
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
static void run_experts(const Hook *hook, const Tensor *node, Worker *worker) {
    const Tensor *weights = node->src[WEIGHTS];
    Place places[MAX_PLACES];
    Product product = {.inputs = rows_of(hook, node->src[INPUTS], 0, 0),
                       .columns = node->ne[0],
                       .depth = weights->ne[0],
                       .places = places,
                       .out = node->data};
    for (int64_t next = 0; worker->index == 0 && (product.rows = find_rows(node, -1, &next, places));)
        for (int64_t row = 0; row < product.rows; row++)
            memset(product.out + places[row].out * product.columns, 0, product.columns * sizeof(float));
    for (int64_t expert = 0; expert < weights->ne[2]; expert++)
        for (int64_t next = 0; (product.rows = find_rows(node, expert, &next, places));) {
            product.weights = rows_of(hook, weights, expert, 0);
            hook->kernels->multiply(&product, worker);
        }
}

// Whether the kernels want a product's node, if it is in RAM. Only shapes and types count, so the planner can ask too.
EXPORT bool kernels_want(const Hook *hook, const Tensor *node) {
    // The first parameter asks for f32 sums. The others are hints, such as that a faster transform gives the result.
    for (size_t index = 1; index < sizeof node->op_params / sizeof *node->op_params; index++)
        if (node->op_params[index])
            return false;
    const Tensor *weights = node->src[WEIGHTS], *choices = node->src[CHOICES];
    bool has_experts = strcmp(hook->engine.op_desc(node), "MUL_MAT_ID") == 0;
    if (!has_whole_rows(hook, weights) || !has_whole_rows(hook, node->src[INPUTS]) || node->src[RESIDUAL] ||
        (choices && !(has_experts && choices->type == TYPE_I32)) || is_accelerated(hook, node))
        return false;
    Product product = {.weights = rows_of(hook, weights, 0, 0),
                       .rows = has_experts ? divide_up(node->ne[1] * node->ne[2], weights->ne[2]) : node->ne[1],
                       .columns = weights->ne[1],
                       .depth = weights->ne[0]};
    return product.columns >= MIN_COLUMNS && product.depth >= MIN_DEPTH && hook->kernels->is_faster(&product);
}

static bool take_product(Hook *hook, Tensor *node, Work work) {
    for (int source = WEIGHTS; source <= CHOICES; source++)
        if (node->src[source] && !is_in_ram(hook, node->src[source]))
            return false;
    if (!kernels_want(hook, node) || !runs_on_cpu(hook, node))
        return false;
    take(hook, node, work, (Params){0});
    return true;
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
        if (strstr(op, "GLU") || params.activation.linear != 0 ||
            (params.activation = activation_named(op)).linear == 0)
            return false;
        memcpy(product->op_params, &params, sizeof params);
    }
    node->flags &= ~TENSOR_IS_COMPUTED;
    hook->rewritten++;
    return true;
}

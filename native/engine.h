// The little of ggml that the hook needs. It is declared here so that the library builds and loads without the engine,
// and `kernels_open` checks it against a tensor that the engine has made.
#pragma once

#include "kernels.h"

enum { TYPE_F32 = 0, TYPE_F16 = 1, TYPE_Q4_0 = 2, TYPE_Q8_0 = 8, TYPE_Q4_K = 12, TYPE_Q5_K = 13, TYPE_Q6_K = 14 };
enum { TYPE_IQ4_XS = 23, TYPE_I32 = 26, TYPE_BF16 = 30 };
enum { TENSOR_IS_COMPUTED = 16, ALL_THREADS = -1 };

typedef struct Tensor {
    int type;
    void *buffer;
    int64_t ne[4];
    size_t nb[4];
    int op;
    int32_t op_params[16];
    int32_t flags;
    struct Tensor *src[10];
    struct Tensor *view_src;
    size_t view_offs;
    void *data;
    char name[64];
    void *extra;
    char padding[8];
} Tensor;

typedef struct {
    const char *name;
    int64_t block, interleave;
    size_t block_bytes;
    bool is_quantized;
    ToFloat to_float;
    void *from_float;
} TypeTraits;

typedef void (*CustomOp)(Tensor *node, int thread, int threads, void *userdata);

typedef struct {
    CustomOp function;
    int threads;
    void *userdata;
} CustomParams;

typedef struct {
    size_t bytes;
    void *memory;
    bool no_alloc;
} ContextParams;

enum { MAX_ACCELERATORS = 4 };

// Filled in by the caller, in the order of vlmcli/engine/child/llama/kernels.py. The functions' names start with
// `ggml_`.
typedef struct {
    void *(*init)(ContextParams);
    void (*free)(void *context);
    Tensor *(*custom_4d)(void *context, int type, int64_t, int64_t, int64_t, int64_t, Tensor **sources, int count,
                         CustomOp, int threads, void *userdata);
    const char *(*op_desc)(const Tensor *);
    const TypeTraits *(*get_type_traits)(int type);
    bool (*backend_buffer_is_host)(void *buffer);
    const char *(*backend_buffer_name)(void *buffer);
    bool (*backend_dev_supports_op)(void *device, const Tensor *);
    void *accelerators[MAX_ACCELERATORS]; // Devices such as BLAS, which compute in the CPU's buffers. NULL if unused.
} Engine;

// Which instruction sets this CPU has. This file is compiled for the plainest CPU of its architecture.
#include "kernels.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#ifdef WITH_AMX
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

// Every CPU with bf16 tiles also has the parts of AVX-512 that amx.c uses.
static bool is_granted_tiles(void) {
    enum { BF16_AND_TILES = 1 << 22 | 1 << 24, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (d & BF16_AND_TILES) == BF16_AND_TILES &&
           syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}
#endif

const Kernels *supported_kernels(int index) {
    const Kernels *found[3] = {NULL};
    int count = 0;
#if defined(__x86_64__)
    // Every CPU with AVX2 and FMA also has F16C, which older compilers cannot ask about.
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool avx512 = avx2 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                  __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni");
#ifdef WITH_AMX
    if (avx512 && is_granted_tiles())
        found[count++] = &amx_kernels;
#endif
    if (avx512)
        found[count++] = &avx512_kernels;
    if (avx2)
        found[count++] = &avx2_kernels;
#elif defined(__aarch64__) && defined(__APPLE__)
    found[count++] = &neon_kernels;
#elif defined(__aarch64__) && defined(__linux__)
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP)
        found[count++] = &neon_kernels;
#endif
    return index >= 0 && index < count ? found[index] : NULL;
}

EXPORT const char *kernels_name(int index) {
    const Kernels *kernels = supported_kernels(index);
    return kernels ? kernels->name : NULL;
}

EXPORT double kernels_spin(int index, Arithmetic arithmetic, int64_t rounds) {
    const Kernels *kernels = supported_kernels(index);
    return kernels ? kernels->spin(arithmetic, rounds) : 0;
}

// Reads every cache line of some memory, in the way that is fastest: as several streams. For the bandwidth.
EXPORT int kernels_read(const char *data, size_t bytes) {
    enum { STREAMS = 8 };
    int sum = 0;
    for (size_t at = 0, part = bytes / STREAMS; at < part; at += CACHE_LINE)
        for (int stream = 0; stream < STREAMS; stream++) {
            __builtin_prefetch((const void *)((uintptr_t)data + stream * part + at + 1024), 0, 2);
            sum += data[stream * part + at];
        }
    return sum;
}

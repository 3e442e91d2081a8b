# Included into llama.cpp's project. Most of its C++ describes graphs and parses files, once: full optimisation of that
# doubles the build and gains nothing. ggml's kernels keep theirs, and so do the files that loop over data.
function(optimise level target folder)
    list(TRANSFORM ARGN PREPEND "${CMAKE_SOURCE_DIR}/${folder}/")
    set_property(SOURCE ${ARGN} TARGET_DIRECTORY ${target} APPEND PROPERTY COMPILE_OPTIONS ${level})
endfunction()

function(shorten_build)
    target_compile_options(llama PRIVATE -O1)
    target_compile_options(mtmd PRIVATE -O1)
    optimise(-O3 llama src llama-batch.cpp llama-kv-cache.cpp llama-sampler.cpp)
    optimise(-O3 mtmd tools/mtmd mtmd-image.cpp)
    # Audio, image files and quantising, which vlmcli never asks of the engine.
    optimise(-O0 mtmd tools/mtmd mtmd-audio.cpp mtmd-helper.cpp mtmd-helper-gen.cpp)
    optimise(-O0 llama src llama-quant.cpp)
    # Training, and tensors that are split or sent between devices.
    optimise(-O1 ggml-base ggml/src ggml-opt.cpp ggml-backend-meta.cpp)
    if(TARGET ggml-rpc)
        target_compile_options(ggml-rpc PRIVATE -O1)
    endif()
    # Files that are compiled together share the work on their headers. Three have private names or macros that clash.
    file(GLOB core "${CMAKE_SOURCE_DIR}/src/llama*.cpp")
    list(FILTER core EXCLUDE REGEX "llama-(mmap|moe-cache|kv-cache-dsv4).cpp$")
    set_property(SOURCE ${core} TARGET_DIRECTORY llama PROPERTY SKIP_UNITY_BUILD_INCLUSION OFF)
    set_property(TARGET llama mtmd PROPERTY UNITY_BUILD_BATCH_SIZE 32)
endfunction()

if(NOT MSVC)
    cmake_language(DEFER CALL shorten_build)
endif()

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
endfunction()

if(NOT MSVC)
    cmake_language(DEFER CALL shorten_build)
endif()

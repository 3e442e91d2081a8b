"""What the pinned engine can load. Plans need this without starting it; a test holds the lists to its libraries."""

from __future__ import annotations

from vlmcli.families.header import TensorType

TEXT_ARCHITECTURES = """
    afmoe apertus arcee arctic arwkv7 baichuan bailingmoe bailingmoe2 bailingmoe3 beam bert bitnet bloom chameleon
    chatglm clef clover_moe codeshell cogvlm cohere2 cohere2moe command-r dbrx deci deepseek deepseek2 deepseek2-ocr
    deepseek32 deepseek4 deepseek41 dflash domynedge dots1 dots3note dream eagle3 ernie4_5 ernie4_5-moe eurobert
    exaone exaone-moe exaone4 falcon falcon-h1 flint gemma gemma-embedding gemma-embedding2 gemma2 gemma3 gemma3n
    gemma4 gemma4-assistant glm-dsa glm4 glm4moe glm5-next gpt-oss gpt2 gptj gptneox granite granite_swa
    granitehybrid granitemoe graniteswitch grok grovemoe hrm_text hunyuan-dense hunyuan-moe hunyuan_vl hy_v3 hy_v4
    inkling2 inkling2_loop internlm2 jais jais2 jamba jina-bert-v2 jina-bert-v3 k2-horizon kimi-k3 kimi-k31
    kimi-linear kokoro kolibri1 laguna lfm2 lfm2moe lfm3 limite llada llada-moe llama llama-embed llama4 maincoder
    maion-coder mamba mamba2 maple mellum metis16 mimo2 minicpm minicpm3 minimax-01 minimax-m2 minimax-m3
    mistral-large4 mistral3 mistral4 modern-bert moshi mpt muse-glimmer muse-spark nanbeige nemotron nemotron_h
    nemotron_h_moe neo-bert nomic-bert nomic-bert-moe olmo olmo2 olmoe openelm orion paddleocr pangu-embedded phi2
    phi3 phimoe plamo plamo2 plamo3 plm pockettts qwen qwen2 qwen2moe qwen2vl qwen3 qwen35 qwen35moe qwen3moe
    qwen3next qwen3tts qwen3vl qwen3vlmoe qwen4exp refact ricursive rnd1 rwkv6 rwkv6qwen2 rwkv7 seed_oss
    sensenova_u1 smallthinker smollm3 spark2_5 stablelm starcoder starcoder2 step35 t5 t5encoder talkie tiny-voca
    vllm-decision2 wavtokenizer-dec xing4_0 xverse zaya1 zonos3
""".split()  # noqa: SIM905

VISION_PROJECTORS = """
    adapter cogvlm cohere2v d1omni_v deepseek41v deepseek4v deepseekocr deepseekocr2 dots3note_v dots_ocr exaone4_5
    gemma3 gemma3nv gemma4uv gemma4v glm4v glm5v granite4_vision hunyuanvl idefics3 inkling2v internvl janus_pro
    kimik25 kimik31 kimivl ldp ldpv2 lfm2 lfm3vl lightonocr ling3vl llama4 magevl mimovl minicpm_ocr_1_0 minicpmv4_6
    minicpmv4_7 minimax_m3 mlp muse-glimmer nemotron_omni nemotron_v2_vl paddleocr phi4 pixtral qwen2.5o
    qwen2.5vl_merger qwen2vl_merger qwen3vl_merger resampler sensenova_u1 step3vl yasa2 youtuvl
""".split()  # noqa: SIM905

# These take tokens and image embeddings only in separate batches.
UNMIXED_ARCHITECTURES = (
    "cogvlm", "deepseek4", "deepseek41", "graniteswitch", "eagle3", "dflash", "gemma4-assistant", "limite", "inkling2",
    "inkling2_loop",
)  # fmt: skip

# By ggml's type number: the name, then the elements and bytes of one block.
TENSOR_TYPES = {
    number: TensorType(*layout)
    for number, layout in {
        0: ("F32", 1, 4), 1: ("F16", 1, 2), 2: ("Q4_0", 32, 18), 3: ("Q4_1", 32, 20), 6: ("Q5_0", 32, 22),
        7: ("Q5_1", 32, 24), 8: ("Q8_0", 32, 34), 9: ("Q8_1", 32, 36), 10: ("Q2_K", 256, 84), 11: ("Q3_K", 256, 110),
        12: ("Q4_K", 256, 144), 13: ("Q5_K", 256, 176), 14: ("Q6_K", 256, 210), 15: ("Q8_K", 256, 292),
        16: ("IQ2_XXS", 256, 66), 17: ("IQ2_XS", 256, 74), 18: ("IQ3_XXS", 256, 98), 19: ("IQ1_S", 256, 50),
        20: ("IQ4_NL", 32, 18), 21: ("IQ3_S", 256, 110), 22: ("IQ2_S", 256, 82), 23: ("IQ4_XS", 256, 136),
        24: ("I8", 1, 1), 25: ("I16", 1, 2), 26: ("I32", 1, 4), 27: ("I64", 1, 8), 28: ("F64", 1, 8),
        29: ("IQ1_M", 256, 56), 30: ("BF16", 1, 2), 34: ("TQ1_0", 256, 54), 35: ("TQ2_0", 256, 66),
        39: ("MXFP4", 32, 17), 40: ("NVFP4", 64, 36), 41: ("Q1_0", 128, 18), 42: ("Q2_0", 64, 18),
        43: ("F8_E4M3", 1, 1),
    }.items()
}  # fmt: skip

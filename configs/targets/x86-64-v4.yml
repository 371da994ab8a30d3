# AVX-512: Intel servers since Skylake, AMD since Zen 4.
# For native int8 and bf16, copy this file and add `features: [avx512vnni, avx512bf16]`.
device: cpu
architecture: x86_64
cpu: x86-64-v4

# AVX2 and FMA: Intel since Haswell, AMD since Zen.
device: cpu
architecture: x86_64
cpu: x86-64-v3

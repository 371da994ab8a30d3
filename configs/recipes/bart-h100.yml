# Builds with no GPU. Run `convertkit verify` on the H100 afterwards.
source: bart
target: cuda-sm90
precision: fp16

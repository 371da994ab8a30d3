summary: Text-to-text encoder-decoder
architecture: t5
heads: [lm, features, generate] # the first is the default

# The keys are those of GluonNLP's model.yml.
config:
  vocab_size: 32128
  d_model: 512
  d_kv: 64
  d_ff: 2048
  num_layers: 6
  num_heads: 8
  activation: relu
  layer_norm_eps: 1.0e-06

# GluonNLP's zoo names, each with its changes to `config` and its Hugging Face weights.
# The first is the one that the short name means.
variants:
  google_t5_small:
    weights: google-t5/t5-small
  google_t5_base:
    weights: google-t5/t5-base
    config: {d_model: 768, d_kv: 64, d_ff: 3072, num_layers: 12, num_heads: 12}
  google_t5_large:
    weights: google-t5/t5-large
    config: {d_model: 1024, d_kv: 64, d_ff: 4096, num_layers: 24, num_heads: 16}
  google_t5_3B:
    weights: google-t5/t5-3b
    config: {d_model: 1024, d_kv: 128, d_ff: 16384, num_layers: 24, num_heads: 32}
  google_t5_11B:
    weights: google-t5/t5-11b
    config: {d_model: 1024, d_kv: 128, d_ff: 65536, num_layers: 24, num_heads: 128}

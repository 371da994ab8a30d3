summary: Denoising encoder-decoder
architecture: bart
heads: [lm, features, classify, generate] # the first is the default

# The keys are those of GluonNLP's model.yml.
config:
  vocab_size: 51201
  max_src_length: 1024
  max_tgt_length: 1024
  layer_norm_eps: 1.0e-05
  ENCODER: {units: 768, hidden_size: 3072, num_heads: 12, num_layers: 6, activation: gelu}
  DECODER: {units: 768, hidden_size: 3072, num_heads: 12, num_layers: 6, activation: gelu}

# GluonNLP's zoo names, each with its changes to `config` and its Hugging Face weights.
# The first is the one that the short name means.
variants:
  fairseq_bart_base:
    weights: facebook/bart-base
  fairseq_bart_large:
    weights: facebook/bart-large
    config: {vocab_size: 50265, ENCODER: &large {units: 1024, hidden_size: 4096, num_heads: 16, num_layers: 12}, DECODER: *large}

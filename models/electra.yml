summary: Encoder trained as a discriminator
architecture: electra
heads: [features, classify, qa] # the first is the default

# The keys are those of GluonNLP's model.yml.
config:
  vocab_size: 30522
  units: 256
  hidden_size: 1024
  num_heads: 4
  num_layers: 12
  max_length: 512
  activation: gelu
  layer_norm_eps: 1.0e-12
  num_token_types: 2
  embed_size: 128

# GluonNLP's zoo names, each with its changes to `config` and its Hugging Face weights.
# The first is the one that the short name means.
variants:
  google_electra_small:
    weights: google/electra-small-discriminator
  google_electra_base:
    weights: google/electra-base-discriminator
    config: {embed_size: 768, units: 768, hidden_size: 3072, num_heads: 12}
  google_electra_large:
    weights: google/electra-large-discriminator
    config: {embed_size: 1024, units: 1024, hidden_size: 4096, num_heads: 16, num_layers: 24}
  gluon_electra_small_owt: {}

summary: BERT without token types
architecture: roberta
heads: [features, lm, classify, qa] # the first is the default

# The keys are those of GluonNLP's model.yml.
config:
  vocab_size: 50265
  units: 768
  hidden_size: 3072
  num_heads: 12
  num_layers: 12
  max_length: 512
  activation: gelu
  layer_norm_eps: 1.0e-05

# GluonNLP's zoo names, each with its changes to `config` and its Hugging Face weights.
# The first is the one that the short name means.
variants:
  fairseq_roberta_base:
    weights: FacebookAI/roberta-base
  fairseq_roberta_large:
    weights: FacebookAI/roberta-large
    config: {units: 1024, hidden_size: 4096, num_heads: 16, num_layers: 24}

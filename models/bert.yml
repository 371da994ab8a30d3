summary: Bidirectional encoder
architecture: bert
heads: [features, lm, classify, qa] # the first is the default

# The keys are those of GluonNLP's model.yml.
config:
  vocab_size: 30522
  units: 768
  hidden_size: 3072
  num_heads: 12
  num_layers: 12
  max_length: 512
  activation: gelu
  layer_norm_eps: 1.0e-12
  num_token_types: 2

# GluonNLP's zoo names, each with its changes to `config` and its Hugging Face weights.
# The first is the one that the short name means.
variants:
  google_en_uncased_bert_base:
    weights: google-bert/bert-base-uncased
  google_en_uncased_bert_large:
    weights: google-bert/bert-large-uncased
    config: {units: 1024, hidden_size: 4096, num_heads: 16, num_layers: 24}
  google_en_uncased_bert_wwm_large:
    weights: google-bert/bert-large-uncased-whole-word-masking
    config: {units: 1024, hidden_size: 4096, num_heads: 16, num_layers: 24}
  google_en_cased_bert_base:
    weights: google-bert/bert-base-cased
    config: {vocab_size: 28996}
  google_en_cased_bert_large:
    weights: google-bert/bert-large-cased
    config: {vocab_size: 28996, units: 1024, hidden_size: 4096, num_heads: 16, num_layers: 24}
  google_en_cased_bert_wwm_large:
    weights: google-bert/bert-large-cased-whole-word-masking
    config: {vocab_size: 28996, units: 1024, hidden_size: 4096, num_heads: 16, num_layers: 24}
  google_zh_bert_base:
    weights: google-bert/bert-base-chinese
    config: {vocab_size: 21128}
  google_multi_cased_bert_base:
    weights: google-bert/bert-base-multilingual-cased
    config: {vocab_size: 119547}
  gluon_en_cased_bert_base_v1:
    config: {vocab_size: 28996}

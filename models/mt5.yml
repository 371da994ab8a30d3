summary: Multilingual T5 with gated layers
architecture: t5
definition: t5.T5
config_schema: text-to-text
heads: [lm, features, generate] # the first is the default

# The keys are those of GluonNLP's model.yml.
config:
  vocab_size: 250112
  d_model: 512
  d_kv: 64
  d_ff: 1024
  num_layers: 8
  num_heads: 6
  activation: gated-gelu
  layer_norm_eps: 1.0e-06

checkpoint:
  extends: t5
  has: [input_embedding_layer.weight, encoder.layers.0.self_attn_q.weight, "*.gated_ffn_1.weight"]
  lacks: []
unsaved: {extends: t5}
text: {extends: t5}
generation: {extends: t5}

huggingface:
  extends: t5
  model_type: mt5
  defaults:
    {feed_forward_proj: gated-gelu, tie_word_embeddings: false, scale_decoder_outputs: false}

# GluonNLP's zoo names, each with its changes to `config` and its Hugging Face weights.
# The first is the one that the short name means.
variants:
  google_mt5_small:
    weights: google/mt5-small
  google_mt5_base:
    weights: google/mt5-base
    config: {d_model: 768, d_kv: 64, d_ff: 2048, num_layers: 12, num_heads: 12}
  google_mt5_large:
    weights: google/mt5-large
    config: {d_model: 1024, d_kv: 64, d_ff: 2816, num_layers: 24, num_heads: 16}
  google_mt5_xl:
    weights: google/mt5-xl
    config: {d_model: 2048, d_kv: 64, d_ff: 5120, num_layers: 24, num_heads: 32}
  google_mt5_xxl:
    weights: google/mt5-xxl
    config: {d_model: 4096, d_kv: 64, d_ff: 10240, num_layers: 24, num_heads: 64}

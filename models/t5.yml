summary: Text-to-text encoder-decoder
architecture: t5
definition: t5.T5
config_schema: text-to-text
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

checkpoint:
  has: [input_embedding_layer.weight, encoder.layers.0.self_attn_q.weight]
  lacks: ["*.gated_ffn_1.weight"]
  reads:
    vocab_size: {size: input_embedding_layer.weight}
    d_model: {size: input_embedding_layer.weight, axis: 1}
    d_ff: {size: encoder.layers.0.ffn.ffn_1.weight}
    num_layers: {count: encoder.layers.*.self_attn_q.weight}
    num_heads: {size: encoder.relative_position_encoder._rel_pos_embed.weight, axis: 1}
  zoo_sizes: [d_model, d_ff, num_layers, num_heads]
  config_files: [model*.yml]
text: {pieces: sentencepiece, single: $A eos}
generation:
  defaults: {decoder_start_token_id: 0, eos_token_id: 1}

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

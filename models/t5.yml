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
    d_kv:
      size: encoder.layers.0.self_attn_q.weight
      per: {size: encoder.relative_position_encoder._rel_pos_embed.weight, axis: 1}
    d_ff: {size: encoder.layers.0.ffn.ffn_1.weight}
    num_layers: {count: encoder.layers.*.self_attn_q.weight}
    num_heads: {size: encoder.relative_position_encoder._rel_pos_embed.weight, axis: 1}
  zoo_sizes: [d_model, d_ff, num_layers, num_heads]
  config_files: [model*.yml]
unsaved:
  extends: shared/gluonnlp1
  only:
    ffn_activation: &fixed GluonNLP's T5, which has no setting for it
    num_decoder_layers: *fixed
    num_buckets: *fixed
    max_distance: *fixed
    tie_weights: *fixed
    scale_output: *fixed
  asked:
    layer_norm_eps: {choices: [1.0e-06, 1.0e-05]}
  shown: {activation: a gated layer has a third weight}
  elsewhere: {pooler: it has none, num_classes: it has no classifier}
text: {pieces: sentencepiece, single: $A eos}
generation:
  defaults: {decoder_start_token_id: 0, eos_token_id: 1}
  special: {decoder_start_token_id: pad, eos_token_id: eos}
  zoo_vocabularies: [32128, 250112]

huggingface:
  extends: shared/transformers
  model_type: t5
  tokenizer_class: T5Tokenizer
  settings:
    d_model: d_model
    d_kv: d_kv
    d_ff: d_ff
    num_layers: num_layers
    num_heads: num_heads
    num_decoder_layers: num_decoder_layers
    # feed_forward_proj is NAME or gated-NAME. Newer files also have a key for each half.
    activation:
      key: is_gated_act
      rewrite: {true|1: gated-gelu, false|0|null: relu}
      otherwise: {key: feed_forward_proj, rewrite: {.*gated-.*: gated-gelu, .*: relu}}
    ffn_activation:
      key: dense_act_fn
      otherwise: {key: feed_forward_proj, rewrite: {gated-gelu: gelu_new, .*-(.*): \1}}
    layer_norm_eps: layer_norm_epsilon
    num_buckets: relative_attention_num_buckets
    max_distance: relative_attention_max_distance
    tie_weights: tie_word_embeddings
    scale_output: {key: scale_decoder_outputs, otherwise: tie_word_embeddings}
    vocab_size: vocab_size
  defaults:
    num_decoder_layers: null
    feed_forward_proj: relu
    layer_norm_epsilon: 1.0e-06
    relative_attention_num_buckets: 32
    relative_attention_max_distance: 128
    tie_word_embeddings: true
  synonyms: {gated-gelu: gated-gelu}
  aliases:
    hidden_size: d_model
    head_dim: d_kv
    num_attention_heads: num_heads
    num_hidden_layers: num_layers
  fixed: {is_decoder: false, is_encoder_decoder: true}
  no_effect:
    n_positions: is left over from early releases, and Transformers never reads it
  weights:
    names:
      shared|(en|de)coder\.embed_tokens: input_embedding_layer
      lm_head: output_layer
      (\w+)\.block\.0\.layer\.0\.SelfAttention\.relative_attention_bias:
        \1.relative_position_encoder._rel_pos_embed
      decoder\.block\.(\d+)\.layer\.1\.layer_norm: decoder.layers.\1.cross_attn_layer_norm
    layers:
      theirs: (\w+)\.block\.(\d+)\.layer
      ours: \1.layers.\2
      names:
        0\.SelfAttention\.([qkv]): self_attn_\1
        0\.SelfAttention\.o: self_attn_proj
        0\.layer_norm: self_attn_layer_norm
        1\.EncDecAttention\.([qkv]): cross_attn_\1
        1\.EncDecAttention\.o: cross_attn_proj
        \d\.DenseReluDense\.wi(_1)?: ffn.ffn_1
        \d\.DenseReluDense\.wi_0: ffn.gated_ffn_1
        \d\.DenseReluDense\.wo: ffn.ffn_2
        \d\.layer_norm: ffn.layer_norm
    zeros: {(.*)gamma: \1beta} # GluonNLP's RMS norm has a shift, and Transformers' has none
    tied_output:
      {weight: output_layer.weight, embedding: input_embedding_layer.weight, setting: tie_weights}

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

summary: Denoising encoder-decoder
architecture: bart
definition: bart.Bart
config_schema: encoder-decoder
heads: [lm, features, classify, generate] # the first is the default

# The keys are those of GluonNLP's model.yml.
config:
  vocab_size: 51201
  max_src_length: 1024
  max_tgt_length: 1024
  layer_norm_eps: 1.0e-05
  ENCODER: {units: 768, hidden_size: 3072, num_heads: 12, num_layers: 6, activation: gelu}
  DECODER: {units: 768, hidden_size: 3072, num_heads: 12, num_layers: 6, activation: gelu}

checkpoint:
  has: [encoder.ln_data.gamma, src_pos_embed_layer._embed.weight, decoder.layers.0.proj_in.weight]
  reads:
    vocab_size: {size: tgt_*_layer.weight}
    max_src_length: {size: src_pos_embed_layer._embed.weight}
    max_tgt_length: {size: tgt_pos_embed_layer._embed.weight}
    ENCODER.units: {size: encoder.layers.0.attention_proj.weight}
    ENCODER.hidden_size: {size: encoder.layers.0.ffn.ffn_1.weight}
    DECODER.units: {size: decoder.layers.0.proj_in.weight}
    DECODER.hidden_size: {size: decoder.layers.0.ffn.ffn_1.weight}
    pooler: {present: pooler.weight}
    num_classes: {size: out_proj.weight}
  heads:
    classify: [out_proj.*]
    features: [pooler.*]
  zoo_sizes: [ENCODER.units, ENCODER.hidden_size]
  config_files: [model*.yml]
unsaved:
  extends: shared/gluonnlp1
  asked:
    ENCODER.num_heads: &heads
      meaning: The number of heads in each layer of attention.
      divides: ENCODER.units
      zoo: size
    DECODER.num_heads: {<<: *heads, divides: DECODER.units}
    ENCODER.activation: &activation
      meaning: The activation of the feed-forward layers. The model's model.yml has it.
      choices: [gelu, gelu(tanh), relu]
    DECODER.activation: *activation
    layer_norm_eps: {choices: [1.0e-05, 1.0e-12]}
    scale_embed:
      meaning: Whether embeddings are multiplied by the root of their size.
      choices: [false, true]
  only:
    pooler_activation: &zoo the zoo's models, on which every script builds
    ENCODER.recurrent: *zoo
    DECODER.recurrent: *zoo
  shown:
    ENCODER.pre_norm: &names by the names that were saved
    DECODER.pre_norm: *names
    ENCODER.use_qkv_bias: *names
    DECODER.use_qkv_bias: *names
    data_norm: *names
    shared_embed: *names
    tie_weights: *names
  matters:
    pooler_activation: {pooler: true}
  # A recurrent stack saves one layer, and its model.yml has the true number.
  unless_stated:
    ENCODER.num_layers: {count: encoder.layers.*.attention_proj.weight}
    DECODER.num_layers: {count: decoder.layers.*.proj_in.weight}
text: {pieces: bytes, single: bos $A eos, pair: bos $A eos $B eos, mask_token: <mask>}
generation:
  defaults: {decoder_start_token_id: 2, eos_token_id: 2}
  special: {decoder_start_token_id: eos, eos_token_id: eos}
  zoo_vocabularies: [50265, 51201]

huggingface:
  extends: shared/transformers
  model_type: bart
  tokenizer_class: RobertaTokenizer
  settings:
    ENCODER.units: d_model
    ENCODER.hidden_size: encoder_ffn_dim
    ENCODER.num_heads: encoder_attention_heads
    ENCODER.num_layers: encoder_layers
    ENCODER.activation: activation_function
    DECODER.units: d_model
    DECODER.hidden_size: decoder_ffn_dim
    DECODER.num_heads: decoder_attention_heads
    DECODER.num_layers: decoder_layers
    DECODER.activation: activation_function
    max_src_length: max_position_embeddings
    max_tgt_length: max_position_embeddings
    scale_embed: scale_embedding
    vocab_size: vocab_size
  defaults: {activation_function: gelu, scale_embedding: false}
  aliases:
    hidden_size: d_model
    num_attention_heads: encoder_attention_heads
    num_hidden_layers: encoder_layers
  fixed:
    tie_word_embeddings: true
    is_decoder: false
    is_encoder_decoder: true
    normalize_before: false
    normalize_embedding: true
    add_final_layer_norm: false
    add_bias_logits: false
    static_position_embeddings: false
    extra_pos_embeddings: 2
  no_effect:
    force_bos_token_to_be_generated: was replaced by forced_bos_token_id
  weights:
    names:
      shared|(en|de)coder\.embed_tokens|lm_head: tgt_final_layer
      encoder\.embed_positions: src_pos_embed_layer._embed
      decoder\.embed_positions: tgt_pos_embed_layer._embed
      (\w+)\.layernorm_embedding: \1.ln_data
      (.+)\.fc(\d): \1.ffn.ffn_\2
      (.+)\.final_layer_norm: \1.ffn.layer_norm
      (encoder.+)\.self_attn\.([qkv])_proj: \1.attn_qkv#\2
      (encoder.+)\.self_attn\.out_proj: \1.attention_proj
      (encoder.+)\.self_attn_layer_norm: \1.layer_norm
      (.+)\.self_attn\.([qkv])_proj: \1.attn_in_qkv#\2
      (.+)\.self_attn\.out_proj: \1.proj_in
      (.+)\.self_attn_layer_norm: \1.ln_in
      (.+)\.encoder_attn\.([qkv])_proj: \1.attn_inter_\2
      (.+)\.encoder_attn\.out_proj: \1.proj_inter
      (.+)\.encoder_attn_layer_norm: \1.ln_inter
      classification_head\.dense: pooler
      classification_head\.out_proj: out_proj
    skip_rows: {.*pos_embed.*: 2} # Transformers' positions start at 2

# GluonNLP's zoo names, each with its changes to `config` and its Hugging Face weights.
# The first is the one that the short name means.
variants:
  fairseq_bart_base:
    weights: facebook/bart-base
  fairseq_bart_large:
    weights: facebook/bart-large
    config: {vocab_size: 50265, ENCODER: &large {units: 1024, hidden_size: 4096, num_heads: 16, num_layers: 12}, DECODER: *large}

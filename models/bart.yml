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
text: {pieces: bytes, single: bos $A eos, pair: bos $A eos $B eos, mask_token: <mask>}
generation:
  defaults: {decoder_start_token_id: 2, eos_token_id: 2}
  special: {decoder_start_token_id: eos, eos_token_id: eos}

# GluonNLP's zoo names, each with its changes to `config` and its Hugging Face weights.
# The first is the one that the short name means.
variants:
  fairseq_bart_base:
    weights: facebook/bart-base
  fairseq_bart_large:
    weights: facebook/bart-large
    config: {vocab_size: 50265, ENCODER: &large {units: 1024, hidden_size: 4096, num_heads: 16, num_layers: 12}, DECODER: *large}

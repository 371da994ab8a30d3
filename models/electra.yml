summary: Encoder trained as a discriminator
architecture: electra
definition: encoders.Electra
config_schema: encoder
heads: [features, classify, qa, discriminate, lm, tag, embed] # the first is the default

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

checkpoint:
  # run_electra.py's full checkpoint holds the discriminator under two names, and the generator.
  wrappers: [backbone., backbone_model., _backbone_model., model., discriminator., disc_backbone.]
  rename: {^mlm_decoder\.3\.weight$: word_embed.weight}
  has: [encoder.all_encoder_layers.0.attn_qkv.weight, token_pos_embed._embed.*]
  reads:
    vocab_size: {size: word_embed.weight}
    units: {size: encoder.all_encoder_layers.0.attention_proj.weight}
    hidden_size: {size: encoder.all_encoder_layers.0.ffn.ffn_1.weight}
    num_layers: {count: encoder.all_encoder_layers.*.attention_proj.weight}
    max_length: {size: token_pos_embed._embed.weight}
    num_token_types: {size: token_type_embed.weight}
    embed_size: {size: word_embed.weight, axis: 1}
    pooler: {present: pooler.weight}
    num_classes: {size: out_proj.weight}
    qa_units: {size: end_scores.0.weight}
  heads:
    classify: [out_proj.*]
    qa: [qa_outputs.*, start_scores.*]
    discriminate: [rtd_encoder.*]
    lm: [mlm_decoder.*]
  as_source: {as_saved: true}
  dense_heads: true
  zoo_sizes: [units, hidden_size, num_layers]
  config_files: [model*.yml]
unsaved: {extends: shared/gluonnlp1-encoder}
scripts: {extends: shared/gluonnlp1-encoder}
tasks: {extends: shared/gluonnlp1-encoder}
text: {pieces: wordpiece, single: cls $A sep, pair: "cls $A sep $B:1 sep:1"}

huggingface:
  extends: bert
  model_type: electra
  defaults: {embedding_size: 128}
  constants: {lm_activation: gelu} # whatever hidden_act is
  weights:
    names:
      generator_predictions\.dense: mlm_decoder.0
      generator_predictions\.LayerNorm: mlm_decoder.2
      generator_lm_head: mlm_decoder.3
    layers:
      ours: encoder.all_encoder_layers.\1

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

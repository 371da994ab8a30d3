summary: BERT with shared layers
architecture: albert
definition: encoders.Albert
config_schema: encoder
heads: [features, lm, classify, qa, tag, embed] # the first is the default

# The keys are those of GluonNLP's model.yml.
config:
  vocab_size: 30000
  units: 768
  hidden_size: 3072
  num_heads: 12
  num_layers: 12
  max_length: 512
  activation: gelu(tanh)
  layer_norm_eps: 1.0e-12
  num_token_types: 2
  embed_size: 128
  num_groups: 1

checkpoint:
  rename: {^mlm_decoder\.3\.weight$: word_embed.weight}
  has: [encoder.all_encoder_groups.0.attn_qkv.weight, token_pos_embed._embed.*]
  reads:
    vocab_size: {size: word_embed.weight}
    units: {size: encoder.all_encoder_groups.0.attention_proj.weight}
    hidden_size: {size: encoder.all_encoder_groups.0.ffn.ffn_1.weight}
    num_groups: {count: encoder.all_encoder_groups.*.attention_proj.weight}
    max_length: {size: token_pos_embed._embed.weight}
    num_token_types: {size: token_type_embed.weight}
    embed_size: {size: word_embed.weight, axis: 1}
    pooler: {present: pooler.weight}
    num_classes: {size: out_proj.weight}
    qa_units: {size: end_scores.0.weight}
    sentence_head: {present: sop_classifier.weight}
  heads:
    lm: [mlm_decoder.*]
    classify: [out_proj.*]
    qa: [qa_outputs.*, start_scores.*]
  as_source: {as_saved: true}
  dense_heads: true
  zoo_sizes: [units, hidden_size, num_groups]
  config_files: [model*.yml]
unsaved:
  extends: shared/gluonnlp1-encoder
  asked:
    activation: {choices: [gelu(tanh), gelu, relu]}
    num_layers:
      meaning: How many layers share the saved weights. Any number can be stated.
      choices: [12, 24]
      zoo: size
scripts: {extends: shared/gluonnlp1-encoder}
tasks: {extends: shared/gluonnlp1-encoder}
text: {pieces: sentencepiece, single: cls $A sep, pair: "cls $A sep $B:1 sep:1", mask_token: "[MASK]"}

huggingface:
  extends: bert
  model_type: albert
  tokenizer_class: AlbertTokenizer
  defaults: {embedding_size: 128, num_hidden_groups: 1}
  fixed: {inner_group_num: 1}
  no_effect:
    down_scale_factor|gap_size|net_structure_type|num_memory_blocks|layers_to_keep:
      is left over from Google's code, and Transformers never reads it
  weights:
    layers:
      theirs: encoder\.albert_layer_groups\.(\d+)\.albert_layers\.0
      ours: encoder.all_encoder_groups.\1

# GluonNLP's zoo names, each with its changes to `config` and its Hugging Face weights.
# The first is the one that the short name means.
variants:
  google_albert_base_v2:
    weights: albert/albert-base-v2
  google_albert_large_v2:
    weights: albert/albert-large-v2
    config: {units: 1024, hidden_size: 4096, num_heads: 16, num_layers: 24}
  google_albert_xlarge_v2:
    weights: albert/albert-xlarge-v2
    config: {units: 2048, hidden_size: 8192, num_heads: 32, num_layers: 24}
  google_albert_xxlarge_v2:
    weights: albert/albert-xxlarge-v2
    config: {units: 4096, hidden_size: 16384, num_heads: 64}

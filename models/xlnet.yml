summary: Encoder with relative positions and a memory
architecture: xlnet
definition: xlnet.XLNet
release: "0.10"
heads: [features, lm, classify] # the first is the default

# The keys are keywords of XLNet and XLNetClassifier, and `lower` is the tokenizer's.
# With `use_memory: false`, the bare model takes valid_length in place of its memories.
config:
  vocab_size: 32000
  units: 768
  hidden_size: 3072
  num_heads: 12
  num_layers: 12
  activation: approx_gelu
  clamp_len: null
  scaled: true
  use_residual: true
  two_stream: null
  num_classes: 2
  saves_embedding: true # a deduplicated checkpoint has it only as the decoder's weight
  use_memory: null
  lower: null
choices:
  activation: [gelu, approx_gelu, relu, tanh, sigmoid, softrelu, softsign]
  two_stream: [null, false]
  use_memory: [null, true, false]
  lower: [null, true, false]
nullable: {clamp_len: int}
training_only: [use_decoder, tie_decoder_weight]
tiny: {vocab_size: 32, units: 32, hidden_size: 32, num_heads: 2, num_layers: 2}

checkpoint:
  wrappers: [xlnet., _net.]
  renumber: [classifier]
  has: [transformer_cells.0.attention_cell.seg_emb, pos_embed.inv_freq]
  reads:
    vocab_size: {size: word_embed.weight, otherwise: {size: decoder.weight}}
    units: {size: transformer_cells.0.proj.weight}
    hidden_size: {size: transformer_cells.0.ffn.ffn_1.weight}
    num_heads: {size: transformer_cells.0.attention_cell.query_key_bias}
    num_layers: {count: transformer_cells.*.proj.weight}
    num_classes: {size: classifier.0.weight}
    saves_embedding: {present: word_embed.weight}
  heads:
    classify: [classifier.*]
    lm: [decoder.*]
  zoo_sizes: [units, hidden_size, num_layers]
unsaved:
  asked:
    activation:
      meaning: The activation of the feed-forward layers. The zoo's base model has gelu.
      choices: [approx_gelu, gelu, relu]
  only:
    clamp_len: &zoo the zoo's models, on which every script builds
    scaled: *zoo
    use_residual: *zoo
    two_stream: *zoo
  elsewhere: {use_memory: chooses inputs, lower: the tokenizer's}
scripts:
  run_glue.py:
    head: classify
    checkpoint: model_xlnet_(?P<task>.+)_\d+\.params
    log: log_*.txt
    logs_every_save: true
    model_flag: model_name
    inference_flag: only_inference
    fixed: {lower: false}
tasks: {extends: shared/gluonnlp0-encoder}
text:
  pieces: sentencepiece
  cleanup: plain-quotes
  single: $A sep cls:1
  pair: $A sep $B:1 sep:1 cls:2

variants:
  xlnet_cased_l12_h768_a12:
    config: {activation: gelu}
  xlnet_cased_l24_h1024_a16:
    config: {units: 1024, hidden_size: 4096, num_heads: 16, num_layers: 24}

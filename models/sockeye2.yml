summary: Translation Transformer of Sockeye 2, from its model folder
architecture: sockeye2
definition: sockeye.Transformer
release: Sockeye 2.1 to 2.3
heads: [generate, lm] # the first is the default

# The keys are those of the folder's `config`, which sources/sockeye/config.py reads.
config:
  vocab_source_size: 32000
  vocab_target_size: 32000
  weight_tying_type: src_trg_softmax
  max_seq_len_source: 96
  max_seq_len_target: 96
  config_encoder: &stack
    model_size: 512
    attention_heads: 8
    feed_forward_num_hidden: 2048
    num_layers: 6
    act_type: relu
    preprocess_sequence: n
    postprocess_sequence: dr
    use_glu: false
    use_lhuc: false
  config_decoder: *stack
choices:
  weight_tying_type: [none, src_trg, trg_softmax, src_trg_softmax]
  act_type: [relu, swish1, gelu]
  decoder_type: [transformer]
tiny:
  vocab_source_size: 32
  vocab_target_size: 32
  config_encoder: &tiny {model_size: 8, attention_heads: 2, feed_forward_num_hidden: 8, num_layers: 1}
  config_decoder: *tiny

text: {single: $A eos}
generation:
  search: sockeye
  # Those of sockeye.translate. A model folder has its own values for the last two.
  defaults: {num_beams: 5, lp_alpha: 1.0, lp_k: 0.0, length_ratio: 2.0, max_input_length: 95}

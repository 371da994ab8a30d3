summary: Recurrent translation model of the 0.x scripts
architecture: gnmt
definition: gnmt.Gnmt
release: 0.8 to 0.10
heads: [lm, generate] # the first is the default

# The keys are keywords of the constructors. Those that are null follow from the weights.
config:
  src_vocab_size: 17191
  tgt_vocab_size: 7709
  embed_size: 128
  hidden_size: 128
  num_layers: 2
  num_bi_layers: 1
  use_residual: false
  cell_type: null
  attention_cell: null
  share_embed: null
  tie_weights: null
  # Only a checkpoint sets these.
  gate_size: null
  has_key_proj: false
  has_mlp_attention: false
  has_normed_score: false
  has_tgt_embed: true
  has_tgt_proj: true
choices:
  cell_type: [null, lstm, gru, relu_rnn, tanh_rnn]
  attention_cell: [null, scaled_luong, scaled_dot, dot, cosine, mlp, normed_mlp]
  share_embed: [null, true, false]
  tie_weights: [null, true, false]
tiny: {src_vocab_size: 32, tgt_vocab_size: 24, embed_size: 8, hidden_size: 8}

checkpoint:
  rename: {'^one_step_ahead_decoder\.': decoder.}
  has: [src_embed.0.weight, decoder.rnn_cells.0.h2h_weight]
  reads:
    src_vocab_size: {size: src_embed.0.weight}
    tgt_vocab_size: {size: tgt_proj.bias}
    embed_size: {size: src_embed.0.weight, axis: 1}
    hidden_size: {size: decoder.rnn_cells.0.h2h_weight, axis: 1}
    num_layers: {count: decoder.rnn_cells.*.h2h_weight}
    num_bi_layers: {count: encoder.rnn_cells.*.r_cell.h2h_weight}
    gate_size: {size: decoder.rnn_cells.0.h2h_weight}
    has_key_proj: {present: decoder.attention_cell._proj_key.weight}
    has_mlp_attention: {present: decoder.attention_cell._key_mid_layer.weight}
    has_normed_score: {present: decoder.attention_cell._attention_score.g}
    has_tgt_embed: {present: tgt_embed.0.weight}
    has_tgt_proj: {present: tgt_proj.weight}
unsaved:
  asked:
    cell_type:
      meaning: The activation of the cells.
      choices: [tanh_rnn, relu_rnn]
      when: {gate_size: hidden_size}
    attention_cell:
      meaning: How attention scores a query and a key.
      choices: [scaled_dot, dot, cosine]
      when: {has_key_proj: true}
  only:
    use_residual: train_gnmt.py, which has no flag for it
  shown:
    cell_type: by the number of gates
    attention_cell: by the names of its layers
    share_embed: &tied a shared weight is saved once, or with equal values
    tie_weights: *tied
scripts:
  train_gnmt.py:
    checkpoint: valid_best\.params
    log: train_gnmt.log
    from_flags: {num_beams: {flag: beam_size}}
text: {single: $A eos}
generation:
  search: gluonnlp
  defaults: {num_beams: 4, lp_alpha: 1.0, lp_k: 5, max_length: 150, decoder_start_token_id: 2, eos_token_id: 3}
  special: {decoder_start_token_id: bos, eos_token_id: eos}

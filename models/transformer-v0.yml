summary: Translation Transformer of the 0.x scripts
architecture: transformer-v0
definition: transformer_v0.Transformer
release: 0.8 to 0.10
heads: [lm, generate] # the first is the default

# The keys are keywords of the constructors. Those that are null follow from the weights.
config:
  src_vocab_size: 36794
  tgt_vocab_size: 36794
  units: 512
  hidden_size: 2048
  num_heads: 8
  num_layers: 6
  num_decoder_layers: 6
  max_src_length: 530
  max_tgt_length: 549
  scaled: true
  use_residual: true
  scale_embed: true
  norm_inputs: true
  attention_cell: null
  embed_size: null
  share_embed: null
  tie_weights: null
  # Only a checkpoint sets these.
  has_tgt_embed: false
  has_tgt_proj: false
choices:
  attention_cell: [null, multi_head]
  share_embed: [null, true, false]
  tie_weights: [null, true, false]
training_only: [epsilon]
tiny:
  {src_vocab_size: 32, tgt_vocab_size: 32, units: 8, hidden_size: 8, num_heads: 2, num_layers: 1, num_decoder_layers: 1}

checkpoint:
  rename:
    '^one_step_ahead_decoder\.': decoder.
    # The script's average.params can hold the weights under their Gluon 1 names.
    '^transformer_(src|tgt)_embed_embedding0_weight': '\1_embed.0.weight'
    '^transformer_(..._embed_embedding0|tgt_proj)_': tgt_proj.
    '^transformer_(enc|dec)_const': '\1oder.position_weight'
    '^transformer_(enc|dec)_layernorm0_': '\1oder.layer_norm.'
    '^transformer_(enc|dec)_transformer(\d+)_': '\1oder.transformer_cells.\2.'
    'positionwiseffn0_layernorm0_': ffn.layer_norm.
    'positionwiseffn0_(ffn_\d)_': 'ffn.\1.'
    '^(encoder.*)multiheadattentioncell0_': '\1attention_cell.proj_'
    'multiheadattentioncell0_': attention_cell_in.proj_
    'multiheadattentioncell1_': attention_cell_inter.proj_
    '^(encoder.*)layernorm0_': '\1layer_norm.'
    'layernorm0_': layer_norm_in.
    'layernorm1_': layer_norm_inter.
    '(\.proj(_[a-z]+)?)_weight$': '\1.weight'
  has: [src_embed.0.weight, decoder.transformer_cells.0.proj_inter.weight]
  reads:
    src_vocab_size: {size: src_embed.0.weight}
    tgt_vocab_size: {size: tgt_proj.bias}
    embed_size: {size: src_embed.0.weight, axis: 1}
    units: {size: encoder.transformer_cells.0.proj.weight}
    hidden_size: {size: encoder.transformer_cells.0.ffn.ffn_1.weight}
    num_layers: {count: encoder.transformer_cells.*.proj.weight}
    num_decoder_layers: {count: decoder.transformer_cells.*.proj_in.weight}
    max_src_length: {size: encoder.position_weight}
    max_tgt_length: {size: decoder.position_weight}
    norm_inputs: {present: encoder.layer_norm.gamma}
    has_tgt_embed: {present: tgt_embed.0.weight}
    has_tgt_proj: {present: tgt_proj.weight}
  zoo_sizes: [units, hidden_size, num_layers, src_vocab_size, max_src_length, max_tgt_length]
unsaved:
  asked:
    num_heads:
      meaning: The number of heads in each layer of attention, as the script's --num_heads.
      divides: units
      zoo: size-and-name
    scaled:
      meaning: Whether attention's scores are scaled. train_transformer.py does so only with --scaled.
      choices: [false, true]
      zoo: size-and-name
  only:
    use_residual: &script train_transformer.py, which has no flag for it
    scale_embed: *script
    attention_cell: *script
  shown:
    share_embed: &tied a shared weight is saved once, or with equal values
    tie_weights: *tied
scripts:
  train_transformer.py:
    checkpoint: (valid_best|epoch\d+|average|average_checkpoint_\d+)\.params
    log: train_transformer.log
    size_flags: {num_units: units, hidden_size: hidden_size, num_layers: num_layers}
    from_flags: {num_beams: {flag: beam_size}}
text: {single: $A eos}
generation:
  search: gluonnlp
  defaults: {num_beams: 4, lp_alpha: 0.6, lp_k: 5, max_length: 200, decoder_start_token_id: 2, eos_token_id: 3}
  special: {decoder_start_token_id: bos, eos_token_id: eos}

variants:
  transformer_en_de_512: {}

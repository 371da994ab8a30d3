summary: Translation Transformer
architecture: transformer
definition: transformer.Transformer
heads: [lm, generate] # the first is the default

# The keys are those of GluonNLP's config.yml. Those that are null follow from the weights.
config:
  src_vocab_size: null
  tgt_vocab_size: null
  max_src_length: -1
  max_tgt_length: -1
  pos_embed_type: null
  shared_embed: null
  tie_weights: null
  scale_embed: true
  layer_norm_eps: 1.0e-05
  layout: NT
  dtype: null # of the checkpoint; the graph is float32
  ENCODER: &stack
    units: 512
    hidden_size: 2048
    num_heads: 8
    num_layers: null
    activation: relu
    pre_norm: false
    recurrent: false
    use_qkv_bias: true
    saved_layers: 6
  DECODER: {<<: *stack, use_qkv_bias: false}
  # Only a checkpoint sets these, and saved_layers. It has a shared weight under its last name.
  src_embed_rows: null
  tgt_embed_rows: null
  output_rows: null
  has_sinusoids: true
choices:
  pos_embed_type: [null, sinusoidal, learned]
  shared_embed: [null, true, false]
  tie_weights: [null, true, false]
  layout: [NT, TN]
  dtype: [null, float32, float16]
  activation:
    [relu, gelu, gelu(tanh), gelu(sigmoid), tanh, sigmoid, softrelu, softsign, elu, leaky, identity]
tiny:
  src_vocab_size: 32
  tgt_vocab_size: 32
  ENCODER: &tiny {units: 8, hidden_size: 8, num_heads: 2, num_layers: 1}
  DECODER: *tiny

checkpoint:
  has: [encoder.layers.0.attn_qkv.weight, decoder.layers.0.proj_in.weight, tgt_final_layer.weight]
  lacks: [encoder.ln_data.gamma] # as BART has
  reads:
    src_embed_rows: {size: src_embed_layer.weight}
    tgt_embed_rows: {size: tgt_embed_layer.weight}
    output_rows: {size: tgt_final_layer.weight}
    max_src_length: {size: src_pos_embed_layer._embed.weight}
    max_tgt_length: {size: tgt_pos_embed_layer._embed.weight}
    has_sinusoids: {present: src_pos_embed_layer._embed.base_mult}
    ENCODER.units: {size: encoder.layers.0.attention_proj.weight}
    ENCODER.hidden_size: {size: encoder.layers.0.ffn.ffn_1.weight}
    ENCODER.saved_layers: {count: encoder.layers.*.attn_qkv.weight}
    ENCODER.pre_norm: {present: encoder.ln_final.gamma}
    ENCODER.use_qkv_bias: {present: encoder.layers.0.attn_qkv.bias}
    DECODER.units: {size: decoder.layers.0.proj_in.weight}
    DECODER.hidden_size: {size: decoder.layers.0.ffn.ffn_1.weight}
    DECODER.saved_layers: {count: decoder.layers.*.attn_in_qkv.weight}
    DECODER.pre_norm: {present: decoder.ln_final.gamma}
    DECODER.use_qkv_bias: {present: decoder.layers.0.attn_in_qkv.bias}
  zoo_sizes: [ENCODER.units, ENCODER.hidden_size]
  config_files: [config.yml, model*.yml]
unsaved:
  asked: # the script takes any of them from --cfg, and writes them to config.yml
    ENCODER.num_heads: &heads
      meaning: The number of heads in each layer of attention.
      divides: ENCODER.units
      zoo: size-and-name
    DECODER.num_heads: {<<: *heads, divides: DECODER.units}
    ENCODER.activation: &activation
      meaning: The activation of the feed-forward layers.
      choices: [relu, gelu, gelu(tanh)]
      zoo: size-and-name
    DECODER.activation: *activation
    ENCODER.recurrent: &recurrent
      meaning: Whether the one saved layer runs several times. If so, state its num_layers too.
      choices: [false, true]
      when: {ENCODER.saved_layers: 1}
      zoo: size-and-name
    DECODER.recurrent: {<<: *recurrent, when: {DECODER.saved_layers: 1}}
    scale_embed:
      meaning: Whether embeddings are multiplied by the root of their size.
      choices: [true, false]
      zoo: size-and-name
  only:
    layer_norm_eps: train_transformer.py, whose configuration has no key for it
  shown:
    src_vocab_size: &tables by the tables that were saved
    tgt_vocab_size: *tables
    shared_embed: *tables
    tie_weights: *tables
    pos_embed_type: *tables
    ENCODER.num_layers: &layers by the layers that were saved
    DECODER.num_layers: *layers
    ENCODER.recurrent: *layers
    DECODER.recurrent: *layers
  elsewhere:
    layout: chooses the order of the inputs' axes
    dtype: the graph is float32
scripts:
  train_transformer.py:
    checkpoint: (epoch\d+|iter\d+|average)\.params
    log: train_transformer*.log
    model_flag: cfg
    from_flags: {num_beams: {flag: beam_size}}
text: {single: $A eos}
generation:
  search: gluonnlp
  defaults: {num_beams: 4, lp_alpha: 0.6, lp_k: 5, max_length_a: 1, max_length_b: 50}
  special: {decoder_start_token_id: bos, eos_token_id: eos}

# The configurations that the training script has names for.
variants:
  transformer_base: {}
  transformer_iwslt_de_en:
    config: {ENCODER: &small {hidden_size: 1024, num_heads: 4}, DECODER: *small}
  transformer_wmt_en_de_big:
    config: {ENCODER: &big {units: 1024, hidden_size: 4096, num_heads: 16}, DECODER: *big}

summary: Causal language model
architecture: gpt2
definition: gpt2.Gpt2
config_schema: decoder
heads: [lm, features, generate] # the first is the default

# The keys are those of GluonNLP's model.yml.
config:
  vocab_size: 50257
  units: 768
  num_heads: 12
  num_layers: 12
  max_length: 1024
  activation: gelu(tanh)
  layer_norm_eps: 1.0e-05

checkpoint:
  has: [_layers.0.atten.qkv.weight]
  reads:
    vocab_size: {size: _embed.weight}
    units: {size: _final_ln.gamma}
    hidden_size: {size: _layers.0.ffn.ffn_1.weight}
    num_layers: {count: _layers.*.atten.qkv.weight}
    max_length: {size: _pos_embed._embed.weight}
  rename: {^_lm_head\.weight$: _embed.weight} # the two are tied
  zoo_sizes: [units, num_layers]
  config_files: [model*.yml]
unsaved:
  extends: shared/gluonnlp1
  asked:
    num_heads: {meaning: The number of heads in each layer of attention., divides: units, zoo: size}
    activation:
      meaning: The activation of the feed-forward layers. The model's model.yml has it.
      choices: [gelu(tanh), gelu, relu]
    layer_norm_eps: {choices: [1.0e-05, 1.0e-12]}
  elsewhere: {pooler: it has none, num_classes: it has no classifier}
text: {pieces: bytes}
generation:
  defaults: {eos_token_id: 50256}
  special: {eos_token_id: eos}
  zoo_vocabularies: [50257]

huggingface:
  extends: shared/transformers
  model_type: gpt2
  tokenizer_class: GPT2Tokenizer
  settings:
    units: n_embd
    hidden_size: n_inner
    num_heads: n_head
    num_layers: n_layer
    max_length: n_positions
    activation: activation_function
    layer_norm_eps: layer_norm_epsilon
    vocab_size: vocab_size
  defaults: {n_inner: null, activation_function: gelu_new, layer_norm_epsilon: 1.0e-05}
  aliases:
    hidden_size: n_embd
    max_position_embeddings: n_positions
    num_attention_heads: n_head
    num_hidden_layers: n_layer
  fixed:
    tie_word_embeddings: true
    is_causal: true
    is_encoder_decoder: false
    scale_attn_weights: true
    scale_attn_by_inverse_layer_idx: false
  no_effect:
    is_decoder: is not read by this family, which always reads from left to right
    reorder_and_upcast_attn: changes only the rounding of half precision
    n_ctx|n_special|predict_special_tokens:
      is left over from early releases, and Transformers never reads it
  weights:
    names: {wte|lm_head: _embed, wpe: _pos_embed._embed, ln_f: _final_ln}
    layers:
      theirs: h\.(\d+)
      ours: _layers.\1
      names:
        ln_1: atten.ln
        attn\.c_attn: atten.qkv
        attn\.c_proj: atten.out_proj
        ln_2: ffn.layer_norm
        mlp\.c_fc: ffn.ffn_1
        mlp\.c_proj: ffn.ffn_2
    transpose: [_layers.*weight] # Transformers' Conv1D stores (inputs, outputs)

# GluonNLP's zoo names, each with its changes to `config` and its Hugging Face weights.
# The first is the one that the short name means.
variants:
  gpt2_124M:
    weights: openai-community/gpt2
  gpt2_355M:
    weights: openai-community/gpt2-medium
    config: {units: 1024, num_heads: 16, num_layers: 24}
  gpt2_774M:
    weights: openai-community/gpt2-large
    config: {units: 1280, num_heads: 20, num_layers: 36}
  gpt2_1558M:
    weights: openai-community/gpt2-xl
    config: {units: 1600, num_heads: 25, num_layers: 48}

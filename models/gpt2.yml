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
text: {pieces: bytes}
generation:
  defaults: {eos_token_id: 50256}
  special: {eos_token_id: eos}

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

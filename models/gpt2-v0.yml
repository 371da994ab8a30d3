summary: GPT-2 of the 0.x scripts
architecture: gpt2-v0
definition: gpt2_v0.Gpt2
release: 0.8 to 0.10
heads: [lm, generate] # the first is the default

# The keys are keywords of the constructor, but for `activation`, which is gelu in 0.8.
config:
  vocab_size: 50257
  units: 768
  num_heads: 12
  num_layers: 12
  max_length: 1024
  activation: approx_gelu
choices:
  activation: [approx_gelu, gelu]
tiny: {vocab_size: 32, units: 8, num_heads: 2, num_layers: 1}

checkpoint:
  prefixed:
    blocks:
      pos_embed_weight:
        (pos_embed|embed)_weight: _\1.weight
        self_attn(\d+)_qkv_proj_(weight|bias): _self_attention_layers.\1._multi_head_qkv_proj.\2
        self_attn(\d+)_out_proj_(weight|bias): _self_attention_layers.\1._out_proj.\2
        ffn(\d+)_dense0_(weight|bias): _ffn_layers.\1._hidden_map.\2
        ffn(\d+)_dense1_(weight|bias): _ffn_layers.\1._out_map.\2
        (attn_ln|ffn_ln)(\d+)_(gamma|beta): _\1.\2.\3
        final_ln\d+_(gamma|beta): _final_ln.\1
  has: [_self_attention_layers.0._multi_head_qkv_proj.weight]
  reads:
    vocab_size: {size: _embed.weight}
    units: {size: _final_ln.gamma}
    num_layers: {count: _attn_ln.*.gamma}
    max_length: {size: _pos_embed.weight}
  zoo_sizes: [units, num_layers]
unsaved:
  asked:
    num_heads: {meaning: The number of heads in each layer of attention., divides: units, zoo: size}
    activation:
      meaning: The scripts of GluonNLP 0.9 and 0.10 have approx_gelu, and those of 0.8 gelu.
      choices: [approx_gelu, gelu]
      zoo: none
text: {pieces: bytes}
generation:
  defaults: {eos_token_id: 50256}
  special: {eos_token_id: eos}
  zoo_vocabularies: [50257]

variants:
  gpt2_117m: {}
  gpt2_345m:
    config: {units: 1024, num_heads: 16, num_layers: 24}

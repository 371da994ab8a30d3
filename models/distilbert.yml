summary: Distilled BERT, as Hugging Face has it
architecture: distilbert
definition: encoders.DistilBert
config_schema: encoder
release: none
heads: [features, lm, classify, tag, qa, embed] # the first is the default

config:
  vocab_size: 30522
  units: 768
  hidden_size: 3072
  num_heads: 12
  num_layers: 6
  max_length: 512
  activation: gelu
  layer_norm_eps: 1.0e-12

text: {pieces: wordpiece, single: cls $A sep, pair: cls $A sep $B sep}

huggingface:
  extends: shared/encoder
  model_type: distilbert
  settings:
    units: dim
    hidden_size: hidden_dim
    num_heads: n_heads
    num_layers: n_layers
    max_length: max_position_embeddings
    activation: activation
    vocab_size: vocab_size
  defaults: {activation: gelu}
  aliases: {hidden_size: dim, num_attention_heads: n_heads, num_hidden_layers: n_layers}
  no_effect:
    sinusoidal_pos_embds: fills the table of positions, which is saved with the weights
    tie_weights_: is left over from early releases, and Transformers never reads it
  weights:
    names:
      pre_classifier: pooler
      vocab_transform: mlm_decoder.0
      vocab_layer_norm: mlm_decoder.2
      vocab_projector: mlm_decoder.3
    layers:
      theirs: transformer\.layer\.(\d+)
      ours: encoder.all_layers.\1
      names:
        attention\.([qkv])_lin: attn_qkv#\1
        attention\.out_lin: attention_proj
        sa_layer_norm: layer_norm
        ffn\.lin(\d): ffn.ffn_\1
        output_layer_norm: ffn.layer_norm

variants:
  distilbert-base-uncased:
    weights: distilbert/distilbert-base-uncased

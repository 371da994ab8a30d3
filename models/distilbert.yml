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

variants:
  distilbert-base-uncased:
    weights: distilbert/distilbert-base-uncased

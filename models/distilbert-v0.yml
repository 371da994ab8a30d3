summary: Distilled BERT
architecture: distilbert-v0
definition: bert_v0.Roberta
release: 0.9 to 0.10
heads: [features, embed] # the first is the default

# The keys are keywords of the constructors, and `lower` and `strip_accents` the tokenizer's.
config:
  vocab_size: 30522
  units: 768
  hidden_size: 3072
  num_heads: 12
  num_layers: 6
  max_length: 512
  activation: gelu
  layer_norm_eps: 1.0e-12
  lower: null
  strip_accents: null
  embed_size: null
  scaled: null
  use_residual: null
  attention_cell: null
  output_attention: null
  output_all_encodings: null
  release: v0.10 # that trained it; 0.9 reads the biases of attention in another order
choices:
  activation: [gelu, approx_gelu, relu, tanh, sigmoid, softrelu, softsign]
  scaled: [null, true]
  use_residual: [null, true]
  attention_cell: [null, multi_head]
  output_attention: [null, false]
  output_all_encodings: [null, true, false]
  release: [v0.9, v0.10]
  lower: [null, true, false]
  strip_accents: [null, true, false]
training_only: [use_decoder]

checkpoint:
  extends: shared/gluonnlp0-encoder
  prefixed: {lacks: ["*robertamodel*"]}
  wrappers: [bert., roberta., bert_model.]
  has: [encoder.transformer_cells.0.proj.weight, word_embed.0.weight]
  lacks:
    [token_type_embed.*, pooler.*, span_classifier.*, tag_classifier.*,
     roberta.*, decoder.*, classifier.*]
  reads:
    vocab_size: {size: word_embed.0.weight}
    embed_size: {size: word_embed.0.weight, axis: 1}
    units: {size: encoder.transformer_cells.0.proj.weight}
    hidden_size: {size: encoder.transformer_cells.0.ffn.ffn_1.weight}
    num_layers: {count: encoder.transformer_cells.*.proj.weight}
    max_length: {size: encoder.position_weight}
  dense_heads: true
  zoo_sizes: [units, hidden_size, num_layers]
unsaved:
  extends: shared/gluonnlp0-encoder
  asked:
    release: {choices: [v0.10, v0.9]}
    layer_norm_eps:
      meaning: The epsilon of the layer norms. BERTEncoder gives the first, and get_model the second.
      choices: [1.0e-12, 1.0e-05]
  elsewhere: {strip_accents: the tokenizer's}
text: {pieces: wordpiece, cleanup: split-punctuation, single: cls $A sep, pair: cls $A sep $B sep}
get_model: {extends: bert-v0, names: [distilbert_*]}

# `key_biases` are from the same pretrained weights on Hugging Face.
variants:
  distilbert_6_768_12:
    config: {layer_norm_eps: 1.0e-05}
    key_biases:
      distilbert_book_corpus_wiki_en_uncased:
        v0.9: [0.4041529, -0.5878712, 0.3157097, 0.1916557, 0.3205402, -0.0517243, -0.1289256, 0.0999012]
        v0.10: [-0.0007801, -0.0006589, -0.0001057, 0.0011914, -0.0018013, -0.0027494, -0.0007820, 0.0025869]

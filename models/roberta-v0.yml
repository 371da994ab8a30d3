summary: RoBERTa with the heads of the 0.x scripts
architecture: roberta-v0
definition: bert_v0.Roberta
release: 0.8 to 0.10
heads: [features, lm, classify, embed] # the first is the default

# The keys are keywords of the constructors, and `lower` is the tokenizer's.
config:
  vocab_size: 50265
  units: 768
  hidden_size: 3072
  num_heads: 12
  num_layers: 12
  max_length: 512
  activation: gelu
  layer_norm_eps: 1.0e-05
  num_classes: 2
  lower: null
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
  release: [v0.8, v0.9, v0.10]
  lower: [null, true, false]
training_only: [use_decoder]

checkpoint:
  extends: shared/gluonnlp0-encoder
  prefixed: {body: roberta., lacks: ["*distilbertmodel*"]}
  wrappers: [bert., roberta., bert_model.]
  rename: {^decoder\.3\.weight$: word_embed.0.weight}
  renumber: [classifier]
  has: [encoder.transformer_cells.0.proj.weight, word_embed.0.weight]
  lacks: [token_type_embed.*, pooler.*, span_classifier.*, tag_classifier.*]
  reads:
    vocab_size: {size: word_embed.0.weight}
    embed_size: {size: word_embed.0.weight, axis: 1}
    units: {size: encoder.transformer_cells.0.proj.weight}
    hidden_size: {size: encoder.transformer_cells.0.ffn.ffn_1.weight}
    num_layers: {count: encoder.transformer_cells.*.proj.weight}
    max_length: {size: encoder.position_weight}
    num_classes: {size: classifier.1.weight}
  heads:
    classify: [classifier.1.*]
    lm: ["decoder.?.*"]
  dense_heads: true
  zoo_sizes: [units, hidden_size, num_layers]
unsaved:
  extends: shared/gluonnlp0-encoder
  asked:
    layer_norm_eps:
      meaning: The epsilon of the layer norms. get_model gives the first, and BERTEncoder the second.
      choices: [1.0e-05, 1.0e-12]
scripts:
  extends: shared/gluonnlp0-encoder
  finetune_classifier.py:
    classifier: {body: roberta., layers: classifier.*.weight, count: 2, activation: tanh}
tasks: {extends: shared/gluonnlp0-encoder}
text: {pieces: bytes, single: bos $A eos, pair: bos $A eos $B eos}
get_model:
  names: [roberta_*]
  keywords: {use_decoder: false}
  locked: [num_layers, units, hidden_size, num_heads, max_length, embed_size]

# `key_biases` are from the same pretrained weights on Hugging Face.
variants:
  roberta_12_768_12:
    key_biases:
      openwebtext_ccnews_stories_books_cased:
        v0.9: [0.0590210, 0.1398926, 0.1650391, -0.0078278, 0.1975098, 0.0667114, -0.1630859, -0.1660156]
        v0.10: [0.0001233, 0.0000355, -0.0000543, 0.0000526, 0.0001979, 0.0000873, 0.0000358, -0.0000340]
  roberta_24_1024_16:
    config: {units: 1024, hidden_size: 4096, num_heads: 16, num_layers: 24}
    key_biases:
      openwebtext_ccnews_stories_books_cased:
        v0.9: [-0.0417175, -0.0571899, 0.0947876, 0.0049095, -0.0203400, 0.0475769, 0.0866699, 0.0903931]
        v0.10: [-0.0000203, 0.0000000, -0.0324097, 0.0000006, 0.0000000, -0.0000212, -0.0000211, -0.0340271]

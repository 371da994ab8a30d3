summary: Convolutions over words
architecture: text-cnn
definition: text_cnn.SentimentNet
release: 0.8 to 0.10
heads: [classify]

# The keys are keywords of SentimentNet. The script cuts or pads each text to `max_len`.
config:
  vocab_size: 100
  embed_size: 300
  num_filters: [100, 100, 100]
  ngram_filter_sizes: [3, 4, 5]
  output_size: 2
  model_mode: null
  multichannel: null
  max_len: null
choices:
  model_mode: [null, rand, static, non-static, multichannel]
nullable: {max_len: int, multichannel: bool}
tiny: {embed_size: 8}

checkpoint:
  prefixed:
    blocks:
      convolutionalencoder0_hybridconcurrent0_conv0_weight:
        embedding0_weight: embedding.weight
        embedding1_weight: embedding_extend.weight
        convolutionalencoder0_hybridconcurrent0_conv(\d+)_(weight|bias):
          encoder._convs.\1.0.\2
        hybridsequential0_dense0_(weight|bias): output.0.\1
  renumber: [output]
  has: [embedding.weight, encoder._convs.0.0.weight]
  reads:
    vocab_size: {size: embedding.weight}
    embed_size: {size: embedding.weight, axis: 1}
    num_filters: {sizes: encoder._convs.*.weight}
    ngram_filter_sizes: {sizes: encoder._convs.*.weight, axis: 2}
    output_size: {size: output.0.weight}
    multichannel: {present: embedding_extend.weight}
unsaved:
  shown: {model_mode: only multichannel changes the network; it has a second embedding}
  elsewhere: {max_len: the tokenizer's}
text: {pad_to: max_len}

summary: Classifier on a recurrent language model's layers
architecture: lstm-sentiment
definition: rnn_classifier.SentimentNet
release: 0.8 to 0.10
heads: [classify]

# `use_mean_pool` is the keyword of finetune_lm.py's SentimentNet. The weights give the others.
config:
  vocab_size: 33278
  embed_size: 200
  hidden_size: 200
  num_layers: 2
  num_classes: 1
  use_mean_pool: true
tiny: {vocab_size: 32, embed_size: 8, hidden_size: 8, num_layers: 2}

checkpoint:
  prefixed:
    blocks:
      hybridsequential0_embedding0_weight: # of the language model
        hybridsequential0_embedding0_weight: embedding.0.weight
        lstm0_l(\d+)_(\w+): encoder.\1.\2
    heads:
      .*sentimentnet\d+_hybridsequential0_dense0_(weight|bias): output.0.\1
  rename: {'^encoder\.(?:_unfused\.(\d+)\.|l(\d+)_)': 'encoder.\1\2.'}
  renumber: [output]
  has: [embedding.0.weight, encoder.0.h2h_weight, output.0.weight]
  lacks: [decoder.*]
  reads:
    vocab_size: {size: embedding.0.weight}
    embed_size: {size: embedding.0.weight, axis: 1}
    hidden_size: {size: encoder.0.h2h_weight, axis: 1}
    num_layers: {count: encoder.*.h2h_weight}
    num_classes: {size: output.0.weight}
unsaved:
  asked:
    use_mean_pool:
      meaning: Whether it classifies the mean of a text's states, or else the last of them.
      choices: [true, false]
text: {foreign_tokenizer: spaCy}

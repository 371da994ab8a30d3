# Not a recipe: a --model-config for `gluonnlp:bert_12_768_12`. Its keys go to gluonnlp's get_model.
vocab_size: 61
num_layers: 2
num_heads: 4
units: 32
embed_size: 32
hidden_size: 48
max_length: 64

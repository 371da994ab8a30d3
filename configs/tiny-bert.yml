# Not a recipe: a --model-config for trying `convertkit convert bert --weights random` offline.
MODEL: {vocab_size: 100, units: 32, hidden_size: 64, num_heads: 4, num_layers: 2, max_length: 128}

summary: Two-way language model over characters
architecture: elmo
definition: elmo.Elmo
release: 0.8 to 0.10
heads: [features]

# The keys are keywords of ELMoBiLM. The weights give the last four, and through them the nulls.
config:
  char_vocab_size: 262
  char_embed_size: 16
  max_chars_per_token: 50
  conv_layer_activation: relu
  num_highway: 1
  output_size: 128
  hidden_size: 1024
  proj_size: 128
  num_layers: 2
  cell_clip: 3.0
  proj_clip: 3.0
  skip_connection: null
  input_size: null
  rnn_type: null
  filters: null
  num_filters: [32, 32, 64, 128, 256, 512, 1024]
  ngram_filter_sizes: [1, 2, 3, 4, 5, 6, 7]
  gate_rows: null
  projects: null
choices:
  conv_layer_activation: [relu, tanh, sigmoid, softrelu, softsign, null]
  rnn_type: [null, lstmpc, lstm, gru, rnn_relu, rnn_tanh]
  skip_connection: [null, true]
nullable: {cell_clip: float, proj_clip: float, proj_size: int}
tiny: {output_size: 8, hidden_size: 16, proj_size: 8, num_filters: [4, 4], ngram_filter_sizes: [1, 3]}

checkpoint:
  rename:
    # Each cell has a sequence around it, and all but the first a residual too.
    (_layers\.0)\.0\.: \1.
    (_layers\.\d+)\.0\.base_cell\.: \1.
  has: [_elmo_char_encoder._char_embedding.weight, _elmo_lstm.forward_layers.0.i2h_weight]
  reads:
    char_vocab_size: {size: "*._char_embedding.weight"}
    char_embed_size: {size: "*._char_embedding.weight", axis: 1}
    num_filters: {sizes: "*._convs.*.weight"}
    ngram_filter_sizes: {sizes: "*._convs.*.weight", axis: 2}
    num_highway: {count: "*.hnet.*.weight"}
    output_size: {size: "*._projection.weight"}
    hidden_size: {size: "*.h2r_weight", axis: 1, otherwise: {size: "*.h2h_weight", axis: 1}}
    proj_size: {size: "*.h2r_weight"}
    num_layers: {count: "*.forward_layers.*.i2h_weight"}
    gate_rows: {size: "*.i2h_weight"}
    projects: {present: "*.h2r_weight"}
  zoo_sizes: [output_size, hidden_size, num_layers]
unsaved:
  asked:
    conv_layer_activation:
      meaning: The activation after the convolutions over characters.
      choices: [relu, tanh, sigmoid, softrelu, softsign, null]
    cell_clip: {meaning: Where the cells' memories are clipped., choices: [3.0, null]}
    proj_clip: {meaning: Where the cells' outputs are clipped., choices: [3.0, null]}
    rnn_type:
      meaning: The activation of the cells.
      choices: [rnn_tanh, rnn_relu]
      when: {gate_rows: hidden_size}
      zoo: none
  only:
    max_chars_per_token: ELMoCharVocab, which pads each word to it
  shown:
    rnn_type: by the number of gates, and the projection
    skip_connection: it adds base_cell to the names
    input_size: it is the output_size
    filters: by the convolutions' shapes
  matters:
    cell_clip: {projects: true}
    proj_clip: {projects: true}

variants:
  elmo_2x1024_128_2048cnn_1xhighway: {}
  elmo_2x2048_256_2048cnn_1xhighway:
    config: {output_size: 256, hidden_size: 2048, proj_size: 256}
  elmo_2x4096_512_2048cnn_2xhighway:
    config: {output_size: 512, hidden_size: 4096, proj_size: 512, num_highway: 2}

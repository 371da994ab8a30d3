summary: Recurrent language model (StandardRNN)
architecture: lstm-lm
definition: rnn_lm.StandardRnn
release: 0.8 to 0.10
heads: [lm, generate] # the first is the default

# The keys are keywords of the constructor. Those that are null follow from the weights.
config:
  vocab_size: 33278
  embed_size: 200
  hidden_size: 200
  num_layers: 2
  mode: null
  tie_weights: null
  # Only a checkpoint sets these.
  gate_size: null
  output_size: null
choices:
  mode: [null, lstm, gru, rnn_relu, rnn_tanh]
  tie_weights: [null, true, false]
tiny: {vocab_size: 32, embed_size: 8, hidden_size: 8, num_layers: 2}

checkpoint:
  rename:
    '^encoder\.(?:_unfused\.(\d+)\.|l(\d+)_)': 'encoder.\1\2.'
    # With --ntasgd, the script saves the averaged weights under their Gluon 1 names.
    '^\w*standardrnn\d+_': '' # collect_params().save keeps the model's own prefix too
    '^(lstm|gru|rnn)0_l(\d+)_': 'encoder.\2.'
    '^hybridsequential0_embedding0_weight': embedding.0.weight
    '^hybridsequential\d_(embedding0_(?=bias)|dense0_)': decoder.0.
  has: [embedding.0.weight, encoder.0.h2h_weight, decoder.0.bias]
  reads:
    vocab_size: {size: embedding.0.weight}
    embed_size: {size: embedding.0.weight, axis: 1}
    hidden_size: {size: encoder.0.h2h_weight, axis: 1}
    num_layers: {count: encoder.*.h2h_weight}
    gate_size: {size: encoder.0.h2h_weight}
    output_size: {size: decoder.0.weight, axis: 1}
  zoo_sizes: [embed_size, hidden_size, num_layers]
unsaved:
  asked:
    mode:
      meaning: The activation of the cells, as the script's --model.
      choices: [rnn_tanh, rnn_relu]
      when: {gate_size: hidden_size}
      zoo: none
  shown:
    mode: by the number of gates
    tie_weights: a tied weight is saved once, or with equal values
generation:
  special: {eos_token_id: eos}

variants:
  standard_lstm_lm_200: {}
  standard_lstm_lm_650:
    config: {embed_size: 650, hidden_size: 650}
  standard_lstm_lm_1500:
    config: {embed_size: 1500, hidden_size: 1500}

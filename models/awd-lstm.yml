summary: AWD-LSTM language model
architecture: awd-lstm
definition: rnn_lm.AwdRnn
release: 0.8 to 0.10
heads: [lm, generate] # the first is the default

# The keys are keywords of the constructor. Those that are null follow from the weights.
config:
  vocab_size: 33278
  embed_size: 400
  hidden_size: 1150
  num_layers: 3
  mode: null
  tie_weights: null
  # Only a checkpoint sets these.
  gate_size: null
  output_size: null
choices:
  mode: [null, lstm, gru, rnn_relu, rnn_tanh]
  tie_weights: [null, true, false]
training_only: [weight_drop, drop_h, drop_i, drop_e]
tiny: {vocab_size: 32, embed_size: 8, hidden_size: 8, num_layers: 2}

checkpoint:
  rename:
    '^encoder\.(\d+)\.(_unfused\.0\.|l0_)': 'encoder.\1.'
    # With --ntasgd, the script saves the averaged weights under their Gluon 1 names.
    '^\w*awdrnn\d+_': '' # collect_params().save keeps the model's own prefix too
    '^hybridsequential1_(lstm|gru|rnn)(\d+)_l0_': 'encoder.\2.'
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
unsaved: {extends: lstm-lm}
generation:
  special: {eos_token_id: eos}

variants:
  awd_lstm_lm_1150: {}
  awd_lstm_lm_600:
    config: {embed_size: 200, hidden_size: 600}

summary: Language model with a memory
architecture: transformer-xl
definition: transformer_xl.TransformerXL
heads: [score]

# The keys are those of GluonNLP's model.yml. The weights give the last three, and through them
# div_val and, unless that is 1, the cutoffs.
config:
  vocab_size: 1000
  embed_units: 512
  units: 512
  hidden_size: 2048
  num_heads: 8
  num_layers: 6
  activation: relu
  pre_norm: false
  layernorm_eps: 1.0e-06
  mem_length: 512
  layout: TN
  dtype: null
  cutoffs: null
  div_val: null
  table_rows: null
  table_widths: null
  num_tails: null
choices:
  activation:
    [relu, gelu, gelu(tanh), gelu(sigmoid), tanh, sigmoid, softrelu, softsign, elu, leaky, identity]
  layout: [TN, NT]
  dtype: [null, float32, float16]
training_only: [tie_weights, tie_projs] # GluonNLP ties nothing, whatever they say
tiny: {embed_units: 32, units: 32, hidden_size: 32, num_layers: 2, cutoffs: [20], div_val: 2}

checkpoint:
  has: [word_emb.embed0_weight, decoder.query_r_bias]
  reads:
    vocab_size: {total: word_emb.embed*_weight}
    embed_units: {size: word_emb.embed0_weight, axis: 1}
    units: {size: decoder.decoder_layers.0.attn_query.weight}
    hidden_size: {size: decoder.decoder_layers.0.ffn.ffn_1.weight}
    num_heads: {size: decoder.query_r_bias}
    num_layers: {count: decoder.decoder_layers.*.attn_query.weight}
    table_rows: {sizes: word_emb.embed*_weight}
    table_widths: {sizes: word_emb.embed*_weight, axis: 1}
    num_tails: {size: crit.tail_cluster_score_proj.weight}
  config_files: [model*.yml]
unsaved:
  asked: # no script trains it, so a model.yml may have said anything
    activation: {meaning: The activation of the feed-forward layers., choices: [relu, gelu, gelu(tanh)]}
    pre_norm: {meaning: Whether each norm comes before its layer., choices: [false, true]}
    layernorm_eps: {meaning: The epsilon of the layer norms., choices: [1.0e-06, 1.0e-05, 1.0e-12]}
    mem_length: {meaning: How many earlier positions a token sees. Any number can be stated., choices: [512]}
  shown:
    div_val: by the tables' shapes
    cutoffs: by the tables' shapes; with one table and several clusters, they must be stated
  elsewhere:
    layout: chooses the order of the inputs' axes
    dtype: the graph is float32

summary: Language model with a memory, of the 0.x scripts
architecture: transformer-xl-v0
definition: transformer_xl.TransformerXLV0
release: "0.10"
heads: [score]

# The keys are keywords of TransformerXL. The weights give the last four, and through them the
# five before.
config:
  vocab_size: 204
  embed_size: 1024
  units: 1024
  hidden_size: 3072
  num_heads: 8
  num_layers: 24
  clamp_len: null
  scaled: true
  use_residual: true
  output_attention: null
  embed_cutoffs: null
  embed_div_val: null
  project_same_dim: null
  tie_input_output_embeddings: null
  tie_input_output_projections: null
  table_rows: null
  table_widths: null
  num_projections: null
  untied: null
choices:
  output_attention: [null, false]
  project_same_dim: [null, true, false]
  tie_input_output_embeddings: [null, true, false]
nullable: {clamp_len: int}
tiny:
  {embed_size: 32, units: 32, hidden_size: 32, num_layers: 2, embed_cutoffs: [20], embed_div_val: 2}

checkpoint:
  wrappers: [_net.]
  rename:
    (embedding|projection)_(weight|bias)$: \g<1>0_\2 # with no cutoffs, the one table has no number
    ^crit\.(embedding|projection): embedding.\1 # tied weights
  has: [transformer_cells.0.attention_cell.proj_emb.weight, embedding.embedding0_weight]
  reads:
    vocab_size: {total: embedding.embedding*_weight}
    embed_size: {size: embedding.embedding0_weight, axis: 1}
    units: {size: transformer_cells.0.proj.weight}
    hidden_size: {size: transformer_cells.0.ffn.ffn_1.weight}
    num_heads: {size: transformer_cells.0.attention_cell.query_key_bias}
    num_layers: {count: transformer_cells.*.proj.weight}
    table_rows: {sizes: embedding.embedding*_weight}
    table_widths: {sizes: embedding.embedding*_weight, axis: 1}
    num_projections: {count: embedding.projection*_weight}
    untied: {names: crit.out*_weight}
unsaved:
  asked:
    clamp_len:
      meaning: The distance from which all positions count as equally far, as the script's --clamp-len.
      choices: [1000, null]
  only:
    scaled: &script transformer_xl.py, which has no flag for it
    use_residual: *script
  shown:
    embed_cutoffs: &tables by the tables' shapes
    embed_div_val: *tables
    project_same_dim: by the number of projections
    tie_input_output_embeddings: &tied a tied weight is saved under the embedding's name
    tie_input_output_projections: *tied
  elsewhere: {output_attention: chooses outputs}

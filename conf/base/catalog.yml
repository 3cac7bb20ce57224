# `output_dir` and `folder`, the experiment's name, follow --params.
# A project's own catalog.yml lies over this one, entry by entry.
# A dataset of one agent on one environment is named like fitted_cartpole_v1__ppo.

_csv: &csv
  type: rlverdict.datasets.previews.RoundedCSVDataset
  load_args:
    # An agent may be called NA or 1.
    dtype: {agent: str, agent_a: str, agent_b: str, env: str, metric: str}
    keep_default_na: false
    na_values: [""]
  # The same bytes on every system, whatever its encoding and line ends.
  save_args: {lineterminator: "\n"}
  fs_args: {open_args_save: {mode: wb}}

_text: &text
  type: rlverdict.datasets.documents.SourceTextDataset
  fs_args:
    open_args_load: {mode: r, encoding: utf-8}
    open_args_save: {mode: w, encoding: utf-8}

_memory: &memory
  type: MemoryDataset
  copy_mode: assign

experiment:
  type: rlverdict.datasets.LongJSONDataset
  filepath: "${globals:output_dir}/05_model_input/${globals:folder}/experiment.json"
  metadata: {kedro-viz: {layer: experiment}}

"tuned_{agent}":
  type: rlverdict.datasets.LongJSONDataset
  filepath: "${globals:output_dir}/05_model_input/${globals:folder}/tuned/{agent}.json"
  metadata: {kedro-viz: {layer: model_input}}

scheduler:
  <<: *memory
  metadata: {kedro-viz: {layer: experiment}}

run_counts:
  type: rlverdict.datasets.LongJSONDataset
  filepath: "${globals:output_dir}/05_model_input/${globals:folder}/run_counts.json"
  metadata: {kedro-viz: {layer: model_input}}

plan:
  type: rlverdict.datasets.LongJSONDataset
  filepath: "${globals:output_dir}/05_model_input/${globals:folder}/plan.json"
  metadata: {kedro-viz: {layer: model_input}}

rehearsals:
  <<: *memory
  metadata: {kedro-viz: {layer: model_input}}

"fitted_{cell}":
  type: rlverdict.datasets.FittedAgentsDataset
  filepath: "${globals:output_dir}/06_models/fitted/${globals:folder}/{cell}.json"
  metadata: {kedro-viz: {layer: models}}

"scores_{cell}":
  <<: *csv
  filepath: "${globals:output_dir}/07_model_output/${globals:folder}/{cell}.csv"
  metadata: {kedro-viz: {layer: model_output, preview_args: {nrows: 20}}}

"outcomes_{cell}":
  type: rlverdict.datasets.LongJSONDataset
  filepath: "${globals:output_dir}/07_model_output/${globals:folder}/{cell}.json"
  metadata: {kedro-viz: {layer: model_output}}

# Off-policy studies. Workers fill these files in place.

experience:
  type: rlverdict.datasets.StructuredArrayDataset
  filepath: "${globals:output_dir}/05_model_input/${globals:folder}/experience.npy"
  metadata: {kedro-viz: {layer: model_input}}

excursion_starts:
  type: rlverdict.datasets.StructuredArrayDataset
  filepath: "${globals:output_dir}/05_model_input/${globals:folder}/experience_test.npy"
  metadata: {kedro-viz: {layer: model_input}}

policies:
  type: rlverdict.datasets.StructuredArrayDataset
  filepath: "${globals:output_dir}/06_models/offpolicy/${globals:folder}/policies.npy"
  metadata: {kedro-viz: {layer: models}}

"{objective}_performance":
  type: rlverdict.datasets.StructuredArrayDataset
  filepath: "${globals:output_dir}/07_model_output/${globals:folder}/{objective}_performance.npy"
  metadata: {kedro-viz: {layer: model_output}}

result:
  type: rlverdict.datasets.LongJSONDataset
  filepath: "${globals:output_dir}/07_model_output/${globals:folder}/result.json"
  metadata: {kedro-viz: {layer: results}}

earlier_results:
  type: rlverdict.datasets.EarlierResultsDataset
  path: "${globals:output_dir}/08_reporting/${globals:folder}"
  metadata: {kedro-viz: {layer: results}}

scores:
  <<: *csv
  filepath: "${globals:output_dir}/08_reporting/${globals:folder}/scores.csv"
  metadata: {kedro-viz: {layer: results, preview_args: {nrows: 30}}}

episodes:
  type: rlverdict.datasets.LongParquetDataset
  filepath: "${globals:output_dir}/08_reporting/${globals:folder}/episodes.parquet"
  metadata: {kedro-viz: {layer: results, preview_args: {nrows: 20}}}

evaluations:
  type: rlverdict.datasets.LongParquetDataset
  filepath: "${globals:output_dir}/08_reporting/${globals:folder}/evaluations.parquet"
  metadata: {kedro-viz: {layer: results, preview_args: {nrows: 20}}}

scalars:
  type: rlverdict.datasets.LongParquetDataset
  filepath: "${globals:output_dir}/08_reporting/${globals:folder}/scalars.parquet"
  metadata: {kedro-viz: {layer: results, preview_args: {nrows: 20}}}

analysis:
  <<: *memory
  metadata: {kedro-viz: {layer: statistics}}

summary:
  <<: *csv
  filepath: "${globals:output_dir}/08_reporting/${globals:folder}/summary.csv"
  metadata: {kedro-viz: {layer: statistics, preview_args: {nrows: 30}}}

pairs:
  <<: *csv
  filepath: "${globals:output_dir}/08_reporting/${globals:folder}/pairs.csv"
  metadata: {kedro-viz: {layer: statistics, preview_args: {nrows: 30}}}

# These have a file only if the study uses them.

_optional: &optional
  <<: *csv
  type: rlverdict.datasets.optional_table.OptionalCSVDataset
  metadata: {kedro-viz: {layer: statistics, preview_args: {nrows: 30}}}

metric_scores:
  <<: *optional
  filepath: "${globals:output_dir}/08_reporting/${globals:folder}/metric_scores.csv"

metric_summary:
  <<: *optional
  filepath: "${globals:output_dir}/08_reporting/${globals:folder}/metric_summary.csv"

metric_pairs:
  <<: *optional
  filepath: "${globals:output_dir}/08_reporting/${globals:folder}/metric_pairs.csv"

effects:
  <<: *optional
  filepath: "${globals:output_dir}/08_reporting/${globals:folder}/effects.csv"

sensitivity:
  <<: *optional
  filepath: "${globals:output_dir}/08_reporting/${globals:folder}/sensitivity.csv"

reproduction:
  <<: *optional
  filepath: "${globals:output_dir}/08_reporting/${globals:folder}/reproduction.csv"

charts:
  <<: *memory
  metadata: {kedro-viz: {layer: reporting}}

figures:
  type: rlverdict.datasets.FiguresDataset
  path: "${globals:output_dir}/08_reporting/${globals:folder}/figures"
  metadata: {kedro-viz: {layer: reporting}}

videos:
  type: rlverdict.datasets.VideosDataset
  path: "${globals:output_dir}/08_reporting/${globals:folder}/videos"
  metadata: {kedro-viz: {layer: reporting}}

report:
  <<: *text
  type: rlverdict.datasets.documents.ReportDataset
  filepath: "${globals:output_dir}/08_reporting/${globals:folder}/report.html"
  metadata: {kedro-viz: {layer: reporting}}

latex_table:
  <<: *text
  filepath: "${globals:output_dir}/08_reporting/${globals:folder}/table.tex"
  metadata: {kedro-viz: {layer: reporting}}

markdown_table:
  <<: *text
  filepath: "${globals:output_dir}/08_reporting/${globals:folder}/table.md"
  metadata: {kedro-viz: {layer: reporting}}

result_record:
  type: rlverdict.datasets.LongJSONDataset
  filepath: "${globals:output_dir}/08_reporting/${globals:folder}/result.json"
  metadata: {kedro-viz: {layer: reporting}}

# The report pipeline, on the runs that have finished so far.

_partial: &partial
  <<: *memory
  metadata: {kedro-viz: {layer: reporting}}

partial_result: *partial
partial_analysis: *partial
partial_charts: *partial

partial_scores:
  <<: *csv
  filepath: "${globals:output_dir}/08_reporting/${globals:folder}/partial/scores.csv"
  metadata: {kedro-viz: {layer: reporting, preview_args: {nrows: 30}}}

partial_figures:
  type: rlverdict.datasets.FiguresDataset
  path: "${globals:output_dir}/08_reporting/${globals:folder}/partial/figures"
  metadata: {kedro-viz: {layer: reporting}}

partial_report:
  <<: *text
  type: rlverdict.datasets.documents.ReportDataset
  filepath: "${globals:output_dir}/08_reporting/${globals:folder}/partial/report.html"
  metadata: {kedro-viz: {layer: reporting}}

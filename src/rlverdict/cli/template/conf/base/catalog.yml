# Your own datasets. An entry here replaces rlverdict's entry of the same name, as this would:
#
# scores:
#   type: pandas.ParquetDataset
#   filepath: "${globals:output_dir}/08_reporting/${globals:folder}/scores.parquet"

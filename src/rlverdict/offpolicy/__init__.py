"""Off-policy studies: record experience once, sweep learners over it, score every checkpoint."""

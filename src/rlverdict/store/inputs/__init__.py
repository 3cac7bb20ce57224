"""What a run used beyond its key: watching it, recording it, and checking it before reuse."""

"""The Kedro side: the graph is generated from the experiment, and its nodes are thin."""

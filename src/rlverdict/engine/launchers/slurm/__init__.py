"""Tasks as Slurm job arrays, which outlive the command that submits them.

`launcher` submits and collects, `ledger` remembers between commands which job has which task, and
`job` is what runs on a node. This is the only code that knows submitit.
"""

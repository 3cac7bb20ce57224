"""The Dask launcher, and the only Dask code.

    client: launcher ── Dask task ──▶ Dask worker: host ── pipe ──▶ worker process: arrival
                     ◀── messages ───                                 └─ relay ─▶ actors

A Dask task only hosts one of our own worker processes. Runs then share no random generator with
a worker's other threads, can be ended at a time limit, and take no Dask worker down with them.
"""

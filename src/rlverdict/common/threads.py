"""The variables that keep a process's numerical libraries to one thread."""

ONE_THREAD = dict.fromkeys(
    (f"{library}_NUM_THREADS" for library in ("OMP", "MKL", "OPENBLAS", "NUMBA", "NUMEXPR")), "1"
) | {"VECLIB_MAXIMUM_THREADS": "1", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}

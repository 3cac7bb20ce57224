"""Turns a list of operations on arrays of fixed shapes into machine code, through LLVM."""

"""Compiled training of small MLPs on a CPU. Each piece is tested against its torch reference."""

"""Compiled kernels. They share one directory because the JIT cache key hashes a kernel's directory."""

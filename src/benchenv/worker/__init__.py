"""Runs inside toolchains, on Python 3.10 and newer.

It imports the standard library, itself (relatively, since toolchains load it under another
name) and, lazily, what the toolchain provides.
"""

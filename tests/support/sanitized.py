"""A pytest plugin that makes hucc use the sanitized build of its compiled module."""

import sys

import _native

import hucc

sys.modules["hucc._native"] = hucc._native = _native

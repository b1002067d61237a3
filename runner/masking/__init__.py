"""Takes secrets out of what is stored or printed. runner/secrets.py decides which values are secrets."""

from runner.masking.masker import MaskedSink, Masker, StreamMasker

__all__ = ["MaskedSink", "Masker", "StreamMasker"]

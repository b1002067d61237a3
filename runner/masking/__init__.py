"""Takes secrets out of what is stored or printed. runner/secrets.py decides which values are secrets.

search      finds a secret in bytes, also where it is escaped, encoded or cut short
masker      replaces what was found by `[masked]`
reversible  replaces it by a placeholder from which the bytes can be restored, given the secret
files       looks inside archives and git objects
"""

from runner.masking.masker import MaskedSink, Masker, StreamMasker

__all__ = ["MaskedSink", "Masker", "StreamMasker"]

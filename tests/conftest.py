import os
import tempfile

from hypothesis import settings

os.environ.setdefault("OMP_NUM_THREADS", "1")

# Tests neither read nor disturb the user's own cache.
_cache = tempfile.TemporaryDirectory(prefix="edgecc-tests-")
os.environ.setdefault("EDGECC_CACHE", _cache.name)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

"""Does once, in the process that forked.py forks, the slow work that each proxy would repeat."""

from functools import partial

from cryptography.hazmat.primitives import serialization

from dsml_lift import lift
from tests.support.cases import LEAK

# The first turn compiles the reader's patterns.
lift(LEAK["content"], LEAK["tools"])
# mitmproxy checks the primes of its own authority at each start.
serialization.load_pem_private_key = partial(serialization.load_pem_private_key, unsafe_skip_rsa_key_validation=True)

"""What the bridge and the reader's child process agree on. It imports nothing, so the child starts quickly."""

# Under the minute that most clients give a call.
SECONDS = 45
# A long document is cut here, so that its first pages can still be read.
SOFT_SECONDS = 30
MEMORY_BYTES = 1024 * 2**20
MAX_OUTPUT_BYTES = 512 * 2**20

# Codex cuts a result at about 10,000 bytes, and opencode at 2,000 lines.
PAGE_BYTES = 8000
PAGE_LINES = 1000

# In pixels. Anthropic's API refuses a picture over the first in a conversation with many, and over the second in any.
MAX_SIDE = 2000
REFUSED_SIDE = 8000

EXIT_UNREADABLE = 3
EXIT_OUT_OF_MEMORY = 4

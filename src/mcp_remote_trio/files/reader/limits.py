"""The limits and exit codes that the bridge and the reader's child process share.

This module imports nothing, so that the child starts quickly.
"""

# The child's timeout. It is under the minute that most clients give a call.
SECONDS = 45
# After this long the child truncates the document, so that its first pages can still be read.
SOFT_SECONDS = 30
MEMORY_BYTES = 1024 * 2**20
MAX_OUTPUT_BYTES = 512 * 2**20

# The size of a page. Codex truncates a result at about 10,000 bytes, and opencode at 2,000 lines.
PAGE_BYTES = 8000
PAGE_LINES = 1000

# In pixels. Anthropic's API refuses a picture with a side over `MAX_SIDE` in a conversation with many pictures, and
# over `REFUSED_SIDE` in any conversation.
MAX_SIDE = 2000
REFUSED_SIDE = 8000

EXIT_UNREADABLE = 3
EXIT_OUT_OF_MEMORY = 4

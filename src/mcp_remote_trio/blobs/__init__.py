"""Parses and writes JSON messages, keeping long runs of base64 on disk instead of in memory.

A value that no layer changes goes out with the same strings and numbers that it came in with.

The words used here:

- A *run* is a long unbroken stretch of base64 characters in a message's JSON source.
- The *spool* is the temporary file that holds the runs of one message.
- A *span* is a byte range of an open file (a spool, or a file to upload) that stands for part of a string.
- An *unparsed* value is a large part of a reply that is validated, but kept as the bytes that arrived.
- A *place* is the path from a JSON value down to a part of it.

| Module           | What it does                                                              |
|------------------|---------------------------------------------------------------------------|
| `message_buffer` | Collects an incoming message and parses it. Start here.                   |
| `spool`          | Finds the runs in a large message, and stores them on disk.               |
| `codec`          | Converts JSON text to values and back, writing out each span on the way.  |
| `text`           | Defines `LongText`, which replaces a `str` that contains spans.           |
| `disk`           | Defines `Span`, and the files that spans point into.                      |
| `decoding`       | Validates and decodes base64, in memory or on disk.                       |
| `skim`           | Validates a large reply that has no runs, and leaves its bulk unparsed.   |
| `unparsed`       | Defines the unparsed values that `skim` returns.                          |
| `tool_list`      | Reads and edits the tools of a `tools/list` result, parsed or not.        |
| `places`         | Makes changed copies of a value, also where JSON is nested in a string.   |
"""

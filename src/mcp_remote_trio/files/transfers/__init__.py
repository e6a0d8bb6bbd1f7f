"""Sends a file to a target: an address outside MCP that a gateway names, such as a presigned URL.

`targets` has the checks that every target gets, and `put_file` sends the bytes. The files extension names its
targets in a fixed form. An ordinary tool does so in any form, which `upload_urls` reads.
"""

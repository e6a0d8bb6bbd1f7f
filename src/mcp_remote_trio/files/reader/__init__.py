"""The tool `mcp_remote_read_file`, which shows a saved file page by page to a model whose client cannot open it.

Saved files are untrusted, so the bridge never parses one itself. Only a child process, under limits on time and memory,
loads the parsing libraries. The child writes all of a file's pages at once, and the bridge caches them for a while, for
paging and searching.

    tool       the tool's entry in the listing
    reading    the bridge's side: answers calls, runs the child, and caches and searches the pages
    child      the child process's entry point
    formats    one parser for each kind of file, each yielding `Section`s
    pages      the splitting of sections into pages
    limits     the limits and exit codes that both processes share
"""

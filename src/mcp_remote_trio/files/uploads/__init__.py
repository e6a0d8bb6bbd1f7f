"""Uploads: the model gives a path, and the tool gets the file.

An upload has three stages:

1. `walk` finds the file parameters in a tool's schema, and `input_schema` shows them to the model as paths.
2. `plan` finds the files that one call names. A plan is a list of `Upload` values, each with its reason.
3. `sending` opens each file under the `policy`, asks for the user's consent if need be, and puts the file into the
   arguments. `put_back` does the same for the files that were taken out of a downloaded document.

The other modules serve those stages:

    parameters      the description of a file parameter, which all three stages share
    properties      one schema property, reduced to the facts that detection uses
    detection       the heuristics that decide whether a property takes a file
    schema_marks    the `x-mcp-file` keyword, by which a schema declares a file parameter
    siblings        the parameters that go with a file: name, media type, size, digest and encoding switch
    markers         the `local-file:FORM:PATH` syntax
    opening         path resolution and the safe opening of a file
    protected       the names and locations of files that hold credentials
    tokens          the search of a text for API keys and tokens
    archives        the listing of an archive's members, for the policy
    spooling        conversion of content through a temporary file
    host            the HTTP server for tools that only take a URL
"""

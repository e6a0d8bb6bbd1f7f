"""The model gives a path, and the tool gets the file.

1. `walk` finds the file parameters in a tool's schema, and `input_schema` shows them to the model as paths.
2. `plan` finds the files that one call names. A plan is a list of `Upload` values, each with its reason.
3. `sending` opens each one under the `policy`, asks for `consent` if need be, and puts it into the arguments.
   `put_back` does the same for the files that were taken out of a document.
"""

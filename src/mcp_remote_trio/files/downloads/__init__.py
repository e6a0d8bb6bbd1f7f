"""A tool returns a file, and the model gets a path.

1. `plan` decides which files a result holds or leads to. It asks `embedded`, `links` and `chunks`, which read
   the result as `fields` lays it out. A plan is a list of `Download` values, each with its reason.
2. `save` puts each one in the `folder`, and gives a `Saved` or a `NotSaved` for it.
3. `render` makes a new result, with paths in place of the bytes.

The principles, which docs/files.md explains:

- What is declared is believed: the user's rules, then ours, then the protocol.
- Otherwise the bytes decide, and contrary evidence wins.
- Fetching is an action, not a guess. A link that is left can be fetched later: see `held_links`.
- What we take out of a document goes back exactly: see `uploads.put_back`.
- Saving never costs the result its other fields or its URIs.
"""

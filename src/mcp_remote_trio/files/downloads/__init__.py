"""Saves the files in a tool's result, so that the model gets paths in their place.

1. `plan` decides which files a result holds or leads to. It asks `embedded` (base64), `links` and `chunks` (files
   that take more calls), which read the result as `fields` lays it out. A plan is a list of the `Download` values
   of `download`, each with its reason.
2. `save` puts each file in the download `folder`, and gives a `Saved`, a `NotSaved` or an `Unfinished` for it.
3. `render` makes a new result, with paths in place of the bytes.
4. `large_results` saves a copy of a result that is still too large for the client.

Planning also uses `base64_runs` to find where base64 ends in prose, and `words` to judge keys and tool names.
Saving uses `fetch_link`, `http_download` and `ranges` to fetch a URL, `pipeline` to stream bytes into a `partial`
file, and `names` to choose a safe file name.

The principles, which docs/files.md explains:

- What is declared is believed: the user's rules first, then the built-in ones, then the protocol.
- Otherwise the bytes decide what is a file, and contrary evidence wins.
- Fetching is an action, not a guess. A link that is not fetched at once can be fetched later: see `held_links`.
- What we take out of a document goes back exactly: see `uploads.put_back`.
- Saving never costs the result its other fields or its URIs.
"""

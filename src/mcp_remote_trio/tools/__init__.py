"""What the bridge knows of the gateway's tools.

`catalog` has the tools as the gateway lists them, and `rules` what we and the user know of particular ones.
A dispatcher is a tool that runs other tools by name, and a lookup is a tool whose result describes those.
`dispatchers` sees through both, so that `filter` and the files layer work on the tool that is really meant.
"""

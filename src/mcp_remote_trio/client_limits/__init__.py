"""The layers that keep a client's limits on time, and its quirks, from costing it anything.

`protocol/clients.py` has the limits. A client that is not in that table gets as little added as possible.
"""

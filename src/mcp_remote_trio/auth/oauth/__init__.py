"""The OAuth protocol. It is slow to import, so the bridge imports all but `keys` on first use.

- `discovery` finds the authorization server, and knows the quirks of particular providers.
- `registration` chooses, reuses or registers the OAuth client.
- `scopes` decides which scopes to ask for.
- `code_grant`, `device_grant` and `machine_grants` are the ways to get a first token.
- `token_endpoint` requests, refreshes and revokes tokens.
- `http` validates each URL, and makes the requests.
- `jose` signs JWTs, and `keys` is its async wrapper.
"""

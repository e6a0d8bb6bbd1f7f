"""Stores one account's tokens and keeps them fresh, with no person involved.

- `authorizer` decides when to renew a token, and when a person is needed. Start here.
- `keeper` makes sure that only one task in one process spends a refresh token.
- `store` reads and writes `credentials.json` and the OS keychain.
- `locks` has the locks between processes.
- `records` has the data classes.
"""

"""Authenticates the bridge to the gateway, with headers that the user supplies or with OAuth.

- `credentials` adds the credentials to each request, and decides whether to retry after a 401 or 403. Start here.
- `custom_headers` reads the user's own headers.
- `challenge` parses `WWW-Authenticate`.
- `tokens` stores OAuth tokens and renews them.
- `sign_in` obtains new tokens with a person's help.
- `oauth` is the protocol that `tokens` and `sign_in` speak.

Renewing a token never involves a person: where one is needed, it raises `SignInRequired`. Only `client_limits` answers
that by starting a sign-in, and it sees nothing but the client's requests and their follow-up calls. So no background
task can open a browser.
"""

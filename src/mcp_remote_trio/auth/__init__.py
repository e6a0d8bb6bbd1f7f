"""Who we are to the gateway.

`flow` signs each request with what `credentials` holds. For OAuth it asks `authorizer`, which
renews tokens but never involves a person: it raises `SignInRequired`. Only `client_limits/holding.py` answers
that by starting a `sign_in`, and it sees nothing but the client's requests and their follow-up
calls. So no background task can open a browser.
"""

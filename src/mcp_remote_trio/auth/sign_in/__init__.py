"""Signs a person in, with one browser tab for all the requests and processes that need the sign-in.

- `shared` makes all the requests in this process wait for one sign-in.
- `flow` runs that sign-in, together with other processes. `states` has its state machine: read that first.
- `attempts` is the file in which processes record their unfinished sign-ins.
- `callback` listens for the browser's redirect, and renders the last page.
- `person` shows the link to the user, and opens the browser.
"""

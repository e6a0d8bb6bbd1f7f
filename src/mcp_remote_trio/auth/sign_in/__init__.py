"""Signs a person in, with one browser tab for all the requests and processes that need it."""

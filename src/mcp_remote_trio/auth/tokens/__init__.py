"""Stores one account's tokens and keeps them fresh, with no person involved."""

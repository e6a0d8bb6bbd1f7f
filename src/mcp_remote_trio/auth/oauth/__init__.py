"""The OAuth protocol: discovery, registration, the grants and the token endpoint. It is imported on first use."""
